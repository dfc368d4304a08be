#include "daemon/start/beacon.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "daemon/base/listener.h"
#include "daemon/base/log.h"
#include "daemon/config/load.h"
#include "daemon/store/home.h"
#include "daemon/store/region.h"

/* A space of another default daemon, as this one found it at its start. */
struct stray {
    SLIST_ENTRY(stray) link;
    uint64_t daemon;
    uint64_t space;
    uint32_t owner;
    char name[NAME_SIZE];
};

static struct {
    struct listener listener;
    int (*listen)(struct failure *failure);
    int dir_fd;
    SLIST_HEAD(, stray) strays;
} beacon = {.dir_fd = -1};

static bool is_default(const char *dir)
{
    return default_dir_is_own(dir, environment_get("XDG_RUNTIME_DIR"));
}

/* ---- Strays ---- */

/* Whether the space has members, and had its daemon in a default directory that is ours too. */
static bool stray_read(uint64_t daemon, uint64_t space, struct catalog_header *catalog)
{
    AUTO_CLOSE int fd = shm_open_of(&(struct shm_file){daemon, space, PART_CATALOG}, O_RDONLY);
    AUTO_CLOSE int arena = shm_open_of(&(struct shm_file){daemon, space, PART_ARENA}, O_RDONLY);

    if (read(fd, catalog, sizeof(*catalog)) != sizeof(*catalog))
        return false;
    catalog->name[SHMSYNC_NAME_MAX] = catalog->home.dir[sizeof(catalog->home.dir) - 1] = '\0';
    return catalog->version == LAYOUT_VERSION && catalog->occupied && catalog->home.dir[0] &&
           catalog->home.mount_namespace == home_address()->mount_namespace &&
           is_default(catalog->home.dir) && flock(arena, LOCK_EX | LOCK_NB) < 0 &&
           errno == EWOULDBLOCK;
}

static int stray_note(const struct shm_file *file, struct failure *failure)
{
    struct catalog_header catalog;

    if (strcmp(file->part, PART_CATALOG) != 0 || !stray_read(file->daemon, file->space, &catalog))
        return 0;
    struct stray *stray = malloc(sizeof(*stray));
    if (!stray)
        return failure_set_errno(failure, ENOMEM, "cannot start");
    *stray = (struct stray){.daemon = file->daemon, .space = file->space, .owner = catalog.owner};
    memcpy(stray->name, catalog.name, NAME_SIZE);
    SLIST_INSERT_HEAD(&beacon.strays, stray, link);
    return 0;
}

int beacon_check_split(uint32_t owner, const char *space, struct failure *failure)
{
    struct catalog_header catalog;
    const struct stray *stray;

    SLIST_FOREACH(stray, &beacon.strays, link) {
        if (stray->owner == owner && strcmp(stray->name, space) == 0 &&
            stray_read(stray->daemon, stray->space, &catalog))
            return failure_set(failure, SHMSYNC_EBUSY,
                               "space '%s' still has members under an earlier daemon of %s, which "
                               "a logout or a clean-up may have removed; let them finish, or stop "
                               "them and that daemon",
                               space, catalog.home.dir);
    }
    return 0;
}

/* ---- The beacon ---- */

/* systemd-tmpfiles passes over a directory that is locked. */
static void dir_protect(void)
{
    fd_close(&beacon.dir_fd);
    beacon.dir_fd = open(home_dir(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(beacon.dir_fd, LOCK_SH | LOCK_NB);
}

static int dir_restore(struct failure *failure)
{
    int result = home_restore(failure);
    if (result < 0)
        return result;

    dir_protect();
    settings_keep_copy(home_settings_copy());
    log_line(LOG_WARNING, "its directory was cleared; serving %s", home_dir());
    return beacon.listen(failure);
}

static void on_call(int fd, const struct ucred *peer)
{
    struct failure failure;

    if (peer->uid == geteuid() && !home_is_whole() && dir_restore(&failure) < 0)
        log_line(LOG_ERR, "%s", failure.message);
    else if (peer->uid == geteuid())
        send(fd, home_dir(), strlen(home_dir()), MSG_NOSIGNAL);
    close(fd);
}

int beacon_consult(const char *dir, bool on_demand, struct failure *failure)
{
    char theirs[DIR_SIZE];

    if (is_default(dir) && beacon_call(theirs) == BEACON_SILENT && on_demand)
        return failure_set(
            failure, SHMSYNC_EBUSY,
            "this user has a shmsyncd that does not answer; see whether it is stopped");
    return 0;
}

int beacon_light(int (*listen_anew)(struct failure *failure), bool dispensable,
                 struct failure *failure)
{
    struct sockaddr_un address;
    socklen_t length = beacon_address(&address);
    char theirs[DIR_SIZE];

    if (!is_default(home_dir()))
        return 0;
    dir_protect();
    beacon.listen = listen_anew;

    int result = 0;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (bind(fd, (struct sockaddr *)&address, length) == 0 && listen(fd, SOMAXCONN) == 0) {
        result = listener_open(&beacon.listener, fd_take(&fd), on_call, failure);
    } else if (beacon_call(theirs) != BEACON_NONE) {
        result = failure_set(failure, SHMSYNC_EBUSY,
                             "this user's processes that name no directory reach another shmsyncd");
        if (dispensable)
            return result;
        log_line(LOG_WARNING, "%s", failure->message);
        return 0; /* whoever comes here has named this directory, and so is no stray */
    }
    return result < 0 ? result : shm_files_visit(false, stray_note, failure);
}
