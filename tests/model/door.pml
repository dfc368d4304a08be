/*
 * A subscription and the door (shm/wake.c), under a poller and its relay (client/core/).
 *
 * One member's event loop follows a count that two signalers raise twice in all. A signaler may die,
 * or be stopped for good, at any step. When all is quiet, the loop must have seen every signal.
 *
 * Left out: the bell (bell.pml), alarms, and what member.pml lists.
 *
 *   KNOCK_BEFORE_BIT    the waker sets the bit after it has knocked
 *   KNOCK_IF_BIT_CLEAR  a waker that finds the bit set does not knock
 *   NO_LAST_LOOK        next() does not look at the bit after it has armed the door
 */
#include "member.pml"

#define VICTIM 3

byte count, cursor;
byte returned; /* ghost: the highest count whose signal call has returned */
byte door;
bool subscribed, door_bit;
bool readable = true, due = true;

bool no_lost_wake = true;

inline knock()
{
    if
    :: door & 1 -> door++
    :: else
    fi
}

inline wake_notify()
{
    if
#if defined(KNOCK_BEFORE_BIT)
    :: subscribed -> knock(); door_bit = true
#elif defined(KNOCK_IF_BIT_CLEAR)
    :: atomic { subscribed && !door_bit -> door_bit = true }; knock()
#else
    :: subscribed -> door_bit = true; knock()
#endif
    :: else
    fi
}

inline collect()
{
    d_step { due = due || door_bit; door_bit = false }
}

active proctype daemon()
{
    bool stopped;

    if
    :: skip
    :: kill(VICTIM); wake_notify()
    :: kill(VICTIM); stopped = true
    fi;
    timeout;
    ensure(no_lost_wake, cursor >= (stopped -> returned : count))
}

active proctype loop()
{
end:
    do
    :: readable ->
        collect();
        if
        :: due -> due = false; subscribed = true; cursor = count
        :: else
        fi;
        readable = false;
        door = door | 1;
#ifndef NO_LAST_LOOK
        collect();
        readable = readable || due
#endif
    od
}

active proctype relay()
{
    byte knocks;
end:
    do
    :: atomic { door / 2 != knocks -> knocks = door / 2 }; readable = true
    od
}

active [2] proctype signaler()
{
    byte raised;

    {
        atomic { count++; raised = count };
        wake_notify();
        atomic { returned = (raised > returned -> raised : returned); raised = 0 };
        linger
    } unless {
        atomic { killed; raised = 0 }
    }
}
