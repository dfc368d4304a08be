#include "daemon/home.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "daemon/service.h"

#define SETTINGS_COPY "shmsyncd.settings"
#define LOCK_WAIT SECOND

static struct {
    char dir[DIR_SIZE];
    int dir_fd;
    int state_fd;
    bool made_sockets;
    struct home_address address;
    struct state {
        uint64_t magic;
        uint32_t version;
        uint64_t id;
    } state;
} home;

int random_id(uint64_t *id, struct failure *failure)
{
    if (getrandom(id, sizeof(*id), 0) != sizeof(*id))
        return failure_set_errno(failure, errno, "cannot get random bytes");
    return 0;
}

static int state_lock(bool patient, struct failure *failure)
{
    /* A daemon that was just killed holds the lock for a moment longer. */
    struct timespec pause = timespec_of(5 * MILLISECOND);
    int64_t deadline = clock_now() + (patient ? LOCK_WAIT : 0);
    struct flock lock = {.l_type = F_WRLCK};

    while (fcntl(home.state_fd, F_SETLK, &lock) < 0) {
        if (errno != EAGAIN && errno != EACCES)
            return failure_set_errno(failure, errno, "cannot lock %s/" STATE_FILE, home.dir);
        if (clock_now() >= deadline) {
            fcntl(home.state_fd, F_GETLK, &lock);
            return failure_set(failure, SHMSYNC_EBUSY,
                               "another shmsyncd (pid %d) already serves %s; stop it, or choose "
                               "another --dir",
                               lock.l_pid, home.dir);
        }
        nanosleep(&pause, NULL);
    }
    return 0;
}

static int state_load(struct failure *failure)
{
    ssize_t size = pread(home.state_fd, &home.state, sizeof(home.state), 0);
    if (size < 0)
        return failure_set_errno(failure, errno, "cannot read %s/" STATE_FILE, home.dir);

    if (size == 0) {
        home.state.magic = CATALOG_MAGIC;
        home.state.version = LAYOUT_VERSION;
        int result = random_id(&home.state.id, failure);
        if (result == 0 &&
            pwrite(home.state_fd, &home.state, sizeof(home.state), 0) != sizeof(home.state))
            return failure_set(failure, SHMSYNC_ESYSTEM, "cannot write %s/" STATE_FILE ": %s",
                               home.dir, strerror(errno));
        return result;
    }
    if ((size_t)size < sizeof(home.state) || home.state.magic != CATALOG_MAGIC ||
        home.state.version != LAYOUT_VERSION)
        return failure_set(failure, SHMSYNC_EPROTO,
                           "%s/" STATE_FILE " does not have layout version %d; run the shmsyncd "
                           "that wrote it, or remove the file to start afresh",
                           home.dir, LAYOUT_VERSION);
    return 0;
}

/*
 * A path means the same only in the same mount namespace, whose number is reused, and on the same
 * file system there. The inode is left 0 if the directory is missing. Fails for a mounted one.
 */
static bool address_find(const char *dir, struct home_address *address)
{
    char parent[sizeof(address->dir)];
    struct stat mounts;
    struct stat above;
    struct stat own = {0};

    *address = (struct home_address){0};
    snprintf(parent, sizeof(parent), "%s", dir);
    if (stat("/proc/self/ns/mnt", &mounts) < 0 || stat(dirname(parent), &above) < 0 ||
        (stat(dir, &own) < 0 ? errno != ENOENT : own.st_dev != above.st_dev))
        return false;

    snprintf(address->dir, sizeof(address->dir), "%s", dir);
    address->mount_namespace = mounts.st_ino;
    address->parent_device = above.st_dev;
    address->parent_inode = above.st_ino;
    address->inode = own.st_ino;
    return true;
}

const struct home_address *home_address(void)
{
    return &home.address;
}

bool home_is_gone(const struct home_address *address, uint64_t id)
{
    char path[sizeof(address->dir) + sizeof("/" STATE_FILE)];
    struct home_address now;
    struct state state;

    if (address->dir[0] != '/' || !memchr(address->dir, 0, sizeof(address->dir)) ||
        !address_find(address->dir, &now) ||
        memcmp(&now, address, offsetof(struct home_address, inode)) != 0)
        return false;
    if (now.inode != address->inode)
        return !now.inode; /* another directory may merely be mounted in its place */

    /* Closing a second descriptor of our own state file would drop our lock on it. */
    struct stat theirs;
    struct stat ours;
    snprintf(path, sizeof(path), "%s/" STATE_FILE, address->dir);
    if (stat(path, &theirs) < 0)
        return errno == ENOENT;
    if (fstat(home.state_fd, &ours) < 0 ||
        (theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino))
        return id != home_id();

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return read(fd, &state, sizeof(state)) == sizeof(state) && state.id != id;
}

int home_open(const char *given, bool patient, struct failure *failure)
{
    int result = paths_choose_dir(given, DIR_TO_SERVE, home.dir, failure);
    if (result < 0)
        return result;

    if (mkdir(home.dir, 0755) < 0 && errno != EEXIST)
        return failure_set(failure, SHMSYNC_ESYSTEM, "cannot create %s: %s; choose another --dir",
                           home.dir, strerror(errno));
    home.dir_fd = open(home.dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (home.dir_fd >= 0)
        home.state_fd =
            openat(home.dir_fd, STATE_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (home.dir_fd < 0 || home.state_fd < 0)
        return failure_set(failure, SHMSYNC_ESYSTEM,
                           "cannot open %s/" STATE_FILE ": %s; choose another --dir", home.dir,
                           strerror(errno));

    address_find(home.dir, &home.address);
    result = state_lock(patient, failure);
    return result < 0 ? result : state_load(failure);
}

const char *home_dir(void)
{
    return home.dir;
}

const char *home_settings_copy(void)
{
    static char path[DIR_SIZE + sizeof("/" SETTINGS_COPY)];
    snprintf(path, sizeof(path), "%s/" SETTINGS_COPY, home.dir);
    return path;
}

uint64_t home_id(void)
{
    return home.state.id;
}

int home_listen(const char *name, int type, struct failure *failure)
{
    int passed = service_take_listener(type);
    if (passed >= 0)
        return passed;

    struct sockaddr_un address = paths_socket(home.dir, name);
    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    /* Whoever can reach the directory may connect; each user sees only that user's spaces. */
    unlinkat(home.dir_fd, name, 0);
    home.made_sockets = true;
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        fchmodat(home.dir_fd, name, 0666, 0) < 0 || listen(fd, SOMAXCONN) < 0)
        return failure_set_errno(failure, errno, "cannot listen on %s", address.sun_path);
    return fd_take(&fd);
}

void home_close(bool wholly)
{
    if (home.made_sockets) {
        unlinkat(home.dir_fd, ATTACH_SOCKET, 0);
        unlinkat(home.dir_fd, CONTROL_SOCKET, 0);
    }
    if (wholly) {
        unlinkat(home.dir_fd, SETTINGS_COPY, 0);
        unlinkat(home.dir_fd, STATE_FILE, 0);
        rmdir(home.dir);
    }
}

static off_t block_offset(size_t index)
{
    return (off_t)((1 + index) * HOME_BLOCK_SIZE);
}

bool home_read_block(size_t index, void *block, size_t size)
{
    return pread(home.state_fd, block, size, block_offset(index)) == (ssize_t)size;
}

bool home_write_block(size_t index, const void *block, size_t size)
{
    return pwrite(home.state_fd, block, size, block_offset(index)) == (ssize_t)size;
}
