/* Where the daemon's sockets are. */
#pragma once

#include <limits.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "shm/failure.h"

#define ATTACH_SOCKET "attach.sock"
#define CONTROL_SOCKET "control.sock"

/* The longest directory whose sockets have an address, and a NUL. */
#define DIR_SIZE (sizeof(((struct sockaddr_un *)0)->sun_path) - sizeof(CONTROL_SOCKET))

/*
 * Chooses the directory, as an absolute path. `given`, or else $SHMSYNC_DIR, is final. After those
 * come $XDG_RUNTIME_DIR/shmsync and /run/shmsync: a client takes the first that exists, and the
 * daemon, which will create it, simply the first.
 */
int paths_choose_dir(const char *given, bool must_exist, char dir[DIR_SIZE],
                     struct failure *failure);

struct sockaddr_un paths_socket(const char *dir, const char *socket);

/* The value of an environment variable, or NULL if it is unset, empty or not to be trusted. */
const char *environment_get(const char *name);
