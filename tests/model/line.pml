/*
 * The line of shm/line.c, under a lock's waits (client/kinds/lock.c).
 *
 * Three waiters, each a member with a tone of its own, want one of PERMITS permits, which a fourth
 * member gives up. The first may die, or be stopped for good, at any step, and so may the fourth. The
 * second releases its permit again. With CLAIMS it may claim, and so sleep outside the line, and with
 * QUITS the first two may give up when woken. When all is quiet, no permit may be free while somebody
 * sleeps.
 *
 * The line's count only rises and is only compared with earlier copies, so it is kept as the set of
 * members whose copy is current. A wake of two members is two calls, each of which finds anyone.
 *
 * Left out: deferring to a claim (lock.pml), members that share a tone, and what member.pml lists.
 *
 *   WAKE_ONE            a release wakes a single sleeper
 *   ALWAYS_DISARM       the waker disarms the line even if it was armed since
 *   NO_ARMING_AT_END    a waiter that has its permit does not arm the line
 *   NO_PASSING_ON       a waiter that ends does not wake the line for what is still free
 *   CLAIM_READ_FIRST    the waker reads the claim before it raises the count
 */
#include "member.pml"
#include "wake.pml"

#define WAITERS 3
#define GIVER (WAITERS + 1)

byte free_permits;
byte claim;
bool occupied;
bool line_armed;
byte current;   /* the copies of the line's count */
byte sleepers;  /* the kernel's queue, a bit for each member */
byte waiting;   /* ghost: who still wants a permit */
byte releasing; /* ghost: who has freed a permit, and has not finished its wake */

bool nobody_stranded = true;

inline wake_one()
{
    if
    :: atomic { sleepers & BIT(1) && covered != 1 -> sleepers = sleepers & ~BIT(1) }
    :: atomic { sleepers & BIT(2) && covered != 2 -> sleepers = sleepers & ~BIT(2) }
    :: atomic { sleepers & BIT(3) && covered != 3 -> sleepers = sleepers & ~BIT(3) }
    :: atomic { !(sleepers & ~BIT(covered)) -> sleepers = 0; emptied = true }
    fi
}

inline wake_line(after_release)
{
#ifdef CLAIM_READ_FIRST
    covered = claim;
    current = BIT(me);
#else
    current = BIT(me);
#if CLAIMS
    covered = claim;
#endif
#endif
    if
    :: CLAIMS && after_release -> wake_notify()
    :: else
    fi;
    wake_one();
#ifndef WAKE_ONE
    if
    :: !covered && !emptied -> wake_one()
    :: else
    fi;
#endif
    d_step {
        if
#ifdef ALWAYS_DISARM
        :: true -> line_armed = false
#else
        :: current & BIT(me) -> line_armed = false; occupied = occupied && !emptied
        :: else
#endif
        fi;
        current = current & ~BIT(me);
        covered = 0;
        emptied = false
    }
}

inline arm_line()
{
    if
    :: occupied -> current = 0; line_armed = true
    :: else
    fi
}

inline pass_wake_on()
{
#ifndef NO_ARMING_AT_END
    arm_line();
#endif
#ifndef NO_PASSING_ON
    if
    :: occupied && free_permits -> wake_line(false)
    :: else
    fi
#endif
    skip
}

inline release()
{
    d_step { free_permits++; releasing = releasing | BIT(me) };
    if
    :: line_armed -> wake_line(true)
    :: else -> wake_notify()
    fi;
    releasing = releasing & ~BIT(me)
}

inline kill_one()
{
    if
    :: atomic { victim = 1; kill(victim) }
    :: atomic { victim = GIVER; kill(victim) }
    fi
}

active proctype daemon()
{
    byte victim, covered;
    bool emptied;

    if
    :: skip
    :: kill_one(); releasing = releasing & ~BIT(victim); wake_notify(); pass_wake_on()
    :: kill_one() /* to the others, a stop is a death that nobody repairs */
    fi;

    /* A stopped member may hold up what it has yet to finish releasing. */
    timeout;
    ensure(nobody_stranded, !waiting || !free_permits || releasing)
}

active [WAITERS] proctype waiter()
{
    byte covered;
    bool emptied, holds;

    {
        waiting = waiting | BIT(me);
        do
        :: if
           :: claim == me -> wake_arm(); arm_line()
           :: else -> d_step { occupied = true; line_armed = true; current = BIT(me) }
           fi;
           if
           :: atomic { free_permits -> free_permits--; holds = true }; break
           :: atomic { CLAIMS && me == 2 && !free_permits && !claim -> claim = me }
           :: !free_permits ->
              if
              :: claim == me ->
end_outside:     !has_ticket
              :: else ->
                 sleepers = sleepers | (current & BIT(me));
end_in_line:     !(sleepers & BIT(me))
              fi;
              if
              :: QUITS && me < 3 -> break
              :: skip
              fi
           fi
        od;
        atomic { waiting = waiting & ~BIT(me); drop_ticket(); claim = (claim == me -> 0 : claim) };
        pass_wake_on();
        if
        :: atomic { holds && me == 2 -> holds = false }; release()
        :: atomic { else -> holds = false }
        fi;
        linger
    } unless {
        atomic {
            killed;
            d_step {
                waiting = waiting & ~BIT(me);
                sleepers = sleepers & ~BIT(me);
                current = current & ~BIT(me);
                drop_ticket();
                covered = 0; emptied = false; holds = false
            }
        }
    }
}

active proctype giver()
{
    byte covered, given;
    bool emptied;

    {
        do
        :: given < PERMITS -> release(); given++
        :: else -> break
        od;
        linger
    } unless {
        atomic { killed; current = current & ~BIT(me); covered = 0; given = 0; emptied = false }
    }
}
