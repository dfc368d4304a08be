/*
 * A process that puts one kind of load on one space until it is killed.
 *
 * Every result is checked, and no call has a timeout to hide behind: whatever is killed, the daemon
 * included, a call either does its work or names a process that really died.
 */
#pragma once

#include "tests/soak/ledger.h"

#define LONGEST_LINGER_NS (30 * MILLISECOND)

struct worker {
    const struct load *load;
    uint32_t space_index;
    uint32_t rank; /* among the workers of that load in that space */
    uint32_t life;
    uint64_t random;

    /* Set in the process itself. */
    struct page *page;
    shmsync_space *space;
    shmsync_poller *poller;
};

/* A process runs only one, so a load keeps its handles in static variables. */
struct load {
    const char *name;
    uint32_t ranks;
    bool spared;                          /* it is never a victim */
    bool can_linger;                      /* its step heeds a life's `lingers` */
    void (*start)(struct worker *worker); /* may be NULL */
    void (*step)(struct worker *worker);
};

extern const struct load addition_load, alone_load, barrier_load, buffer_load, channel_load,
    churn_load, lock_load, once_load, queue_auditor_load, queue_caller_load, queue_worker_load,
    semaphore_load, watch_load;

/* What a worker sends its parent when it has answered a roll call. */
#define SIGNAL_ANSWERED SIGUSR1

struct job_name {
    char text[16];
};
struct job_name job_name(uint32_t space_index);

_Noreturn void worker_run(struct worker *worker);

shmsync_space *worker_attach(const struct worker *worker, const char *space, uint32_t flags);

/* A number below `bound`. */
static inline uint32_t worker_draw(struct worker *worker, uint32_t bound)
{
    return random_next(&worker->random) % bound;
}

static inline bool one_in(struct worker *worker, uint32_t odds)
{
    return worker_draw(worker, odds) == 0;
}

void worker_rest(struct worker *worker, uint32_t longest_ns);

/* Sometimes sleeps a little, so that peers have to sleep too, and a kill finds something held. */
void worker_dawdle(struct worker *worker);

/* Completes the wait whose *_async call returned `started`. */
shmsync_event worker_await(struct worker *worker, int started);
