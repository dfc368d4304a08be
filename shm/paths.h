/* A daemon's directory, and the sockets in it. */
#pragma once

#include <limits.h>
#include <sys/socket.h>

#include "shm/failure.h"

#define SHM_DIR "/dev/shm"

#define STATE_FILE "shmsyncd.state"
#define ATTACH_SOCKET "attach.sock"
#define CONTROL_SOCKET "control.sock"

/* The longest directory, and a NUL. The rest of a path is for the names in it. */
#define DIR_SIZE (PATH_MAX - 32)

/* The head of the state file. `id` is in the names of its daemon's files in SHM_DIR. */
struct state_head {
    uint64_t magic;
    uint32_t version;
    uint64_t id;
};

struct path {
    char text[PATH_MAX];
};

struct path path_in(const char *dir, const char *name);

/* `given`, or else $SHMSYNC_DIR, or else NULL. Such a directory is final. */
const char *paths_named_dir(const char *given);

/* Makes `path` absolute, and appends `suffix`. */
int paths_resolve(const char *path, const char *suffix, char dir[DIR_SIZE],
                  struct failure *failure);

/* As connect() and bind(), for a socket in a directory whose path may have any length. */
int paths_connect(int fd, const char *dir, const char *name);
int paths_bind(int fd, const char *dir, const char *name);

/* The value of an environment variable, or NULL if it is unset, empty or not to be trusted. */
const char *environment_get(const char *name);
