/*
 * What a language's runtime needs of the library beyond the public interface. Only programs in
 * this tree, which link the library's objects, can use it.
 */
#pragma once

#include "shm/base.h"
#include "shmsync.h"

/* A signal can reach another thread, or arrive just before a sleep, and then wakes nobody. */
#define HOST_POLL (100 * MILLISECOND)

enum host_answer {
    HOST_GO_ON,
    HOST_STOP,        /* fail with EINTR */
    HOST_NEVER_STOPS, /* go on, and do not ask again during this call */
};

/* All zeros is a C program. */
struct host {
    /* Called by a wait that has left its fast path, before it spins or sleeps. */
    void (*blocking)(void);

    /* Asked during a wait or an attach, after each signal and every HOST_POLL. It may call the
     * library. */
    enum host_answer (*interrupted)(void);

    const char *daemon; /* a shmsyncd to start whenever none listens; it must outlive the space */
    int64_t linger;     /* how long that daemon stays once it is empty */
};

/* As shmsync_attach(). */
int host_attach(const struct host *host, const char *space, const shmsync_options *options,
                shmsync_space **out);

/*
 * As shmsync_abandon(), while other threads are still at work: their waits are cancelled, and what
 * they hold passes on only when the process has ended.
 */
void host_report_failure(shmsync_space *space, const char *reason);

/* Releases a permit that came with SHMSYNC_OWNER_DIED, and leaves that news for its next holder. */
int host_return_permit(shmsync_lock *lock, uint32_t permit);

/* The same for an attempt: the next caller is told of the death before it. */
void host_return_attempt(shmsync_once *once);
