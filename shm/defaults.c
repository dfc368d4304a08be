#include "shm/defaults.h"

#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define BEACON_PATIENCE SECOND

/* A link in the first directory, to one in use that only some processes' environment leads to. */
#define SIGNPOST "elsewhere"

enum place {
    PLACE_TMP,
    PLACE_SIGNPOSTED,
    PLACE_LOGIN, /* where $XDG_RUNTIME_DIR usually leads, also for processes without it */
    PLACE_RUNTIME,
    PLACE_SYSTEM,
    PLACES,
};

/* ---- The beacon ---- */

socklen_t beacon_address(struct sockaddr_un *address)
{
    struct stat tmp = {0};

    if (stat("/tmp", &tmp) < 0)
        stat("/", &tmp);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
                          "shmsync-%u-%lx-%lx", geteuid(), tmp.st_dev, tmp.st_ino);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

enum beacon_answer beacon_call(char dir[DIR_SIZE])
{
    struct sockaddr_un address;
    socklen_t length = beacon_address(&address);
    struct ucred peer;
    socklen_t size = sizeof(peer);

    /* Any user can take an abstract name, and is then ignored. */
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connect(fd, (struct sockaddr *)&address, length) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.uid != geteuid())
        return BEACON_NONE;

    struct pollfd answer = {.fd = fd, .events = POLLIN};
    for (int64_t deadline = clock_now() + BEACON_PATIENCE, left; !answer.revents;) {
        if ((left = deadline - clock_now()) <= 0)
            return BEACON_SILENT;
        poll(&answer, 1, (int)(left / MILLISECOND) + 1);
    }
    ssize_t received = recv(fd, dir, DIR_SIZE - 1, 0);
    dir[MAX(received, 0)] = '\0';
    /* The daemon may have mounts that this process has not. */
    return dir[0] && access(path_in(dir, ATTACH_SOCKET).text, F_OK) == 0 ? BEACON_FOUND
                                                                         : BEACON_NONE;
}

/* ---- The places ---- */

