/*
 * A sweep runs one trial for each point of an operation, and keeps count.
 *
 * It prints a mark for each trial as that ends: '.' or '#', for the two outcomes. A log therefore
 * shows where the operation takes effect and, after a failure, which point is to blame.
 *
 * It may take any time, but each trial must end before the watchdog does.
 */
#pragma once

#include "tests/support/test.h"

/* What takes longer than this has hung. No trial that passes waits it out. */
#define PATIENCE (15 * SECOND)

/* An operation that has more points than this never ends. */
#define POINTS_MAX 8192

/* As EVENTUALLY, but a hang is reported at its line. */
#define SOON(condition)                                                         \
    for (int64_t soon_by = clock_now() + PATIENCE; !(condition); sched_yield()) \
    clock_now() < soon_by ? (void)0 : rig_failf(__FILE__, __LINE__, "never true: %s", #condition)

struct sweep {
    const char *name;
    const char *fate; /* of the process at each point */
    size_t least;     /* with fewer points than this, the tracing has missed the operation */
    bool one_outcome;

    /* Returns the outcome, and sets `*last` if the operation has no later point. */
    bool (*trial)(size_t point, bool *last);
};

/* Replaces the test's daemon with one that suits thousands of deaths. */
void sweep_prepare(void);

void sweep_run(const struct sweep *sweep);
