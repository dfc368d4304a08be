/*
 * What a language's runtime needs of the library beyond the public interface. Only programs in
 * this tree, which link the library's objects, can use it.
 */
#pragma once

#include "shm/base.h"
#include "shmsync.h"

/* A signal can reach another thread, or arrive just before a sleep, and then wakes nobody. */
#define BINDING_POLL (100 * MILLISECOND)

enum binding_answer {
    BINDING_GO_ON,
    BINDING_STOP,        /* fail with EINTR */
    BINDING_NEVER_STOPS, /* go on, and do not ask again during this call */
};

/* All zeros is a C program. */
struct binding {
    /* Called by a wait that has left its fast path, before it spins or sleeps. */
    void (*blocking)(void);

    /* Asked during a wait or an attach, after each signal and every BINDING_POLL. It may call the
     * library. */
    enum binding_answer (*interrupted)(void);

    /* Whether the caller shares its thread with others, which must run while it waits. If so,
     * `sleep` stands in for the kernel: it returns by `until`, and whenever the member's pollers
     * have become readable. */
    bool (*yields)(void);
    enum binding_answer (*sleep)(shmsync_space *space, int64_t until);

    /* It closes handles from destructors, so it calls gpu_collect() itself, when that is safe. */
    bool collects;

    const char *daemon; /* a shmsyncd to start whenever none listens; it must outlive the space */
    int64_t linger;     /* how long that daemon stays once it is empty */
};

static inline bool binding_yields(const struct binding *binding)
{
    return binding->yields && binding->yields();
}

/* As shmsync_attach(). */
int binding_attach(const struct binding *binding, const char *space, const shmsync_options *options,
                   shmsync_space **out);

/*
 * As shmsync_abandon(), while other threads are still at work: their waits are cancelled, and what
 * they hold passes on only when the process has ended. `reason` may be NULL, and `exit_status` 0.
 */
void binding_report_failure(shmsync_space *space, const char *reason, uint32_t exit_status);

/* As shmsync_expect(), but the child or its own child may attach under any label. */
int binding_expect_process(shmsync_space *space, const char *label, int32_t pid);

/* As shmsync_doing_begin(), for a task of this thread unless `task` is 0; see shm/recording.h. */
int binding_doing_begin(shmsync_space *space, const char *what, const char *const *waits_for,
                        uint32_t task, uint64_t *span);

/* Releases a permit that came with SHMSYNC_OWNER_DIED, and leaves that news for its next holder. */
int binding_return_permit(shmsync_lock *lock, uint32_t permit);

/* The same for an attempt: the next caller is told of the death before it. */
void binding_return_attempt(shmsync_once *once);

/*
 * A task runs a turn of its loop after the event that woke it, and what it took meanwhile would be
 * lost to the rest of that turn. So this poller's waits take nothing: where one could, it reports
 * the result WAIT_OFFER and stays.
 */
int binding_poller_open(shmsync_space *space, shmsync_poller **out);

/* Says whose the waits are that are started from now on. */
void binding_poller_set_task(shmsync_poller *poller, uint32_t task);

/* Takes up an offer. Returns as shmsync_poller_next() does; after 0 the wait goes on. */
int binding_poller_take(shmsync_poller *poller, uint64_t tag, shmsync_event *event);
