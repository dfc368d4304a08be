/*
 * The once of shm/once.c, client/kinds/attempt.c and client/kinds/once.c, and its repair in daemon/model/handle.c.
 *
 * Two makers each call begin, and the second may time out. One that is chosen fails, or publishes
 * two words, bound or not. A consumer waits and then reads. Each maker may also reset the
 * first generation, one after its begin and the other before. Either may die at any step, or both,
 * one after the other.
 *
 * Left out: a close, a failure for good (which is published like a value), re-entry, waits for a
 * drop, a buffer's descriptor, and what member.pml lists.
 *
 *   ABANDON_AT_MARK         an attempt passes on while its owner's threads may run
 *   KEEP_BOUND_VALUE        a value outlives the member that it is bound to
 *   READ_WITHOUT_RECHECK    a reader does not look at the state again after its copy
 *   MOVE_BEFORE_BLAME       the daemon vacates the once, and then says who died
 *   NO_REVIEW_AT_TIMEOUT    an heir that times out does not ask the daemon to look again
 *   NO_REVIEW_AT_SUCCESS    nor does one that found a value
 */
#include "member.pml"
#include "wake.pml"

#define MAKERS 2
#define IMPATIENT 2

#define EMPTY 0
#define RUNNING 1
#define READY 2
#define CLEANING 3
#define ABANDONED 4
#define ORPHANED 5

#define once_state(phase, owner, attempt) ((attempt) << 5 | (owner) << 3 | (phase))
#define phase_of(state) ((state) & 7)
#define owner_of(state) ((state) >> 3 & 3)
#define attempt_of(state) ((state) >> 5)
#define is_vacant(state) (phase_of(state) == EMPTY || phase_of(state) >= ABANDONED)

byte state;
byte blame;
byte value[2]; /* an attempt writes its own number */
bool heir[MAKERS + 1];
bool review_asked; /* a message on its way to the daemon */

byte worker;    /* ghost: who is making or cleaning up a value */
byte lost;      /* ghost: who died as the owner, unless somebody has taken over since */
bool was_reset; /* ghost */

bool one_worker = true;
bool one_cleaner = true;
bool dead_own_nothing = true;
bool reads_are_whole = true;
bool heir_is_told = true;
bool consumer_is_told = true;

/* From the state in `seen`. `on_success` is the upkeep of ghosts. */
#define once_move(phase, owner, on_success) \
    if \
    :: atomic { state == seen -> state = once_state(phase, owner, attempt_of(seen)); on_success } \
    :: else \
    fi

/* ---- The daemon ---- */

inline once_release(bound_only)
{
    if
    :: atomic {
#ifdef KEEP_BOUND_VALUE
        owner_of(state) == victim && !bound_only && phase_of(state) != READY -> seen = state
#else
        owner_of(state) == victim && (!bound_only || phase_of(state) == READY) -> seen = state
#endif
    };
#ifndef MOVE_BEFORE_BLAME
        blame = victim;
#endif
        once_move((bound_only -> CLEANING : ABANDONED), (bound_only -> victim : 0), lost = victim);
#ifdef MOVE_BEFORE_BLAME
        blame = victim;
#endif
        seen = 0
    :: else
    fi
}

#define is_heir(maker) (heir[maker] && !(ended & BIT(maker)))

inline once_review()
{
    if
    :: atomic { phase_of(state) == ABANDONED -> seen = state };
        if
        :: is_heir(1)
        :: else ->
            if
            :: is_heir(2)
            :: else ->
                if
                :: atomic { state == seen -> state = once_state(ORPHANED, 0, attempt_of(seen)) };
                    wake_notify()
                :: else
                fi
            fi
        fi;
        seen = 0
    :: else
    fi
}

active proctype daemon()
{
    byte deaths = MAKERS;
    byte victim, ended, seen;

end_idle:
    do
    :: atomic { deaths && !victim -> deaths = 0 }
    :: atomic {
        deaths && !victim -> deaths--;
        if
        :: !(ended & BIT(1)) -> victim = 1
        :: !(ended & BIT(2)) -> victim = 2
        fi;
        ended = ended | BIT(victim)
    };
#ifdef ABANDON_AT_MARK
        once_release(false);
#else
        once_release(true);
#endif
        once_review();
        wake_notify()
    :: atomic { victim -> kill(victim) };
        once_release(false);
        wake_notify();
        once_review();
        atomic { ensure(dead_own_nothing, owner_of(state) != victim); victim = NOBODY }
    :: atomic { review_asked -> review_asked = false };
        once_review()
    od
}

/* ---- Makers ---- */

inline start_work()
{
    ensure(one_worker, worker == NOBODY);
    worker = me
}

