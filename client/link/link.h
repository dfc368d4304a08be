/*
 * A member's connection to the daemon, which outlasts the daemon.
 *
 * Requests are made on the caller's thread, one at a time. If the connection drops, the request is
 * sent again on a new one under the same number. If the caller gives up instead, the next
 * connection has the daemon undo it, if it was an open.
 */
#pragma once

#include <pthread.h>

#include "client/base/binding.h"
#include "shm/defaults.h"
#include "shm/wire.h"

#define RESTART_PATIENCE (5 * SECOND) /* the default wait for a daemon */
#define REASON_PATIENCE (150 * MILLISECOND)

struct link {
    pthread_mutex_t mutex;
    struct binding binding;
    char dir[DIR_SIZE];
    bool dir_is_default;
    int64_t timeout;
    int fd;       /* keeps its number, so that it can be used without the mutex */
    int alert_fd; /* an eventfd that wakes the life thread */
    _Atomic(_Atomic uint32_t *) alert_word; /* a futex that it sleeps on instead, or NULL */
    bool connected;
    _Atomic uint32_t features;    /* of the daemon on this connection */
    _Atomic uint32_t connections; /* how many there have been */
    _Atomic uint32_t stopped;     /* a futex */
    _Atomic bool leaving;         /* the daemon may forget this member, and the stop will follow */
    _Atomic bool rejected;        /* a daemon did not know this member, and none ever will */
    char rejection[NAME_SIZE];
    uint64_t space;
    uint64_t member; /* 0 until HELLO is answered */
    uint32_t number;
    uint32_t abandoned;
};

/* One request and its reply. The descriptors that come back are the caller's. */
struct exchange {
    struct wire_request request;
    int fd; /* lent, or -1 */
    size_t fds_wanted;
    int fds[WIRE_FDS_ROOM];
    struct wire_reply reply;
};

void exchange_init(struct exchange *exchange, enum wire_type type);

/* link_close() copes with a link that failed to open. */
int link_open(struct link *link, const struct binding *binding, const char *dir,
              bool dir_is_default, int64_t timeout);
void link_close(struct link *link);

/* Waits for a daemon if need be. Returns the reply's result, or why there is none. */
int link_call(struct link *link, struct exchange *exchange);

/* As link_call(), for the life thread: it does not wait for a daemon to come back. */
int link_try_call(struct link *link, struct exchange *exchange);

/* Whether the socket has a peer. It never blocks. */
bool link_is_up(const struct link *link);

/* Tries once to reconnect, unless another thread is at it. Returns whether it is connected. */
bool link_reconnect(struct link *link);

/* Sends WIRE_REVIEW, if that can be done without blocking. */
bool link_send_review(struct link *link, uint32_t ref);

/* Fails every call, present and future. */
void link_stop(struct link *link);

void link_alert(struct link *link);

/* How long to pause before the next attempt to connect, given the last pause or 0. */
int64_t link_backoff(int64_t pause);

/* A pidfd for `pid`, or -1. */
int pidfd_of(int32_t pid);
