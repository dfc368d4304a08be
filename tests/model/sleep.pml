/*
 * The sleep word of shm/wake.c, under the wait loop of client/core/wait.c.
 *
 * Two waiters follow a count that two signalers raise up to three times in all. A waiter or a
 * signaler may die, or be stopped for good, at any step. The semaphore is unwatched, so no fault
 * ends a wait that has missed its wake: when all is quiet, the waiters must have seen every signal.
 *
 * Left out: timeouts, which leave the word as a waiter's death does, and what member.pml lists.
 *
 *   NO_SECOND_LOOK      a waiter does not check again after it arms
 *   CLEAR_THE_BIT       the waker clears the bit, and does not add 1
 *   WAKE_SEPARATELY     the waker changes the word, and then wakes
 *   NO_WAKE_WHEN_GONE   the daemon notifies at the mark alone
 */
#include "member.pml"

#define WAITERS 2
#define MEMBERS 4
#define SIGNALS 3

byte count;
byte sleep_word;
byte sleepers; /* the kernel's queue, a bit for each member */

byte cursor[WAITERS + 1];
byte returned; /* ghost: the highest count whose signal call has returned */

bool no_lost_wake = true;

inline wake_notify()
{
    if
    :: sleep_word & 1 ->
#if defined(CLEAR_THE_BIT)
        atomic { sleep_word = sleep_word & ~1; sleepers = 0 }
#elif defined(WAKE_SEPARATELY)
        sleep_word++;
        sleepers = 0
#else
        atomic { sleep_word++; sleepers = 0 }
#endif
    :: else
    fi
}

/* A stopped signaler may hold up its own signal, but not another's. */
#define is_up_to_date(waiter) (waiter == victim || cursor[waiter] >= (stopped -> returned : count))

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
    byte victim;
    bool stopped;

    if
    :: skip
    :: true ->
        wake_notify();
        kill_one();
#ifndef NO_WAKE_WHEN_GONE
        wake_notify()
#endif
    :: kill_one(); stopped = true /* to the others, a stop is a death that nobody repairs */
    fi;

    timeout;
    ensure(no_lost_wake, is_up_to_date(1) && is_up_to_date(2))
}

active [WAITERS] proctype waiter()
{
    byte ticket;

    {
        do
        :: atomic { count > cursor[me] -> cursor[me]++ }
        :: count <= cursor[me] ->
            atomic { sleep_word = sleep_word | 1; ticket = sleep_word };
            if
#ifndef NO_SECOND_LOOK
            :: atomic { count > cursor[me] -> cursor[me]++; ticket = 0 }
#endif
            :: else ->
                atomic {
                    sleepers = sleepers | (sleep_word == ticket -> BIT(me) : 0);
                    ticket = 0
                };
end_asleep:     !(sleepers & BIT(me))
            fi
        od
    } unless {
        atomic { killed; sleepers = sleepers & ~BIT(me); ticket = 0; cursor[me] = 0 }
    }
}

active [MEMBERS - WAITERS] proctype signaler()
{
    byte raised;

    {
        do
        :: atomic { count < SIGNALS -> count++; raised = count };
            wake_notify();
            atomic { returned = (raised > returned -> raised : returned); raised = 0 }
        :: count > 0 -> break /* a later signal must not make up for a lost wake */
        od;
        linger
    } unless {
        atomic { killed; raised = 0 }
    }
}
