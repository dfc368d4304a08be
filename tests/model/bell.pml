/*
 * The bell of shm/wake.c, on which a wait for any of several semaphores sleeps.
 *
 * WAITERS waiters, spread over TONES tones, follow the counts of CELLS semaphores, to which
 * SIGNALERS signalers send up to two signals in all. One member may die, or be stopped for good, at
 * any step. As in sleep.pml, when all is quiet the waiters must have seen every signal.
 *
 * The bell's word, its rings and the count in the cell's `tones` only rise, and are only compared with
 * earlier copies. So each is kept as the set of members whose copy is still current.
 *
 * Left out: the poller's descriptor, GPU mirrors, timeouts, and what member.pml lists.
 *
 *   CLEAR_BEFORE_RING   the waker clears the tones' bits first
 *   NO_ARMING_COUNT     the waker cannot tell that a tone was armed again
 *   WORD_STANDS_STILL   a ring wakes, but leaves the futex word as it is
 */
#include "member.pml"

#define MEMBERS (WAITERS + SIGNALERS)
#define SIGNALS 2

#define TONE_OF(waiter) ((waiter) % TONES)

#define take_copy(copies) copies = copies | BIT(me)
#define drop_copy(copies) copies = copies & ~BIT(me)
#define is_current(copies) (copies & BIT(me))
#define raise(copies) copies = 0

byte count[CELLS];
byte watch[CELLS]; /* the tones' bits */
byte armings[CELLS];
byte rings[TONES];
byte word;
byte sleepers[TONES]; /* the kernel's queue, a bit for each member */

#define cursor(waiter, cell) cursors[((waiter) - 1) * CELLS + (cell)]
byte cursors[WAITERS * CELLS];
byte sent;
byte returned[CELLS]; /* ghost: the highest count whose signal call has returned */

bool no_lost_wake = true;

/* The steps are written out for at most two tones and two cells. */
#define LAST (TONES - 1)

inline bell_ring(tones)
{
    if
    :: atomic { tones & 1 -> raise(rings[0]) }
    :: else
    fi;
#if TONES == 2
    if
    :: atomic { tones & 2 -> raise(rings[1]) }
    :: else
    fi;
#endif
#ifndef WORD_STANDS_STILL
    raise(word);
#endif
    atomic {
        sleepers[0] = (tones & 1 -> 0 : sleepers[0]);
        sleepers[LAST] = (tones & BIT(LAST) -> 0 : sleepers[LAST])
    }
}

inline unwatch(cell)
{
    atomic {
        watch[cell] = (watch[cell] == seen && is_current(armings[cell]) -> 0 : watch[cell]);
        drop_copy(armings[cell])
    }
}

/* The earlier look in wake_wanted() can only return early, as this one would in its place. */
inline wake_notify(cell)
{
    if
    :: atomic { watch[cell] -> seen = watch[cell]; take_copy(armings[cell]) };
#ifdef CLEAR_BEFORE_RING
        unwatch(cell);
        bell_ring(seen);
        seen = 0
#else
        bell_ring(seen);
        atomic { unwatch(cell); seen = 0 }
#endif
    :: else
    fi
}

inline notify_every_cell()
{
    wake_notify(0);
#if CELLS == 2
    wake_notify(1)
#endif
}

#define due(cell) (stopped -> returned[cell] : count[cell])

/* The waiters are alike, and so are the signalers. The first repair is the same for any victim. */
inline kill_one()
{
    if
    :: atomic { victim = 1; kill(victim) }
    :: atomic { victim = MEMBERS; kill(victim) }
    fi
}

active proctype daemon()
{
    byte victim, seen, w, c;
    bool stopped;

    if
    :: skip
    :: true -> notify_every_cell(); kill_one(); notify_every_cell()
    :: kill_one(); stopped = true
    fi;

    atomic {
        timeout;
        for (w : 1 .. WAITERS) {
            for (c : 0 .. CELLS - 1) {
                ensure(no_lost_wake, w == victim || cursor(w, c) >= due(c))
            }
        }
    }
}

#define my_rings rings[TONE_OF(me)]
#define my_queue sleepers[TONE_OF(me)]

inline wake_watch(cell)
{
    atomic {
        watch[cell] = watch[cell] | BIT(TONE_OF(me));
#ifndef NO_ARMING_COUNT
        raise(armings[cell])
#endif
    }
}

/* A signal ends this wait, and the next begins. */
inline look_at(cell)
{
    if
    :: atomic {
        count[cell] > cursor(me, cell) -> cursor(me, cell)++;
        drop_copy(my_rings);
        goto next_wait
    }
    :: else
    fi
}

inline look_at_every_cell()
{
    look_at(0);
#if CELLS == 2
    look_at(1)
#endif
}

inline bell_sleep()
{
    do
    :: take_copy(word);
        if
        :: atomic { !is_current(my_rings) -> drop_copy(word); break }
        :: else
        fi;
        if
        :: atomic {
            is_current(word) -> my_queue = my_queue | BIT(me);
            drop_copy(word); drop_copy(my_rings)
        };
end_asleep: !(my_queue & BIT(me));
            break
        :: else
        fi
    od
}

active [WAITERS] proctype waiter()
{
    {
        skip; /* a block cannot start with a label */
next_wait:
        look_at_every_cell();
        take_copy(my_rings);
        wake_watch(0);
#if CELLS == 2
        wake_watch(1);
#endif
        look_at_every_cell();
        bell_sleep();
        goto next_wait
    } unless {
        atomic { killed; my_queue = my_queue & ~BIT(me); drop_copy(word); drop_copy(my_rings) }
    }
}

active [SIGNALERS] proctype signaler()
{
    byte chosen, raised, seen;

    {
        do
        :: atomic {
            sent < SIGNALS -> sent++;
            select(chosen : 0 .. CELLS - 1);
            count[chosen]++;
            raised = count[chosen]
        };
            wake_notify(chosen);
            atomic {
                returned[chosen] = (raised > returned[chosen] -> raised : returned[chosen]);
                chosen = 0; raised = 0
            }
        :: sent > 0 -> break /* a later signal must not make up for a lost wake */
        od;
        linger
    } unless {
        atomic { killed; drop_copy(armings[chosen]); chosen = 0; raised = 0; seen = 0 }
    }
}
