/*
 * The channel of shm/channel.h and client/kinds/channel*.c, and its repair.
 *
 * The ring has two lines and the heap one chunk. The writer sends the first MESSAGES of these: one
 * of a line, one of two lines that runs past the end, and two through the heap. It may then close.
 * Each of 1 or 2 READERS may close between any two messages. With FAULTS, the writer or a reader
 * may die at any step, in its close too, or another thread may close the writer in mid-send; and
 * the daemon may crash at any step of its repair.
 *
 * Left out: opening, children, renewal, threads that take turns, the patrol, trimming, the
 * catalog's copy of the blame, and what member.pml lists.
 *
 *   STAMP_BEFORE_BYTES  the writer stamps an entry and then fills it
 *   STAMP_BEFORE_FAULT  a reader looks at the stamp, and then whether the channel is frozen
 *   NO_LOOK_AFTER_SEND  the writer looks for a fault only before it sends
 *   ANY_CLOSE_EXCUSES   a late send succeeds if one reader has it, although another is still open
 *   NO_WAKE_FOR_ROOM    a reader publishes its cursor and tells nobody
 */
#include "member.pml"

#define MESSAGE 0
#define ROOM 1
#define BEDS 2
#include "beds.pml"

#define WRITER 1
#define MEMBERS 3 /* with one reader, the last has closed from the start */
#define CAPACITY 2

/* Messages count from 0. A position and a cursor follow from such a count. */
#define in_heap(count) ((count) >= 2)
#define span(count) ((count) == 1 -> 2 : 1)
#define position(count) ((count) + ((count) > 1))
#define offset(count) (position(count) % CAPACITY)
#define stamp_of(count) (position(count) + 1)
#define bytes_of(count) ((count) + 1) /* and its owner in the heap */

#define CLOSED 1
#define DIED 2

byte stamps[CAPACITY + 1], lines[CAPACITY + 1];
byte chunk_owner, chunk;
byte sent;
byte cursors[MEMBERS + 1];
byte ends_closed = (READERS == 1) << MEMBERS; /* a bit for each word that is END_CLOSED */
bool closure_begun[MEMBERS + 1];
bool frozen;
byte blame;

byte victim;
byte succeeded;                      /* ghost: how many sends have */
byte last_seen = MESSAGES;           /* ghost: the fewest that a live reader had at its error */
byte waiting = BIT(READERS + 2) - 2; /* ghost: a bit for each member that has yet to finish */

bool messages_are_whole = true;
bool readers_get_all = true;
bool no_lost_wake = true;

#define is_closed(member) (ends_closed & BIT(member))
#define is_deserted (is_closed(2) && is_closed(3)) /* one step, since neither changes back */
#define has_message(count) (stamps[offset(count)] == stamp_of(count))

inline cell_wake()
{
    wake_notify(MESSAGE);
    wake_notify(ROOM)
}

inline counter_end(why)
{
    blame = (blame -> blame : why);
    frozen = true
}

inline channel_close_if_deserted()
{
    if
    :: is_deserted -> counter_end(CLOSED)
    :: else
    fi
}

inline channel_leave(member, why)
{
    if
    :: !is_closed(member) ->
        if
        :: atomic { member == WRITER || why == DIED -> blame = (blame -> blame : why) };
            frozen = true;
            ends_closed = ends_closed | BIT(member)
        :: atomic { else -> ends_closed = ends_closed | BIT(member) }
        fi;
        channel_close_if_deserted()
    :: else
    fi
}

/* handle_end() and handle_free() take the same steps. */
inline repair()
{
    do
    :: {
        if
        :: closure_begun[victim] -> channel_leave(victim, CLOSED)
        :: else -> channel_leave(victim, DIED)
        fi;
        channel_close_if_deserted();
        cell_wake();
        break
    } unless { killed }
    od
}

#define is_served(reader) (!(waiting & BIT(reader)) || (!frozen && cursors[reader] == MESSAGES))

active proctype daemon()
{
    if
    :: skip
#if FAULTS
    :: channel_leave(WRITER, CLOSED); cell_wake() /* as the writer's other thread */
    :: atomic { select(victim : WRITER .. WRITER + 1) };
        repair();
        kill(victim);
        repair()
#endif
    fi;

    timeout;
    ensure(no_lost_wake, !(waiting & BIT(WRITER)) && is_served(2) && is_served(3))
}

inline close()
{
    atomic { closure_begun[me] = true; waiting = waiting & ~BIT(me) };
    channel_leave(me, CLOSED);
    cell_wake()
}

/* Lowers `slowest` to a reader's cursor, as channel_lag() and channel_backlog() do. */
inline heed_reader(reader)
{
    if
    :: atomic { cursors[reader] < slowest -> cursor = cursors[reader] };
        atomic { slowest = (is_closed(reader) -> slowest : cursor); cursor = 0 }
    :: else
    fi
}

