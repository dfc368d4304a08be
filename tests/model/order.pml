/*
 * The order of a queue's jobs, in shm/queue.c: sending, eviction, taking, and going to the front.
 *
 * SENDERS send JOBS jobs in all through SLOTS slots, and may cancel each while it waits. A lap is
 * two entries, so the third job can evict the first. WORKERS take them, and sleep when there is
 * none. With FAULTS, any one member but a lone worker may die or be stopped for good at any step,
 * and the daemon may crash at any step of its repair.
 *
 * Left out: `depth`, the vacancy, the line, and what member.pml lists. To get, cancel or free a
 * slot is one step here; slot.pml has those steps, and the replies.
 *
 *   NO_EVICTION         a sender overwrites the entry of a job that waits
 *   NO_RAISE_IN_PASSING a worker that passes over a job in FRONT leaves `front` alone
 *   ONE_SEARCH          a worker trusts a search of the slots during which `front` was raised
 *   NO_LAST_RAISE       the daemon raises `front` only when it moves a job
 */
#include "member.pml"

#define JOB 0
#define BEDS 1
#include "beds.pml"

#define MEMBERS (SENDERS + WORKERS)
#define LAP 2

#define FREE 0
#define HELD 1
#define QUEUED 2
#define FRONT 3
#define TAKEN 4

/* A word is a phase with a ticket or a member, and an entry is a slot with a ticket. */
#define make(low, with) ((low) | (with) << 3)
#define phase(word) ((word) & 7)
#define slot_of(entry) ((entry) & 7)
#define with(word) ((word) >> 3)
#define matches(word, wanted) ((word) == make(wanted, with(entry)))

byte words[SLOTS], senders[SLOTS];
byte order[LAP];
byte head, tail;
bool front;     /* its low bit */
byte searchers; /* and a bit for each member whose copy still equals it */

byte unsent = JOBS;
byte victim;
byte jobs[SLOTS]; /* ghost: the ticket of a job that is sent and not over; also the slot's own */
byte untaken;     /* ghost: a bit for each such ticket that no worker has had */
byte returned;    /* ghost: a ticket that the daemon has put back, until it is taken or cancelled */

bool oldest_first = true;
bool no_job_lost = true;
bool nobody_held_up = true;

inline front_raise()
{
    searchers = 0;
    front = true
}

inline end_job()
{
    untaken = untaken & ~BIT(jobs[slot]);
    returned = (returned == jobs[slot] -> 0 : returned);
    jobs[slot] = 0; senders[slot] = NOBODY; words[slot] = FREE
}

inline slot_release()
{
    word = words[slot];
    if
    :: word == make(TAKEN, victim) ->
        words[slot] = make(FRONT, jobs[slot]);
        front_raise();
        wake_notify(JOB)
    :: phase(word) == QUEUED && senders[slot] == victim ->
        if
        :: order[with(word) % LAP] != make(slot, with(word)) ->
            words[slot] = (words[slot] == word -> make(HELD, victim) : words[slot])
        :: else
        fi
    :: else
    fi;
    atomic {
        if
        :: words[slot] == make(HELD, victim) -> ensure(no_job_lost, !jobs[slot]); end_job()
        :: else
        fi;
        word = 0; slot++
    }
}

inline note_returned()
{
    for (slot : 0 .. SLOTS - 1) {
        if
        :: phase(words[slot]) == FRONT && !(untaken & BIT(jobs[slot])) -> returned = jobs[slot]
        :: else
        fi
    }
    slot = 0
}

active proctype daemon()
{
    byte slot, word;

    if
    :: skip
    :: front_raise() /* as any close does */
#if FAULTS
    :: atomic { select(victim : 1 .. (WORKERS > 1 -> MEMBERS : SENDERS)); kill(victim) };
        if
        :: skip /* to the others, a stop is a death that nobody repairs */
        :: true ->
            do
            :: {
                do
                :: slot < SLOTS -> slot_release()
                :: else -> break
                od;
#ifndef NO_LAST_RAISE
                front_raise();
#endif
                atomic { note_returned(); wake_notify(JOB); victim = NOBODY; break }
            } unless { atomic { killed; slot = 0; word = 0 } }
            od
        fi
#endif
    fi;

    timeout;
    atomic {
        for (slot : 0 .. SLOTS - 1) {
            ensure(nobody_held_up, words[slot] == FREE || (victim && senders[slot] == victim) ||
                                   words[slot] == make(TAKEN, victim))
        }
    }
}

inline order_find_end()
{
    ticket = tail + 1;
    do
    :: atomic {
        entry = order[ticket % LAP];
        if
        :: with(entry) >= ticket -> ticket = with(entry) + 1; entry = 0
        :: else -> break
        fi
    }
    od
}

