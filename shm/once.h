/*
 * A once, and the control word of a buffer.
 *
 * The cell's `state` holds a phase, the owning handle and the number of the latest attempt, and
 * every step is one compare-exchange on it. Ownership is the state, so a death never loses it.
 *
 *   phase       owner       meaning                            after the owner's death
 *   EMPTY       -           the next caller is chosen
 *   RUNNING     its maker   an attempt is under way            ABANDONED, once it is gone
 *   READY       -           published
 *   READY       its maker   published, and bound to that one   CLEANING, at once
 *   FAILED      -           for good; the value is a message
 *   CLEANING    a resetter  the old value is being cleaned up  ABANDONED, once it is gone
 *   ABANDONED   -           as EMPTY, and `blame` says who died
 *   ORPHANED    -           as ABANDONED, and nobody was waiting to take over
 *
 * Only the owner of a RUNNING attempt writes the value, and a dead owner is replaced only when its
 * threads have stopped, so there is never a second writer. The attempt number rises with each
 * RUNNING phase. A reader that finds the same state before and after its copy has therefore read
 * one whole generation.
 */
#pragma once

#include "shm/wake.h"

enum once_phase {
    ONCE_EMPTY,
    ONCE_RUNNING,
    ONCE_READY,
    ONCE_FAILED,
    ONCE_CLEANING,
    ONCE_ABANDONED,
    ONCE_ORPHANED,
};

#define ONCE_PHASE_BITS 3
#define DROPS_KEPT 4

struct once_cell {
    struct object_cell object;
    _Atomic uint64_t thread;         /* the owner's thread, to detect re-entry; 0 if unknown */
    _Atomic uint64_t blamed_attempt; /* the attempt or generation that `blame` ended */
    _Atomic uint64_t kept;           /* the generation whose descriptor or value the daemon has */
    _Atomic uint64_t size;
    _Atomic uint64_t drops[DROPS_KEPT]; /* the latest deaths that dropped a bound value */
    _Alignas(CACHE_LINE) _Atomic uint64_t value[SHMSYNC_VALUE_MAX / sizeof(uint64_t)];
};

static inline uint64_t once_state(enum once_phase phase, uint32_t owner, uint64_t attempt)
{
    return (attempt << REF_BITS | owner) << ONCE_PHASE_BITS | phase;
}

static inline enum once_phase once_phase(uint64_t state)
{
    return (enum once_phase)(state & ((1U << ONCE_PHASE_BITS) - 1));
}

static inline uint32_t once_owner(uint64_t state)
{
    return (uint32_t)(state >> ONCE_PHASE_BITS) & REF_MASK;
}

static inline uint64_t once_attempt(uint64_t state)
{
    return state >> (ONCE_PHASE_BITS + REF_BITS);
}

static inline bool once_is_vacant(uint64_t state)
{
    return once_phase(state) == ONCE_EMPTY || once_phase(state) >= ONCE_ABANDONED;
}

static inline bool once_holds(uint64_t state, uint64_t generation)
{
    return once_phase(state) == ONCE_READY && once_attempt(state) == generation;
}

/* Whether `generation` is the present value, or the present failure for good. */
static inline bool once_is_finished(uint64_t state, uint64_t generation)
{
    return once_attempt(state) == generation &&
           (once_phase(state) == ONCE_READY || once_phase(state) == ONCE_FAILED);
}

/* Whether the attempt is the daemon's, which is replacing the value (daemon/kinds/replace.h). */
static inline bool once_is_being_replaced(struct once_cell *cell, uint64_t state)
{
    return once_phase(state) == ONCE_RUNNING && atomic_load(&cell->kept) >= once_attempt(state);
}

/* Starts the next attempt for `handle`, if the state is still the vacant `state`. */
bool once_take(struct once_cell *cell, uint64_t state, uint32_t handle);

/* Moves from `state` to `phase`, keeping the attempt number. The caller wakes. */
bool once_move(struct once_cell *cell, uint64_t state, enum once_phase phase, uint32_t owner);

/* For the owner of a RUNNING attempt. */
void once_write(struct once_cell *cell, const void *value, size_t size);

/*
 * Copies the value of `state` if it fits `capacity`, and sets `*size`. Returns false if the state
 * has changed, and the copy may then be torn.
 */
bool once_read(struct once_cell *cell, uint64_t state, void *value, size_t capacity, size_t *size);

/*
 * Takes away what `handle` owns, with a `blame` if it died and 0 if it closed. While the handle's
 * threads may still run, `bound_only` takes only a bound value, and starts no new attempt. If it
 * takes anything it returns true, and the caller wakes.
 */
bool once_release(struct once_cell *cell, uint32_t handle, uint64_t blame, bool bound_only);

/* Takes the bound value of `state` from an owner that has died. Anyone may. The caller wakes. */
void once_drop(struct once_cell *cell, uint64_t state, uint64_t blame);

/*
 * The blame for the death that ended `generation`, or 0 if none did. One that is older than all the
 * deaths that are kept counts as ended by an unknown member's.
 */
uint64_t once_find_death(struct once_cell *cell, const struct catalog_header *catalog,
                         uint64_t generation);
