/*
 * Whether a wait should spin before it sleeps.
 *
 * A spin that succeeds saves two trips through the scheduler; one that fails burns its whole
 * budget. The default budget outlasts the wake-up of an idle core, or two peers that had once
 * fallen asleep would never catch each other spinning again. A handle stops spinning when
 *
 *   - whoever last woke it ran on the same CPU, and so cannot run while it spins, or
 *   - its spins keep failing. It then tries again at growing intervals, and only after a wait that
 *     was short enough for a spin to have had a chance.
 *
 * All of this is relaxed: threads that share a handle can only mislead each other's guesses.
 */
#pragma once

#include <sched.h>

#include "shm/arena.h"

#define SPIN_DEFAULT (100 * MICROSECOND)
#define SPIN_NEAR_MISS (4 * SPIN_DEFAULT)
#define SPIN_MISSES_FORGIVEN 1
#define SPIN_LONGEST_REST_LOG2 10

struct spin {
    _Atomic int64_t setting; /* as shmsync_options.spin_ns */
    _Atomic uint32_t misses; /* in a row */
    _Atomic uint32_t rest;   /* short waits to sleep through before the next spin */
    _Atomic uint32_t waker_cpu;
    _Atomic bool paying; /* the last wait that had to wait ended in a spin */
};

static inline void spin_set(struct spin *spin, int64_t setting)
{
    RELAXED_STORE(&spin->setting, setting);
    RELAXED_STORE(&spin->paying, false);
}

static inline int64_t spin_budget(struct spin *spin)
{
    int64_t setting = RELAXED_LOAD(&spin->setting);
    if (setting)
        return MAX(setting, 0);
    if (RELAXED_LOAD(&spin->rest))
        return 0;

    uint32_t waker_cpu = RELAXED_LOAD(&spin->waker_cpu);
    return waker_cpu && waker_cpu == (uint32_t)sched_getcpu() + 1 ? 0 : SPIN_DEFAULT;
}

static inline void spin_succeeded(struct spin *spin)
{
    RELAXED_STORE(&spin->misses, 0);
    RELAXED_STORE(&spin->paying, true);
}

static inline void spin_failed(struct spin *spin)
{
    uint32_t misses = RELAXED_LOAD(&spin->misses);
    RELAXED_STORE(&spin->paying, false);
    RELAXED_STORE(&spin->misses, MIN(misses + 1, SPIN_LONGEST_REST_LOG2));
    if (misses >= SPIN_MISSES_FORGIVEN)
        RELAXED_STORE(&spin->rest, 1U << misses);
}

/* A wait that began at `start` has slept, and `cell` ended it. */
static inline void spin_slept(struct spin *spin, struct object_cell *cell, int64_t start)
{
    uint32_t rest = RELAXED_LOAD(&spin->rest);

    RELAXED_STORE(&spin->paying, false);
    RELAXED_STORE(&spin->waker_cpu, RELAXED_LOAD(&cell->waker_cpu));
    if (rest && clock_now() - start < SPIN_NEAR_MISS)
        RELAXED_STORE(&spin->rest, rest - 1);
}
