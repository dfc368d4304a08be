#include "daemon/store/stray.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "daemon/store/home.h"
#include "daemon/store/region.h"

struct stray {
    SLIST_ENTRY(stray) link;
    uint64_t daemon;
    uint64_t space;
    uint32_t owner;
    char name[NAME_SIZE];
};

static SLIST_HEAD(, stray) strays;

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
           home_is_default(catalog->home.dir) && flock(arena, LOCK_EX | LOCK_NB) < 0 &&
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
    SLIST_INSERT_HEAD(&strays, stray, link);
    return 0;
}

int strays_find(struct failure *failure)
{
    return shm_files_visit(false, stray_note, failure);
}

int strays_check_split(uint32_t owner, const char *space, struct failure *failure)
{
    struct catalog_header catalog;
    const struct stray *stray;

    SLIST_FOREACH(stray, &strays, link) {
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
