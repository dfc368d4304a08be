/*
 * The life of a queue's slot, in shm/queue.c and client/kinds/queue*.c, and its repair.
 *
 * CLIENTS each send one job through the only slot, with its request in the heap. Each puts, calls,
 * or calls and gives up at any step. WORKERS reply in one part or two, through a ring that holds
 * one, or give the job back as a close does. Any one member but a lone worker may die at any step,
 * at a job's last attempt or before it, and the daemon may crash at any step of its repair.
 *
 * Left out: the vacancy, the line, the patrol, a failure's text, and what member.pml lists. To find
 * a job is one step here; order.pml has those steps.
 *
 *   RELEASE_AT_MARK    the daemon takes a job back while its worker's threads may run
 *   CANCEL_FREES       a caller that gives up frees the slot, although a worker has the job
 *   CANCEL_AGAIN       the daemon cancels a job that is taken and cancelled already
 *   RETRY_AFTER_PART   a job is tried again although a part of its reply was sent
 *   NO_WAKE_AT_CANCEL  a caller that gives up does not wake a worker that waits for it
 */
#include "member.pml"

#define JOB 0
#define ROOM 1
#define SLOT 2
#define BEDS 3
#include "beds.pml"

#define MEMBERS (CLIENTS + WORKERS)

#define FREE 0
#define HELD 1
#define QUEUED 2
#define FRONT 3
#define TAKEN 4
#define REPLIED 5
#define LOST 6

#define CALLED 8
#define CANCELLED 16
#define PART 32 /* two bits count them, which also says that the job is answered */

#define phase(word) ((word) & 7)
#define written(word) ((word) / PART & 3)
#define handle(word) ((word) >> 8)
#define moved(word, to, with) ((word) & (CALLED | CANCELLED) | (to) | (with) << 8)
#define is_awaited(word) (((word) & (CALLED | CANCELLED)) == CALLED)
#define is_waiting(word) ((phase(word) == QUEUED || phase(word) == FRONT) && !((word) & CANCELLED))

short slot; /* its word */
byte sender, read, blame;
bool used;    /* the hint */
bool entered; /* the order has the job */
bool heaps, chunk;
byte request, ring; /* a request is its client's number, and a part is that with its own number */

byte victim;
bool last_attempt;
byte users;    /* ghost: a bit for each live member that may touch the slot's memory */
byte freeing;  /* ghost: a bit for whoever is in queue_free() */
bool owed;     /* ghost: a job has been sent, and is neither over nor given up */
bool orphaned; /* ghost: a worker has died with it */

bool one_worker = true;
bool no_job_lost = true;
bool freed_once = true;
bool reply_is_right = true;
bool heir_is_told = true;
bool nothing_leaks = true;

#define WORKER_BITS (BIT(MEMBERS + 1) - BIT(CLIENTS + 1))
#define let_go users = users & ~BIT(me)

/* The fields that the next owner writes before anybody reads them are zeroed too. */
inline queue_free()
{
    atomic {
        let_go;
        ensure(freed_once, slot != FREE && !freeing && !users);
        ensure(no_job_lost, !owed);
        freeing = BIT(me); word = 0;
        chunk = chunk && !heaps
    };
    heaps = false;
    used = false;
    atomic {
        slot = FREE; freeing = 0; entered = false; orphaned = false;
        read = 0; blame = 0; request = 0; ring = 0
    };
    wake_notify(ROOM)
}

inline queue_cancel()
{
    if
    :: phase(slot) <= TAKEN ->
        atomic { word = phase(slot); slot = slot | CANCELLED; owed = false; let_go };
#ifndef NO_WAKE_AT_CANCEL
        wake_notify(SLOT)
#endif
    :: else
    fi;
    if
#ifndef CANCEL_FREES
    :: atomic { word == TAKEN -> word = 0 }
#endif
    :: else -> queue_free()
    fi
}

inline queue_answer(to, parts)
{
    if
    :: atomic {
        is_awaited(slot) -> slot = (slot & ~7 | to) + parts * PART; word = 0;
        owed = owed && to == TAKEN;
        users = (to == TAKEN -> users : users & ~BIT(me))
    };
        wake_notify(SLOT)
    :: !is_awaited(slot) && to == TAKEN
    :: atomic { !is_awaited(slot) && to != TAKEN -> word = handle(slot) };
        atomic { slot = moved(0, HELD, word); owed = false };
        queue_free()
    fi
}

#ifdef RETRY_AFTER_PART
#define would_retry(died) (!(slot & CANCELLED) && !(died && last_attempt))
#else
#define would_retry(died) (!(slot & CANCELLED) && !written(slot) && !(died && last_attempt))
#endif

inline queue_take_back(member, died)
{
    if
    :: atomic { would_retry(died) -> word = slot };
        blame = (died -> member : blame);
        if
        :: atomic { slot == word -> slot = moved(word, FRONT, request); word = 0; let_go };
            wake_notify(JOB);
            wake_notify(SLOT);
            goto taken_back
        :: else
        fi
    :: else
    fi;
    atomic { blame = member; word = 0 };
    queue_answer(LOST, 0);
taken_back:
    skip
}