inline order_evict()
{
    if
#ifndef NO_EVICTION
    :: atomic {
        matches(words[slot_of(entry)], QUEUED) || matches(words[slot_of(entry)], FRONT) ->
        word = words[slot_of(entry)]
    };
        atomic {
            if
            :: words[slot_of(entry)] == word -> words[slot_of(entry)] = make(FRONT, with(entry))
            :: else
            fi;
            word = 0
        };
        front_raise()
#endif
    :: else
    fi
}

#define is_full (words[0] && words[SLOTS - 2] && words[SLOTS - 1])

active [SENDERS] proctype sender()
{
    byte slot, ticket, entry, word;

    {
end:    do
        :: atomic {
            unsent && !is_full -> unsent--;
            slot = (!words[0] -> 0 : (!words[1] -> 1 : 2));
            words[slot] = make(HELD, me); senders[slot] = me
        };
            do
            :: order_find_end();
                order_evict();
                words[slot] = make(QUEUED, ticket);
                atomic {
                    if
                    :: order[ticket % LAP] == entry ->
                        order[ticket % LAP] = make(slot, ticket);
                        jobs[slot] = ticket; untaken = untaken | BIT(ticket);
                        entry = 0;
                        break
                    :: else -> ticket = 0; entry = 0
                    fi
                }
            od;
            tail = ticket;
            wake_notify(JOB);
            atomic {
                if
                :: with(words[slot]) == ticket && jobs[slot] == ticket &&
                   phase(words[slot]) != TAKEN -> end_job()
                :: senders[slot] = (jobs[slot] == ticket -> NOBODY : senders[slot])
                fi;
                slot = 0; ticket = 0
            }
        od
    } unless {
        atomic { killed; slot = 0; ticket = 0; entry = 0; word = 0 }
    }
}

/* It leaves `word` 0 if it finds no job. `seen` is its copy of `head`, which it moves on. */
inline order_walk()
{
    atomic { start = head; seen = start; known = returned };
    do
    :: atomic {
        entry = order[(seen + 1) % LAP];
        if
        :: with(entry) <= seen -> entry = 0; break
        :: with(entry) > seen + 1 -> seen = with(entry) - LAP; entry = 0
        :: else
        fi
    };
        if
        :: atomic { !entry }
        :: atomic {
            entry && matches(words[slot_of(entry)], QUEUED) ->
            slot = slot_of(entry); word = words[slot]; entry = 0;
            break
        }
#ifndef NO_RAISE_IN_PASSING
        :: atomic { entry && matches(words[slot_of(entry)], FRONT) -> entry = 0; seen++ };
            front_raise()
#endif
        :: atomic { else -> entry = 0; seen++ }
        fi
    od;
    atomic { head = (seen != start -> seen : head); start = 0; seen = 0 }
}

#define is_current (searchers & BIT(me))

/* Here `entry` is the word of the oldest job so far, `start` its slot, and `seen` the next slot. */
inline front_find()
{
    do
    :: atomic {
        seen < SLOTS ->
        if
        :: phase(words[seen]) == FRONT && (!entry || words[seen] < entry) ->
            entry = words[seen]; start = seen
        :: else
        fi;
        seen++
    }
    :: atomic {
        seen == SLOTS && !entry ->
        if
        :: is_current -> front = false; searchers = 0
        :: else
        fi;
        seen = 0;
        break
    }
    :: atomic {
        seen == SLOTS && entry ->
        if
#ifndef ONE_SEARCH
        :: !is_current -> entry = 0; start = 0; seen = 0; goto search
#endif
        :: else ->
            word = entry; slot = start;
            searchers = searchers & ~BIT(me); entry = 0; start = 0; seen = 0;
            break
        fi
    }
    od
}

active [WORKERS] proctype worker()
{
    byte slot, word, entry, start, seen;
    byte known; /* ghost: `returned` when its search began */

    {
        wake_arm(JOB);
        do
        :: order_walk();
search:     if
            :: atomic { front -> searchers = searchers | BIT(me) }; front_find()
            :: else
            fi;
            if
            :: atomic { !word -> known = 0 };
end:            wake_sleep(JOB)
            :: atomic { word && words[slot] != word -> slot = 0; word = 0; known = 0 }
            :: atomic {
                word && words[slot] == word -> words[slot] = make(TAKEN, me);
                ensure(oldest_first, !(untaken & (BIT(with(word)) - 1)) &&
                                     !(known && known == returned && known < with(word)));
                untaken = untaken & ~BIT(with(word));
                returned = (returned == with(word) -> 0 : returned);
                drop_ticket(JOB); known = 0
            };
                atomic { head = (phase(word) == QUEUED -> with(word) : head); word = 0 };
                atomic { end_job(); slot = 0; wake_arm(JOB) }
            fi
        od
    } unless {
        atomic {
            killed; drop_ticket(JOB); searchers = searchers & ~BIT(me);
            slot = 0; word = 0; entry = 0; start = 0; seen = 0; known = 0
        }
    }
}

CRASHES
