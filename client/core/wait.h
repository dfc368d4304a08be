/*
 * The one wait loop: try, spin briefly, then arm, try again and sleep.
 *
 * A kind of object supplies only a step that never blocks. The blocking calls run that step here,
 * and a poller runs the same step from the event loop.
 */
#pragma once

#include <limits.h>

#include "client/core/handle.h"
#include "shm/counter.h"
#include "shm/line.h"

#define WAIT_PENDING INT_MAX
#define WAIT_OFFER (INT_MAX - 1) /* from a step that is peeking, in place of taking something */
#define SPINS_PER_CLOCK_READ 32

/* An interruptible wait needs a deadline, and a sleep that hears everyone: see futex_wait(). */
#define DISTANT_DEADLINE (NEVER - 1)

struct wait;

struct wait_type {
    enum wait_goal goal;
    /* Returns the call's result, having taken what it waited for, or else WAIT_PENDING. */
    int (*step)(struct wait *wait);
    /* Optional: undoes what a wait leaves behind if it has no result, or was a once's heir. */
    void (*give_up)(struct wait *wait);
    /* Optional: appends to the message of a timeout what is missing. */
    void (*explain)(struct wait *wait, char *message);
    /* Optional: a second step, after a pending one, while no daemon runs; see shm/patrol.h. */
    int (*heed_patrol)(struct wait *wait);
    /* Set if its waits take turns: what each owes the line when it ends; see shm/line.h. */
    void (*pass_wake_on)(struct wait *wait);
    /* Optional: extra pauses between the steps of a spin. */
    unsigned backoff;
    /* Set if each of its waits has a bed to itself. */
    bool solitary;
};

struct wait {
    const struct wait_type *type;
    struct handle *handle;
    uint64_t target;
    struct object_cell *bed; /* where it sleeps, if not at the first line of the object's cell */

    /* Set by the loop. */
    int64_t since;        /* when it began, retries included; 0 until it is noted in the arena */
    int64_t began;        /* the same, without them */
    uint32_t cancels;     /* the handle's, at that time */
    uint32_t task;        /* whose it is, if it is pollable; see shm/recording.h */
    struct span_row *row; /* in the recording, while it is noted and if there was one */
    bool pollable;
    bool peeking;
    bool has_joined; /* it has armed the line for this very step */
    bool done;

    /* Set by the step. */
    uint32_t permit;
    bool announced;        /* to a bridge */
    bool in_line;          /* sleep there; see wait_may_join_line() */
    int64_t retry_at;      /* step again by then, even without a wake; 0 for no such time */
    int64_t allowed_until; /* do not time out before then */
    uint64_t memo;
};

static inline struct object_cell *wait_bed(const struct wait *wait)
{
    return wait->bed ? wait->bed : wait->handle->cell;
}

/*
 * Runs `count` waits of one member until one fails or `needed` have succeeded, and returns that
 * one's result. `*index` is that wait or, after giving up, the first that is pending.
 */
int wait_run_many(struct wait *waits, size_t count, size_t needed, int64_t timeout, size_t *index);

int wait_run(struct wait *wait, int64_t timeout);

static inline int timeout_check(int64_t timeout)
{
    if (LIKELY(timeout >= 0))
        return 0;
    return FAIL(SHMSYNC_EINVAL, "the timeout is %ld; use 0 or more, or SHMSYNC_FOREVER", timeout);
}

/* Fails if the member detached or was cancelled since `cancels` was read from its space. */
int wait_check_member(const shmsync_space *space, uint32_t cancels);

/* Runs the step, and fails instead of staying pending if the wait may not block any more. */
int wait_step_checked(struct wait *wait, uint32_t cancels);

/* Shows the wait in the arena, if it is not shown yet. */
void wait_note(struct wait *wait, int64_t start);

/* Ends the wait, which either has its step's result or is being given up. */
void wait_finish(struct wait *wait, bool completed);

/* Who takes what the wait gives. A binding says which of its tasks that was, afterwards. */
static inline uint64_t wait_taker(const struct wait *wait)
{
    return wait->pollable ? 0 : strand_of_thread();
}

static inline bool wait_may_join_line(const struct wait *wait)
{
    return RELAXED_LOAD(&wait_bed(wait)->waiting) > LINE_THRESHOLD &&
           !(wait->handle->flags & SHMSYNC_INTERRUPTIBLE) && handle_wakes_few(wait->handle);
}

/* Comes before each look of a wait that takes turns. */
static inline void wait_arm_line(struct wait *wait)
{
    if (wait->since && !wait->has_joined)
        line_arm(wait_bed(wait));
    wait->in_line = false;
}

/* Appends `heading` and, for example, "2, 5-7" to a timeout's message, if any rank is `missing`. */
void wait_describe_ranks(const struct wait *wait, uint32_t ranks,
                         bool (*missing)(const struct wait *wait, uint32_t rank),
                         const char *heading, char *message);

/* Breaks the counter if a participant has died. */
int counter_heed_patrol(struct wait *wait);

/* The step of any wait for a counter. A count that was reached before the fault still counts. */
static inline int counter_step(const struct handle *handle, uint64_t target)
{
    struct object_cell *cell = handle->cell;
    uint64_t state = atomic_load(&cell->state);

    if (counter_count(state) >= target)
        return 0;
    return UNLIKELY(counter_frozen(state)) ? handle_fail_frozen(handle) : WAIT_PENDING;
}

/*
 * The fast path of a wait: whether `condition` holds now, or very soon. A peer on another core
 * answers in less time than it takes to enter the loop and read the clock, so while spinning pays,
 * the first microsecond is spent here.
 */
#define GLANCE(handle, timeout, condition)                                              \
    __extension__({                                                                     \
        bool seen = (condition);                                                        \
        if (UNLIKELY(!seen) && (timeout) > 0 && RELAXED_LOAD(&(handle)->spin.paying)) { \
            for (int spins = 0; !seen && spins < SPINS_PER_CLOCK_READ; spins++) {       \
                cpu_relax();                                                            \
                seen = (condition);                                                     \
            }                                                                           \
        }                                                                               \
        seen;                                                                           \
    })

static ALWAYS_INLINE bool counter_glance(struct handle *handle, uint64_t target, int64_t timeout,
                                         memory_order order)
{
    struct object_cell *cell = handle->cell;
    return GLANCE(handle, timeout, counter_read(cell, order) >= target);
}