inline slot_release()
{
    if
    :: phase(slot) == TAKEN && handle(slot) == victim -> queue_take_back(victim, true)
    :: else
    fi;
    word = slot;
    if
    :: word == moved(0, HELD, victim) -> queue_free()
    :: phase(word) > HELD && sender == victim && (word & CALLED) ->
        if
#ifndef CANCEL_AGAIN
        :: phase(word) == TAKEN && (word & CANCELLED)
#endif
        :: atomic { else -> word = 0 }; queue_cancel()
        fi
    :: phase(word) == QUEUED && sender == victim && !(word & CALLED) && !entered ->
        if
        :: atomic { slot == word -> slot = moved(0, HELD, victim) }; queue_free()
        :: else
        fi
    :: else
    fi
}

active proctype daemon()
{
    short word;

    if
    :: skip
    :: atomic {
        select(victim : 1 .. (WORKERS > 1 -> MEMBERS : CLIENTS));
        if
        :: last_attempt = victim > CLIENTS
        :: skip
        fi;
#ifndef RELEASE_AT_MARK
        kill(victim)
#endif
    };
        do
        :: {
            slot_release();
            atomic { wake_notify(JOB); word = 0 };
            wake_notify(ROOM);
            atomic { wake_notify(SLOT); victim = NOBODY; last_attempt = false; break }
        } unless { atomic { killed; word = 0; freeing = freeing & ~BIT(me) } }
        od
    fi;

    timeout;
    ensure(nothing_leaks, slot == FREE && !used && !chunk)
}

inline room_take()
{
    wake_arm(ROOM);
    do
    :: if
        :: !used ->
            if
            :: atomic {
                slot == FREE -> slot = moved(0, HELD, me);
                users = users | BIT(me); drop_ticket(ROOM);
                break
            }
            :: else
            fi
        :: else
        fi;
        wake_sleep(ROOM)
    od;
    used = true;
    heaps = true;
    atomic { ensure(nothing_leaks, !chunk); chunk = true; request = me }
}

inline queue_send()
{
    sender = me;
    if
    :: slot = moved(0, QUEUED, me) /* its number serves as the ticket */
    :: atomic { slot = moved(CALLED, QUEUED, me); called = true }
    :: atomic { slot = moved(CALLED, QUEUED, me); called = true; impatient = true }
    fi;
    atomic { entered = true; owed = true; users = (called -> users : users & ~BIT(me)) };
    wake_notify(JOB)
}

inline read_reply()
{
    do
    :: atomic { impatient -> drop_ticket(SLOT); break }
    :: atomic {
        written(slot) != read -> drop_ticket(SLOT);
        ensure(reply_is_right, ring == 4 * me + read && written(slot) == read + 1);
        if
        :: phase(slot) == REPLIED -> break
        :: else
        fi
    };
        atomic { ensure(reply_is_right, ring == 4 * me + read); read++ };
        wake_notify(SLOT)
    :: atomic {
        written(slot) == read && phase(slot) > TAKEN -> drop_ticket(SLOT);
        ensure(heir_is_told, phase(slot) == LOST && blame == handle(slot));
        break
    }
    :: atomic { written(slot) == read && phase(slot) <= TAKEN -> wake_arm(SLOT) };
        if
        :: written(slot) == read && phase(slot) <= TAKEN && !impatient -> !has_ticket(SLOT)
        :: else
        fi
    od
}

inline die()
{
    killed;
    orphaned = orphaned || (phase(slot) == TAKEN && handle(slot) == me);
    let_go; drop_ticket(JOB); drop_ticket(ROOM); drop_ticket(SLOT);
    freeing = freeing & ~BIT(me); word = 0
}

active [CLIENTS] proctype client()
{
    short word;
    bool called, impatient;

    {
        room_take();
        queue_send();
        if
        :: called -> read_reply(); atomic { called = false; impatient = false }; queue_cancel()
        :: else
        fi;
        linger
    } unless {
        atomic { die(); called = false; impatient = false }
    }
}

/* It leaves `word` 0 if nobody wants the part. */
inline job_reserve()
{
    do
    :: atomic { !is_awaited(slot) -> drop_ticket(SLOT); break }
    :: atomic { is_awaited(slot) -> word = slot };
        if
        :: atomic { written(word) == read -> drop_ticket(SLOT); break }
        :: atomic { written(word) != read && !armed -> wake_arm(SLOT); armed = true; word = 0 }
        :: atomic { written(word) != read && armed -> word = 0 }; wake_sleep(SLOT)
        fi
    od;
    atomic { ring = (word -> 4 * request + written(word) : ring); word = 0; armed = false }
}

active [WORKERS] proctype worker()
{
    short word;
    bool armed;

    {
        do
        :: atomic {
            entered && is_waiting(slot) -> slot = moved(slot, TAKEN, me);
            ensure(one_worker, !(users & WORKER_BITS));
            ensure(heir_is_told, !orphaned || blame);
            ensure(no_job_lost, used && chunk);
            users = users | BIT(me)
        };
            if
            :: queue_take_back(me, false)
            :: job_reserve(); queue_answer(TAKEN, 1);
                if
                :: queue_take_back(me, false)
                :: job_reserve(); queue_answer(REPLIED, 1)
                fi
            :: job_reserve(); queue_answer(REPLIED, 1)
            fi
        :: atomic { else -> wake_arm(JOB) };
end:        !has_ticket(JOB)
        od
    } unless {
        atomic { die(); armed = false }
    }
}

CRASHES
