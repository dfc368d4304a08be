/*
 * The barrier of shm/barrier.h and client/kinds/barrier.c, and its repair in daemon/model/handle.c.
 *
 * Three ranks meet twice. The first may time out and call again, and the last may close between
 * any two calls. Any one rank may die at any step, in that close too.
 *
 * Left out: the words that name the missing ranks, renewal, threads that share a rank, and what
 * member.pml lists.
 *
 *   ARRIVE_AGAIN         a call after a timeout arrives once more
 *   FAULT_BESIDE_COUNT   a rank looks for the fault, and then adds
 *   FAULT_BEFORE_COUNT   a waiter reports the fault although its round is complete
 *   NO_WAKE_AT_CLOSE     a close freezes the count and tells nobody
 */
#include "member.pml"
#include "wake.pml"

#define MEMBERS 3
#define ROUNDS 2
#define IMPATIENT 1
#define CLOSER MEMBERS

byte count;
bool frozen; /* in the same word as the count */
byte blame;
bool closure_begun;

#define DIED 8 /* in a blame, beside the member */

byte victim;
byte arrived[MEMBERS + 1]; /* ghost: the last round that each rank has called for */
byte passed;               /* ghost: a bit for each round that some rank has passed */
byte failed;               /* ghost: and for each that some rank has failed */

bool nobody_passes_early = true;
bool ranks_agree = true;
bool blame_is_true = true;

active proctype daemon()
{
    byte verdict;

    select(victim : NOBODY .. MEMBERS);
    if
    :: victim == NOBODY
    :: else ->
        verdict = (victim == CLOSER && closure_begun -> victim : victim | DIED);
        atomic { blame = verdict; verdict = 0 };
        frozen = true;
        wake_notify();
        kill(victim);
        wake_notify()
    fi
}

inline barrier_arrive()
{
    if
#ifdef FAULT_BESIDE_COUNT
    :: !frozen -> atomic { count++; last = count == round * MEMBERS; arrived[me] = round }
#else
    :: atomic { !frozen -> count++; last = count == round * MEMBERS; arrived[me] = round }
#endif
    :: atomic { frozen -> arrived[me] = round }
    fi;
    if
    :: last -> wake_notify(); last = false
    :: else
    fi
}

#ifdef FAULT_BEFORE_COUNT
#define is_complete (count >= round * MEMBERS && !frozen)
#else
#define is_complete (count >= round * MEMBERS)
#endif
#define all_have_arrived (arrived[1] >= round && arrived[2] >= round && arrived[3] >= round)

inline counter_step()
{
    atomic {
        if
        :: is_complete ->
            ensure(nobody_passes_early, all_have_arrived);
            passed = passed | BIT(round);
            ensure(ranks_agree, !(passed & failed));
            drop_ticket();
            round++;
            goto between_calls
        :: !is_complete && frozen ->
            failed = failed | BIT(round);
            ensure(ranks_agree, !(passed & failed));
            drop_ticket();
            goto broken
        :: else
        fi
    }
}

inline barrier_close()
{
    closure_begun = true;
    blame = (blame -> blame : me);
    frozen = true;
#ifndef NO_WAKE_AT_CLOSE
    wake_notify()
#endif
}

active [MEMBERS] proctype rank()
{
    byte round;
    bool last, timed_out;

    {
        round = 1;
between_calls:
        if
        :: round > ROUNDS -> goto done
        :: me == CLOSER -> barrier_close(); goto done
#ifdef ARRIVE_AGAIN
        :: round <= ROUNDS -> barrier_arrive()
#else
        :: round <= ROUNDS && arrived[me] < round -> barrier_arrive()
        :: round <= ROUNDS && arrived[me] == round
#endif
        fi;

        do
        :: counter_step();
            wake_arm();
            counter_step();
            if
            :: atomic {
                me == IMPATIENT && !timed_out -> timed_out = true; drop_ticket();
                goto between_calls
            }
            :: true -> !has_ticket /* it has no timeout, so a lost wake is a hang */
            fi
        od;

broken:
        ensure(blame_is_true, blame == (victim | DIED) || (blame == CLOSER && closure_begun));
done:
        atomic { round = 0; timed_out = false };
        linger
    } unless {
        atomic { killed; drop_ticket(); round = 0; last = false; timed_out = false }
    }
}
