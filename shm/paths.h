/* Where the daemon's sockets are. */
#pragma once

#include <limits.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "shm/failure.h"

#define SYSTEM_DIR "/run/shmsync"
#define TMP_DIR_FORMAT "/tmp/shmsync-%u" /* with a uid */

#define STATE_FILE "shmsyncd.state"
#define ATTACH_SOCKET "attach.sock"
#define CONTROL_SOCKET "control.sock"

/* The longest directory whose sockets have an address, and a NUL. */
#define DIR_SIZE (sizeof(((struct sockaddr_un *)0)->sun_path) - sizeof(CONTROL_SOCKET))

enum dir_purpose {
    DIR_TO_FIND,  /* the first that exists */
    DIR_TO_SERVE, /* the first, which the daemon will create */
    DIR_TO_SPAWN, /* the first that exists, or else the first that is this user's to create */
};

/*
 * Chooses the directory, as an absolute path. `given`, or else $SHMSYNC_DIR, is final. After those
 * come $XDG_RUNTIME_DIR/shmsync, /run/shmsync and /tmp/shmsync-UID.
 */
int paths_choose_dir(const char *given, enum dir_purpose purpose, char dir[DIR_SIZE],
                     struct failure *failure);

struct sockaddr_un paths_socket(const char *dir, const char *socket);

/* The value of an environment variable, or NULL if it is unset, empty or not to be trusted. */
const char *environment_get(const char *name);
