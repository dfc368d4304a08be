/*
 * A lock is one word for each permit. Ownership is the state: a single compare-exchange takes a
 * permit and records who took it, so there is no instant at which a death loses one.
 *
 *   0                   free
 *   a handle's ref      held. If that member dies, the daemon stores a blame once it is gone.
 *   a blame             free, and its last holder died
 *
 * Anyone may take a free permit, which keeps a busy lock on one core. So that this starves nobody,
 * a long waiter puts a claim in the cell's `state`, and the oldest claim wins. Others then leave
 * free permits alone, but only for a grace, after which they erase the claim. A claim is thus a
 * mere hint: one left by a stopped waiter costs one grace. A waiter that finds its claim
 * erased is alive but slow, and claims again with twice the grace.
 *
 * A crowd waits in the cell's line (line.h). The waiter with the claim does not, so it is one of
 * the two that each release wakes.
 *
 *   state   0, or the time at which the waiter began. Its low byte is its member's tone and, below
 *           that, the grace's doublings.
 *   extra   0; or when the grace ends, set by the first to defer; or GRACE_MISSED | an erased claim
 */
#pragma once

#include "shm/line.h"
#include "shm/wake.h"

#define LOCK_PATIENCE (10 * MILLISECOND) /* how long a waiter waits before it claims */
#define LOCK_GRACE (10 * MILLISECOND)
#define CLAIM_DOUBLINGS UINT64_C(7)
#define CLAIM_TONE_SHIFT 3
#define GRACE_MISSED (UINT64_C(1) << 63)

struct lock_cell {
    struct object_cell object;
    _Atomic uint64_t permits[];
};

/* The handle that holds a permit, or 0 if it is free. */
static inline uint32_t permit_holder(uint64_t word)
{
    return word <= REF_MASK ? (uint32_t)word : 0;
}

/* Finds a free permit, and sets `*word` to what it holds. Returns `permits` if there is none. */
static inline uint32_t lock_find_free(struct lock_cell *cell, uint32_t permits, uint64_t *word)
{
    uint32_t permit = 0;
    while (permit < permits && permit_holder(*word = atomic_load(&cell->permits[permit])))
        permit++;
    return permit;
}

/* Changes a permit from `from` to `to`, if that is what it holds. The caller wakes. */
static inline bool lock_pass(struct lock_cell *cell, uint32_t permit, uint64_t from, uint64_t to)
{
    return atomic_compare_exchange_strong(&cell->permits[permit], &from, to);
}

/* In place of wake_notify() after a release, if the line is armed. */
void lock_wake_crowd(const struct catalog_header *catalog, struct arena_header *arena,
                     struct lock_cell *cell);

/* What a waiter owes the line as it leaves. */
void lock_pass_wake_on(struct lock_cell *cell, uint32_t permits);

/* The weakest claim of a waiter that began at `since`. Its later claims differ only in low bits. */
static inline uint64_t claim_of(int64_t since, unsigned tone)
{
    return ((uint64_t)since & ~(uint64_t)UINT8_MAX) | tone << CLAIM_TONE_SHIFT;
}

static inline bool claim_is_older(uint64_t claim, uint64_t than)
{
    return claim && (claim & ~CLAIM_DOUBLINGS) < (than & ~CLAIM_DOUBLINGS);
}

/* Makes `*own` stand, with a grace that has yet to begin, unless an older claim does. */
static inline void lock_claim(struct lock_cell *cell, uint64_t *own)
{
    uint64_t claim = atomic_load(&cell->object.state);
    if (claim_is_older(claim, *own))
        return;

    bool missed = atomic_exchange(&cell->object.extra, 0) == (GRACE_MISSED | *own);
    *own += missed && (*own & CLAIM_DOUBLINGS) < CLAIM_DOUBLINGS;
    while (!claim_is_older(claim, *own) &&
           !atomic_compare_exchange_weak(&cell->object.state, &claim, *own))
        continue;
}

/* Erases `claim` if it stands, and then returns true: the caller wakes those who deferred. */
static inline bool lock_unclaim(struct lock_cell *cell, uint64_t claim)
{
    return claim && atomic_load(&cell->object.state) == claim &&
           atomic_compare_exchange_strong(&cell->object.state, &claim, 0);
}

/* When the grace of `claim` ends, starting it if need be; or 0 if it has run out. */
static inline int64_t lock_grace_end(struct lock_cell *cell, uint64_t claim, int64_t now)
{
    uint64_t end = atomic_load(&cell->object.extra);
    uint64_t fresh = (uint64_t)(now + (LOCK_GRACE << (claim & CLAIM_DOUBLINGS)));

    if (!end || end > fresh) {
        atomic_compare_exchange_strong(&cell->object.extra, &end, fresh);
        return (int64_t)fresh;
    }
    if ((uint64_t)now < end)
        return (int64_t)end;
    atomic_compare_exchange_strong(&cell->object.extra, &end, GRACE_MISSED | claim);
    return 0;
}
