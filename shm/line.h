/*
 * Waking few: where a crowd waits for things that only one can take, such as a lock's permits.
 *
 * Waking all would cost each turn as many sleeps as there are waiters. Waking one would strand the
 * rest if that one were stopped before it ran. So the crowd sleeps on the cell's `line`, and a
 * waker wakes two, of different members. A sleeper that is stopped is not chosen: the kernel takes
 * it out.
 *
 * Guarantee: while something is free and the line is not empty, two members are awake that will
 * either take it or pass the wake on, or else all who wait are of one member. That holds because
 *
 *   - whoever frees something wakes the line if it is armed, and disarms it only afterwards, unless
 *     someone has armed it since;
 *   - whoever was woken arms it again before each look; and as it ends its wait, for any reason, it
 *     arms it and wakes it if something is still free;
 *   - the daemon arms it and wakes it for a member that has gone without closing its handle.
 *
 *   bit 0        armed
 *   bits 1-31    a count, which rises with each arming and each wake. The low half is the futex.
 *   high half    0 if it is empty; the member who alone has joined since; or LINE_MIXED
 *
 * wake_notify() leaves the line asleep. What ends all waits, or all of a member's, must wake it.
 * Nobody joins the line of a `plain` cell, or under a daemon that would not say that it is plain.
 */
#pragma once

#include "shm/wake.h"

#define LINE_ARMED UINT64_C(1)
#define LINE_MIXED UINT32_MAX

/* Up to this many waits do without the line: one call wakes them all, and the oldest wins. */
#define LINE_THRESHOLD 4

/* Arms the line for `member`, a mention. Returns the value to pass to line_sleep(). */
uint32_t line_join(struct object_cell *cell, uint64_t member);

/* Returns as futex_wait() does. */
int line_sleep(struct object_cell *cell, uint32_t armed, uint64_t member, int64_t deadline);

/* Arms the line unless it is empty, and then returns true. */
bool line_arm(struct object_cell *cell);

static inline bool line_is_armed(struct object_cell *cell)
{
    return atomic_load(&cell->line) & LINE_ARMED;
}

/*
 * A wake is in two steps. If the caller then knows of a waiter outside the line that will look,
 * `awake` is a mask with its member's tone, and one more is enough. Otherwise it is 0.
 */
uint64_t line_begin_wake(struct object_cell *cell);
void line_finish_wake(struct object_cell *cell, uint64_t line, uint32_t awake);

/* In place of wake_notify(), where waits may be in the line. */
static inline void line_notify(const struct catalog_header *catalog, struct arena_header *arena,
                               struct object_cell *cell)
{
    wake_notify(catalog, arena, cell);
    if (UNLIKELY(line_is_armed(cell))) {
        wake_observe(arena, cell);
        line_finish_wake(cell, line_begin_wake(cell), 0);
    }
}

/* Both steps, whether or not it is armed. */
void line_wake_two(struct object_cell *cell);

/* These are async-signal-safe. */
void line_wake_all(struct object_cell *cell);
void line_wake_member(struct object_cell *cell, uint64_t member);
