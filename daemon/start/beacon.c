#include "daemon/start/beacon.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "daemon/base/listener.h"
#include "daemon/base/log.h"
#include "daemon/config/load.h"
#include "daemon/store/home.h"
#include "daemon/store/stray.h"

static struct {
    struct listener listener;
    int (*listen)(struct failure *failure);
    int dir_fd;
} beacon = {.dir_fd = -1};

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

    if (home_is_default(dir) && beacon_call(theirs) == BEACON_SILENT && on_demand)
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

    if (!home_is_default(home_dir()))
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
    return result < 0 ? result : strays_find(failure);
}