inline find_slowest()
{
    heed_reader(2);
    heed_reader(3)
}

#define fits (position(count) + span(count) <= position(slowest) + CAPACITY)

/* The writer takes the chunk only after it has seen it free, and nobody else takes chunks. */
inline wait_for_room()
{
    do
    :: atomic { frozen -> goto failed }
    :: atomic { else -> slowest = count };
        find_slowest();
        if
        :: atomic { fits && !in_heap(count) -> drop_ticket(ROOM); break }
        :: atomic { fits && in_heap(count) -> slowest = count };
            find_slowest();
            if
            :: atomic { chunk_owner <= slowest -> chunk_owner = 0 };
                atomic { chunk_owner = bytes_of(count); drop_ticket(ROOM); slowest = 0; break }
            :: atomic { else -> slowest = 0 }
            fi
        :: atomic { else -> slowest = 0 }
        fi;
end:    wake_sleep(ROOM)
    od
}

inline fill()
{
    if
    :: atomic { in_heap(count) -> chunk = bytes_of(count) }
    :: atomic {
        !in_heap(count) -> lines[offset(count)] = bytes_of(count);
        lines[offset(count) + span(count) - 1] = bytes_of(count)
    }
    fi
}

inline send_fail_late()
{
    if
#ifdef ANY_CLOSE_EXCUSES
    :: blame == CLOSED
#else
    :: blame == CLOSED && is_deserted
#endif
    :: else -> goto failed
    fi;
    if
    :: cursors[2] == sent || cursors[3] == sent
    :: else -> goto failed
    fi
}

active proctype writer()
{
    byte count, cursor, slowest; /* the last stands for `room_until` too */

    {
        do
        :: if
            :: count < MESSAGES && fits && !in_heap(count)
            :: atomic { count < MESSAGES && (!fits || in_heap(count)) -> wake_arm(ROOM) };
                wait_for_room()
            :: atomic { else -> goto failed }
            fi;
#ifndef STAMP_BEFORE_BYTES
            fill();
#endif
            if
            :: frozen -> goto failed
            :: else
            fi;
            stamps[offset(count)] = stamp_of(count);
#ifdef STAMP_BEFORE_BYTES
            fill();
#endif
            atomic { count++; sent = count };
            wake_notify(MESSAGE);
            if
#ifndef NO_LOOK_AFTER_SEND
            :: frozen -> send_fail_late()
#endif
            :: else
            fi;
            atomic { succeeded = count; ensure(readers_get_all, succeeded <= last_seen) }
        od;
failed:
        atomic { waiting = waiting & ~BIT(me); drop_ticket(ROOM); count = 0; slowest = 0 };
        if
        :: close()
        :: skip
        fi;
        linger
    } unless {
        atomic {
            killed; waiting = waiting & ~BIT(me); drop_ticket(ROOM);
            count = 0; cursor = 0; slowest = 0
        }
    }
}

#define count cursors[me]
#define is_whole                                                           \
    (in_heap(count) -> chunk == bytes_of(count) && chunk_owner == chunk :  \
     lines[offset(count)] == bytes_of(count) &&                            \
     lines[offset(count) + span(count) - 1] == bytes_of(count))

inline wait_for_message()
{
    do
    ::
#ifndef STAMP_BEFORE_FAULT
        was_frozen = frozen;
#endif
        if
        :: atomic {
            has_message(count) -> ensure(messages_are_whole, me == victim || is_whole);
            drop_ticket(MESSAGE); was_frozen = false;
            break
        }
        :: else
        fi;
#ifdef STAMP_BEFORE_FAULT
        was_frozen = frozen;
#endif
        if
        :: atomic {
            was_frozen -> last_seen = (me != victim && count < last_seen -> count : last_seen);
            ensure(readers_get_all, succeeded <= last_seen);
            waiting = waiting & ~BIT(me); drop_ticket(MESSAGE); was_frozen = false;
            goto done
        }
        :: else
        fi;
end:    wake_sleep(MESSAGE)
    od
}

active [READERS] proctype reader()
{
    bool was_frozen;

    {
        do
        :: close(); break
        :: wake_arm(MESSAGE);
            wait_for_message();
            /* It was whole when the loan began, and must still be. */
            atomic { ensure(messages_are_whole, me == victim || is_whole); count++ };
#ifndef NO_WAKE_FOR_ROOM
            wake_notify(ROOM)
#endif
        od;
done:
        linger
    } unless {
        atomic { killed; waiting = waiting & ~BIT(me); drop_ticket(MESSAGE); was_frozen = false }
    }
}

CRASHES