/* Copies the value of the state in `seen`, and zeroes `seen` if the copy may be torn. */
inline once_read()
{
    first = value[0];
    atomic { first = (first == value[1] -> first : 0) };
    atomic {
#ifndef READ_WITHOUT_RECHECK
        seen = (state == seen -> seen : 0);
#endif
        ensure(reads_are_whole, !seen || first == attempt_of(seen));
        first = 0
    }
}

inline wait_finish(completed)
{
    if
    :: heir[me] ->
        atomic { heir[me] = false; drop_ticket(); may_sleep = false; impatient = false };
        if
#if defined(NO_REVIEW_AT_TIMEOUT)
        :: completed && phase_of(state) == ABANDONED -> review_asked = true
#elif defined(NO_REVIEW_AT_SUCCESS)
        :: !completed && phase_of(state) == ABANDONED -> review_asked = true
#else
        :: phase_of(state) == ABANDONED -> review_asked = true
#endif
        :: else
        fi
    :: atomic { !heir[me] -> impatient = false }
    fi
}

inline attempt_take()
{
    told = blame;
    if
    :: atomic {
        state == seen -> state = once_state(RUNNING, me, attempt_of(seen) + 1);
        start_work();
        ensure(heir_is_told, lost == (phase_of(seen) == EMPTY -> NOBODY : told));
        lost = NOBODY; told = 0; seen = state;
        break
    }
    :: atomic { state != seen -> told = 0; seen = 0 }
    fi
}

/* Leaves in `seen` the attempt that it was chosen for, or 0. */
inline once_begin()
{
    do
    :: atomic { phase_of(state) == READY -> break }
    :: atomic { is_vacant(state) -> seen = state }; attempt_take()
    :: phase_of(state) == RUNNING || phase_of(state) == CLEANING ->
        heir[me] = true;
        if
        :: atomic { !may_sleep -> wake_arm(); may_sleep = true }
        :: atomic { may_sleep && !has_ticket -> may_sleep = false }
        :: impatient -> wait_finish(false); goto begun
        fi
    od;
    wait_finish(true);
begun:
    skip
}

inline attempt_end(phase, owner)
{
    once_move(phase, owner, worker = NOBODY);
    seen = 0;
    wake_notify()
}

inline initialise()
{
    if
    :: seen -> attempt_end(EMPTY, 0)
    :: seen ->
        value[0] = attempt_of(seen);
        if
        :: value[1] = attempt_of(seen); attempt_end(READY, 0)
        :: value[1] = attempt_of(seen); attempt_end(READY, me)
        fi
    :: else
    fi
}

inline once_reset(generation)
{
    if
    :: atomic { phase_of(state) == READY && attempt_of(state) == generation -> seen = state };
        once_read();
        if
        :: atomic {
            seen && state == seen -> state = once_state(CLEANING, me, generation);
            start_work();
            ensure(one_cleaner, !was_reset);
            was_reset = true; seen = state
        };
            wake_notify();
            attempt_end(EMPTY, 0)
        :: atomic { !seen || state != seen -> seen = 0 }
        fi
    :: else
    fi
}

active [MAKERS] proctype maker()
{
    byte seen, told, first;
    bool impatient, may_sleep;

    {
        /* Chosen at the start, so that a timeout does not rescue every wait from a hang. */
        if
        :: impatient = (me == IMPATIENT)
        :: skip
        fi;
        if
        :: me == 2 -> once_reset(1)
        :: skip
        fi;
        once_begin();
        initialise();
        if
        :: me == 1 -> once_reset(1)
        :: skip
        fi;
        linger
    } unless {
        atomic {
            killed;
            worker = (worker == me -> NOBODY : worker);
            drop_ticket();
            seen = 0; told = 0; first = 0; impatient = false; may_sleep = false
        }
    }
}

/* ---- The consumer ---- */

active proctype consumer()
{
    byte seen, first;
    bool may_sleep;

    do
    :: phase_of(state) == READY || phase_of(state) == ORPHANED -> break
    :: else ->
        if
        :: atomic { !may_sleep -> wake_arm(); may_sleep = true }
        :: atomic { may_sleep && !has_ticket -> may_sleep = false }
        :: timeout ->
            /* It may wait for ever only for a maker that has yet to come. */
            ensure(consumer_is_told, phase_of(state) == EMPTY);
            break
        fi
    od;
    atomic { drop_ticket(); may_sleep = false };

    do
    :: atomic { !seen && phase_of(state) == READY -> seen = state }; once_read()
    :: atomic { seen || phase_of(state) != READY -> seen = 0; break }
    od
}