/* Anyone can make a directory in /tmp, so it counts only if it is this user's alone. */
static bool is_private(const char *dir)
{
    struct stat status;
    return lstat(dir, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* After su or sudo, the environment can still name another user's. */
static bool is_own(const char *dir)
{
    struct stat status;
    return stat(dir, &status) == 0 && status.st_uid == geteuid();
}

static void tmp_dir_name(char dir[DIR_SIZE])
{
    snprintf(dir, DIR_SIZE, "/tmp/shmsync-%u", geteuid());
}

int default_dir_make(char dir[DIR_SIZE], struct failure *failure)
{
    tmp_dir_name(dir);
    if (mkdir(dir, 0700) < 0 && errno != EEXIST)
        return failure_set(
            failure, SHMSYNC_ESYSTEM,
            "cannot create %s for a daemon: %s; set $SHMSYNC_DIR to a directory that "
            "this user can create",
            dir, strerror(errno));
    if (!is_private(dir))
        return failure_set(failure, SHMSYNC_EPERM,
                           "%s is not a directory that only this user can write to; remove it, or "
                           "set $SHMSYNC_DIR",
                           dir);
    return 0;
}

bool default_dir_at(size_t rank, const char *runtime, char dir[DIR_SIZE])
{
    struct failure failure;

    tmp_dir_name(dir);
    if (rank == PLACE_SIGNPOSTED) {
        ssize_t length =
            is_private(dir) ? readlink(path_in(dir, SIGNPOST).text, dir, DIR_SIZE - 1) : 0;
        dir[MAX(length, 0)] = '\0';
    } else if (rank == PLACE_LOGIN) {
        snprintf(dir, DIR_SIZE, "/run/user/%u/shmsync", geteuid());
    } else if (rank == PLACE_RUNTIME) {
        if (!runtime || paths_resolve(runtime, "/shmsync", dir, &failure) < 0)
            dir[0] = '\0';
    } else if (rank == PLACE_SYSTEM) {
        snprintf(dir, DIR_SIZE, SYSTEM_DIR);
    }
    return rank < PLACES;
}

bool default_dir_is_own(const char *dir, const char *runtime)
{
    char place[DIR_SIZE];

    for (size_t rank = 0; rank < PLACE_SYSTEM; rank++) {
        if (default_dir_at(rank, runtime, place) && strcmp(place, dir) == 0)
            return true;
    }
    return false;
}

/* Members keep a shared lock on their space's arena; see daemon/store/sweep.h. */
static enum dir_use spaces_use(uint64_t daemon)
{
    char pattern[64];
    glob_t arenas;
    enum dir_use use = DIR_STORED;

    snprintf(pattern, sizeof(pattern), SHM_DIR "/shmsync.%016lx.*.arena", daemon);
    if (glob(pattern, GLOB_NOSORT, NULL, &arenas) != 0)
        return DIR_IDLE;
    for (size_t i = 0; i < arenas.gl_pathc && use != DIR_IN_USE; i++) {
        AUTO_CLOSE int fd =
            open(arenas.gl_pathv[i], O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
        if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
            use = DIR_IN_USE;
    }
    globfree(&arenas);
    return use;
}

enum dir_use dir_use(const char *dir)
{
    struct state_head head;

    if (access(dir, F_OK) < 0)
        return DIR_ABSENT;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (paths_connect(fd, dir, ATTACH_SOCKET) == 0 || errno == EAGAIN)
        return DIR_IN_USE;
    AUTO_CLOSE int state = open(path_in(dir, STATE_FILE).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return read(state, &head, sizeof(head)) == sizeof(head) ? spaces_use(head.id) : DIR_IDLE;
}

/* ---- Choosing ---- */

/* The daemon in `dir` has no beacon, so this is how processes with another environment find it. */
static void signpost_raise(const char *dir)
{
    struct failure failure;
    char tmp[DIR_SIZE];

    if (default_dir_make(tmp, &failure) < 0)
        return;
    struct path link = path_in(tmp, SIGNPOST);
    unlink(link.text);
    if (symlink(dir, link.text) < 0)
        errno = 0; /* another process was quicker */
}

/* The place that is used most, or the first of several. */
static enum dir_use places_search(const char *runtime, char dir[DIR_SIZE])
{
    enum dir_use most = DIR_ABSENT;
    char place[DIR_SIZE];

    for (size_t rank = 0; most != DIR_IN_USE && default_dir_at(rank, runtime, place); rank++) {
        bool counts = rank == PLACE_TMP ? is_private(place) : rank == PLACE_SYSTEM || is_own(place);
        enum dir_use use = counts ? dir_use(place) : DIR_ABSENT;
        if (use > most) {
            most = use;
            memcpy(dir, place, strlen(place) + 1);
        }
        if (use >= DIR_STORED && rank == PLACE_RUNTIME && !default_dir_is_own(place, NULL))
            signpost_raise(place);
    }
    return most;
}

/* Where there is no /tmp to write to, the beacon brings together those who choose differently. */
static int place_for_spawning(const char *runtime, char dir[DIR_SIZE], struct failure *failure)
{
    /* A library without the beacon looks no further than a runtime directory that exists. */
    if (default_dir_at(PLACE_RUNTIME, runtime, dir) && is_own(dir))
        return 0;
    if (access(SYSTEM_DIR, F_OK) == 0)
        return paths_resolve(SYSTEM_DIR, "", dir, failure);

    int result = default_dir_make(dir, failure);
    for (size_t rank = PLACE_LOGIN; result < 0 && rank <= PLACE_RUNTIME; rank++) {
        default_dir_at(rank, runtime, dir);
        if ((mkdir(dir, 0700) == 0 || errno == EEXIST) && is_own(dir))
            return 0;
    }
    return result;
}

int default_dir_choose(const char *runtime, enum dir_purpose purpose, char dir[DIR_SIZE],
                       struct failure *failure)
{
    if (purpose == DIR_TO_SERVE)
        return runtime ? paths_resolve(runtime, "/shmsync", dir, failure)
                       : paths_resolve(SYSTEM_DIR, "", dir, failure);

    enum beacon_answer answer = beacon_call(dir);
    if (answer == BEACON_FOUND)
        return 0;

    enum dir_use use = places_search(runtime, dir);
    if (use >= DIR_STORED || (use == DIR_IDLE && purpose == DIR_TO_FIND))
        return 0;
    if (purpose == DIR_TO_SPAWN)
        return place_for_spawning(runtime, dir, failure);

    tmp_dir_name(dir);
    if (answer == BEACON_SILENT)
        return 0;
    return failure_set(failure, SHMSYNC_ENODAEMON,
                       "no shmsync daemon: none of %s, $XDG_RUNTIME_DIR/shmsync and " SYSTEM_DIR
                       " exists; start shmsyncd, set $SHMSYNC_DIR, or use 'shmsync run -- COMMAND'",
                       dir);
}

int paths_choose_dir(const char *given, enum dir_purpose purpose, char dir[DIR_SIZE],
                     struct failure *failure)
{
    const char *named = paths_named_dir(given);
    return named ? paths_resolve(named, "", dir, failure)
                 : default_dir_choose(environment_get("XDG_RUNTIME_DIR"), purpose, dir, failure);
}
