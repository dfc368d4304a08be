/*
 * A queue's worker that waits for a chunk of the replies' heap: queue_wake_repliers() in
 * shm/queue.c, and the step in client/kinds/queue_job.c.
 *
 * Two callers each free a chunk, and the worker wants both, one after the other. A caller may die,
 * or be stopped for good, at any step. A stopped one may hold up its own chunk, but not another's.
 *
 * Left out: runs of chunks, trimming, and what member.pml lists.
 *
 *   CLEAR_BEFORE_WAKE  a caller clears the workers' wish for chunks, and then wakes them
 */
#include "member.pml"

#define SLOT 0
#define BEDS 1
#include "beds.pml"

#define CALLERS 2

byte free_chunks;
byte wish; /* the `state` of the room: odd while a worker may want chunks */

byte taken;    /* ghost: how many the worker has got */
byte returned; /* ghost: and how many were freed by calls that have returned */

bool no_lost_wake = true;

active proctype daemon()
{
    bool stopped;

    if
    :: skip
    :: kill(1); wake_notify(SLOT)
    :: kill(1); stopped = true /* to the others, a stop is a death that nobody repairs */
    fi;

    timeout;
    ensure(no_lost_wake, (stopped -> taken >= returned : !free_chunks))
}

active [CALLERS] proctype caller()
{
    byte seen;

    {
        free_chunks++;
        seen = wish;
        if
        :: seen & 1 ->
#ifdef CLEAR_BEFORE_WAKE
            wish = 0;
            wake_notify(SLOT)
#else
            wake_notify(SLOT);
            wish = (wish == seen -> wish + 1 : wish)
#endif
        :: else
        fi;
        atomic { returned++; seen = 0 };
        linger
    } unless {
        atomic { killed; seen = 0 }
    }
}

active proctype worker()
{
    wake_arm(SLOT);
    do
    :: wish = wish + 2;
        wish = wish | 1;
        if
        :: atomic { free_chunks -> free_chunks--; taken++; wake_arm(SLOT) }
        :: else ->
end:        wake_sleep(SLOT)
        fi
    od
}
