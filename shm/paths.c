#include "shm/paths.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

const char *environment_get(const char *name)
{
    const char *value = secure_getenv(name);
    return value && value[0] ? value : NULL;
}

struct path path_in(const char *dir, const char *name)
{
    struct path path;
    snprintf(path.text, sizeof(path.text), "%s/%s", dir, name);
    return path;
}

const char *paths_named_dir(const char *given)
{
    return given ? given : environment_get("SHMSYNC_DIR");
}

int paths_resolve(const char *path, const char *suffix, char dir[DIR_SIZE], struct failure *failure)
{
    if (!path[0])
        return failure_set(failure, SHMSYNC_EINVAL, "the directory is an empty string");

    /* A member reconnects to this path, perhaps after it has changed its directory. */
    char cwd[PATH_MAX] = "";
    if (path[0] != '/' && !getcwd(cwd, sizeof(cwd)))
        return failure_set_errno(failure, errno, "cannot resolve the relative path '%s'", path);

    int length = snprintf(dir, DIR_SIZE, "%s%s%s%s", cwd, cwd[0] ? "/" : "", path, suffix);
    if (length >= DIR_SIZE)
        return failure_set(failure, SHMSYNC_EINVAL,
                           "the directory's full path has %d bytes, and the limit is %d; choose a "
                           "shorter one than '%s%s'",
                           length, DIR_SIZE - 1, path, suffix);
    return 0;
}

/* An address has room for 107 bytes. A longer one goes through a descriptor of the directory. */
static int address_find(const char *dir, const char *name, struct sockaddr_un *address, int *dir_fd)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (snprintf(address->sun_path, sizeof(address->sun_path), "%s/%s", dir, name) <
        (int)sizeof(address->sun_path))
        return 0;

    if (access("/proc/thread-self/fd", F_OK) < 0) {
        errno = ENAMETOOLONG;
        return -1;
    }
    *dir_fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    snprintf(address->sun_path, sizeof(address->sun_path), "/proc/thread-self/fd/%d/%s", *dir_fd,
             name);
    return *dir_fd;
}

int paths_connect(int fd, const char *dir, const char *name)
{
    struct sockaddr_un address;
    AUTO_CLOSE int dir_fd = -1;

    if (address_find(dir, name, &address, &dir_fd) < 0)
        return -1;
    return connect(fd, (struct sockaddr *)&address, sizeof(address));
}

int paths_bind(int fd, const char *dir, const char *name)
{
    struct sockaddr_un address;
    AUTO_CLOSE int dir_fd = -1;

    if (address_find(dir, name, &address, &dir_fd) < 0)
        return -1;
    return bind(fd, (struct sockaddr *)&address, sizeof(address));
}
