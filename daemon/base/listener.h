/* Accepting connections on one of the daemon's sockets. */
#pragma once

#include <sys/socket.h>

#include "shm/failure.h"

/* `accepted` owns the descriptor. Who is calling comes from the kernel. */
typedef void listener_callback(int fd, const struct ucred *peer);

struct listener {
    struct source *source;
    listener_callback *accepted;
};

/* Takes `fd`, in place of any earlier socket. A negative one is an error, and is returned. */
int listener_open(struct listener *listener, int fd, listener_callback *accepted,
                  struct failure *failure);
