#include "shm/paths.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

const char *environment_get(const char *name)
{
    const char *value = secure_getenv(name);
    return value && value[0] ? value : NULL;
}

static int dir_join(const char *path, const char *suffix, char dir[DIR_SIZE],
                    struct failure *failure)
{
    /* A member reconnects to this path, perhaps after it has changed its directory. */
    char cwd[PATH_MAX] = "";
    if (path[0] != '/' && !getcwd(cwd, sizeof(cwd)))
        return failure_set_errno(failure, errno, "cannot resolve the relative path '%s'", path);

    int length = snprintf(dir, DIR_SIZE, "%s%s%s%s", cwd, cwd[0] ? "/" : "", path, suffix);
    if ((size_t)length >= DIR_SIZE)
        return failure_set(failure, SHMSYNC_EINVAL,
                           "the directory's full path has %d bytes, and a Unix socket allows it "
                           "%zu; choose a shorter one than '%s%s'",
                           length, DIR_SIZE - 1, path, suffix);
    return 0;
}

/* Anyone can make a directory of this name, so it counts only if it is this user's alone. */
static int dir_in_tmp(bool create, char dir[DIR_SIZE], struct failure *failure)
{
    struct stat status;

    snprintf(dir, DIR_SIZE, TMP_DIR_FORMAT, geteuid());
    if (create && mkdir(dir, 0700) < 0 && errno != EEXIST)
        return failure_set_errno(failure, errno, "cannot create %s", dir);
    if (lstat(dir, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
        !(status.st_mode & (S_IWGRP | S_IWOTH)))
        return 0;

    if (create)
        return failure_set(failure, SHMSYNC_EPERM,
                           "%s is not a directory that only this user can write to; remove it, or "
                           "set $SHMSYNC_DIR",
                           dir);
    return failure_set(
        failure, SHMSYNC_ENODAEMON,
        "no shmsync daemon: neither $XDG_RUNTIME_DIR/shmsync nor " SYSTEM_DIR
        " exists; start shmsyncd, set $SHMSYNC_DIR, or use 'shmsync run -- COMMAND'");
}

int paths_choose_dir(const char *given, enum dir_purpose purpose, char dir[DIR_SIZE],
                     struct failure *failure)
{
    if (given && !given[0])
        return failure_set(failure, SHMSYNC_EINVAL, "the directory is an empty string");
    if (!given)
        given = environment_get("SHMSYNC_DIR");
    if (given)
        return dir_join(given, "", dir, failure);

    const char *runtime = environment_get("XDG_RUNTIME_DIR");
    if (runtime) {
        int result = dir_join(runtime, "/shmsync", dir, failure);
        if (purpose == DIR_TO_SERVE || (result == 0 && access(dir, F_OK) == 0))
            return result;
    }
    if (purpose == DIR_TO_SERVE || access(SYSTEM_DIR, F_OK) == 0)
        return dir_join(SYSTEM_DIR, "", dir, failure);

    int result = dir_in_tmp(false, dir, failure);
    if (result == 0 || purpose == DIR_TO_FIND)
        return result;
    if (runtime && access(runtime, W_OK) == 0)
        return dir_join(runtime, "/shmsync", dir, failure);
    return dir_in_tmp(true, dir, failure);
}

struct sockaddr_un paths_socket(const char *dir, const char *socket)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    stpcpy(stpcpy(stpcpy(address.sun_path, dir), "/"), socket);
    return address;
}
