#include "daemon/store/home.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "daemon/base/service.h"

#define SETTINGS_COPY "shmsyncd.settings"
#define LOCK_WAIT SECOND

static struct {
    char dir[DIR_SIZE];
    int dir_fd;
    int state_fd;
    bool made_sockets;
    struct home_address address;
    struct state_head state;
} home = {.dir_fd = -1};

int random_id(uint64_t *id, struct failure *failure)
{
    if (getrandom(id, sizeof(*id), 0) != sizeof(*id))
        return failure_set_errno(failure, errno, "cannot get random bytes");
    return 0;
}

static int state_lock(int fd, const char *dir, bool patient, struct failure *failure)
{
    /* A daemon that was just killed holds the lock for a moment longer. */
    struct timespec pause = timespec_of(5 * MILLISECOND);
    int64_t deadline = clock_now() + (patient ? LOCK_WAIT : 0);
    struct flock lock = {.l_type = F_WRLCK};

    while (fcntl(fd, F_SETLK, &lock) < 0) {
        if (errno != EAGAIN && errno != EACCES)
            return failure_set_errno(failure, errno, "cannot lock %s/" STATE_FILE, dir);
        if (clock_now() >= deadline) {
            fcntl(fd, F_GETLK, &lock);
            return failure_set(failure, SHMSYNC_EBUSY,
                               "another shmsyncd (pid %d) already serves %s; stop it, or choose "
                               "another --dir",
                               lock.l_pid, dir);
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
        home.state.version = STATE_VERSION;
        int result = random_id(&home.state.id, failure);
        if (result == 0 &&
            pwrite(home.state_fd, &home.state, sizeof(home.state), 0) != sizeof(home.state))
            return failure_set(failure, SHMSYNC_ESYSTEM, "cannot write %s/" STATE_FILE ": %s",
                               home.dir, strerror(errno));
        return result;
    }
    if ((size_t)size < sizeof(home.state) || home.state.magic != CATALOG_MAGIC ||
        (home.state.version != STATE_VERSION && home.state.version != STATE_VERSION_FENCED))
        return failure_set(failure, SHMSYNC_EPROTO,
                           "%s/" STATE_FILE " has a layout version that shmsyncd " SHMSYNC_VERSION
                           " does not know; run the shmsyncd "
                           "that wrote it, or remove the file to start afresh",
                           home.dir);
    return 0;
}

/*
 * A path means the same only in the same mount namespace, whose number is reused, and on the same
 * file system there. The inode is left 0 if the directory is missing. Fails for a mounted one,
 * and for a path that is too long to keep.
 */
static bool address_find(const char *dir, struct home_address *address)
{
    char parent[sizeof(address->dir)];
    struct stat mounts;
    struct stat above;
    struct stat own = {0};

    *address = (struct home_address){0};
    if (strlen(dir) >= sizeof(parent))
        return false;
    memcpy(parent, dir, strlen(dir) + 1);
    if (stat("/proc/self/ns/mnt", &mounts) < 0 || stat(dirname(parent), &above) < 0 ||
        (stat(dir, &own) < 0 ? errno != ENOENT : own.st_dev != above.st_dev))
        return false;

    memcpy(address->dir, dir, strlen(dir) + 1);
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
    struct state_head state;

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

static int dir_enter(const char *dir, bool patient, struct failure *failure)
{
    if (mkdir(dir, 0755) < 0 && errno != EEXIST)
        return failure_set(failure, SHMSYNC_ESYSTEM, "cannot create %s: %s; choose another --dir",
                           dir, strerror(errno));
    AUTO_CLOSE int dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int state_fd =
        dir_fd < 0 ? -1
                   : openat(dir_fd, STATE_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (state_fd < 0)
        return failure_set(failure, SHMSYNC_ESYSTEM,
                           "cannot open %s/" STATE_FILE ": %s; choose another --dir", dir,
                           strerror(errno));
    int result = state_lock(state_fd, dir, patient, failure);
    if (result < 0)
        return result;

    memmove(home.dir, dir, strlen(dir) + 1);
    fd_close(&home.dir_fd);
    home.dir_fd = fd_take(&dir_fd);
    home.state_fd = fd_take(&state_fd);
    address_find(home.dir, &home.address);
    return 0;
}

int home_open(const char *dir, bool patient, struct failure *failure)
{
    int result = dir_enter(dir, patient, failure);
    return result < 0 ? result : state_load(failure);
}

static bool state_is_in_place(void)
{
    struct stat ours;
    struct stat there;

    return fstat(home.state_fd, &ours) == 0 &&
           stat(path_in(home.dir, STATE_FILE).text, &there) == 0 && ours.st_dev == there.st_dev &&
           ours.st_ino == there.st_ino;
}

bool home_is_whole(void)
{
    return !home.made_sockets ||
           (state_is_in_place() && faccessat(home.dir_fd, ATTACH_SOCKET, F_OK, 0) == 0 &&
            faccessat(home.dir_fd, CONTROL_SOCKET, F_OK, 0) == 0);
}

int home_restore(struct failure *failure)
{
    char dir[DIR_SIZE];
    int old_state_fd = home.state_fd;

    if (state_is_in_place())
        return 0;
    int result = default_dir_make(dir, failure);
    if (result == 0 && dir_use(dir) > DIR_IDLE && access(path_in(dir, STATE_FILE).text, F_OK) == 0)
        result = failure_set(failure, SHMSYNC_EBUSY, "%s is another daemon's by now", dir);
    if (result == 0)
        result = dir_enter(dir, false, failure);
    if (result < 0)
        return result;

    if (ftruncate(home.state_fd, 0) < 0 ||
        sendfile(home.state_fd, old_state_fd, &(off_t){0}, INT_MAX) < 0)
        result = failure_set_errno(failure, errno, "cannot write %s/" STATE_FILE, dir);
    close(old_state_fd);
    return result;
}

int home_set_version(uint32_t version, struct failure *failure)
{
    if (version != home.state.version &&
        pwrite(home.state_fd, &version, sizeof(version), offsetof(struct state_head, version)) < 0)
        return failure_set_errno(failure, errno, "cannot write %s/" STATE_FILE, home.dir);
    home.state.version = version;
    return 0;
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

    AUTO_CLOSE int fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    /* Whoever can reach the directory may connect; each user sees only that user's spaces. */
    unlinkat(home.dir_fd, name, 0);
    home.made_sockets = true;
    if (fd < 0 || paths_bind(fd, home.dir, name) < 0 || fchmodat(home.dir_fd, name, 0666, 0) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return failure_set_errno(failure, errno, "cannot listen on %s/%s", home.dir, name);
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

bool home_is_default(const char *dir)
{
    return default_dir_is_own(dir, environment_get("XDG_RUNTIME_DIR"));
}
