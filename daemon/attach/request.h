/* What each request on attach.sock does; shm/wire.h lists them. */
#pragma once

#include "shm/wire.h"

struct call {
    struct connection *connection;
    struct wire_request request;
    int fd;       /* the request's descriptor or -1; whoever keeps it takes it */
    bool fd_lost; /* one was sent, but the daemon had no room for it */
    struct wire_reply reply;
    int reply_fds[WIRE_FDS_MAX]; /* lent */
    size_t reply_fd_count;
};

/* Serves a request that wire_check_request() accepted, and returns its result. */
int request_serve(struct call *call);
