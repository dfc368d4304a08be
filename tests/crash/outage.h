/*
 * Killing the daemon at every point of a piece of its work.
 *
 * The points are those of the loop's thread, since no other writes to a region. One sweep takes the
 * entry and the exit of each system call, and its outcome is whether the catalog had been written.
 * Another takes the start and every store of each commit, allocation and release of a queue's jobs,
 * and its outcome is whether a committed journal was left to apply. They are apart because the
 * number of system calls varies with how often the loop wakes, which would make a single count skip
 * some of the stores.
 *
 * An actor, which is a child, gives the daemon the work. It must not be able to tell that the
 * daemon was replaced. Every trial also has a second space, with one member that is stopped all
 * along and must remain, and one that dies during the outage and must be reported.
 */
#pragma once

#include "tests/crash/sweep.h"

/* What the daemon is doing when the actor acts. */
enum occasion {
    WHILE_SERVING,
    WHILE_RECONNECTING, /* it has started, and the actor has yet to find it */
    WHILE_STARTING,     /* its predecessor was killed in the middle of a commit */
};

/* The hooks are the actor's, and `enter` and `check` may be NULL. */
struct outage {
    const char *name;
    void (*enter)(void);
    void (*act)(void);   /* returns when it has seen the last effect of the work */
    void (*check)(void); /* when the next daemon serves */
    size_t least_calls;  /* as `least` in struct sweep */
    size_t least_stores;
    enum occasion occasion;
};

#define SWEEP(outages) outage_sweep(outages, COUNT_OF(outages))
void outage_sweep(const struct outage *outages, size_t count);
