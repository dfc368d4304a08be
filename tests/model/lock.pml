/*
 * The lock of shm/lock.h and client/kinds/lock.c, with its claims and their grace, and its repair.
 *
 * Three members each take and release one of PERMITS permits, which is 1 or 2.
 * A lower number is an older waiter. The oldest may time out, and any one member may die at any
 * step. The clock moves only when a deferring waiter's sleep runs out, so a bound on it shows that
 * nobody defers for ever. It takes two waiters to defer, so that happens only with one permit.
 *
 * Left out: a close or a detach, more than one doubling of the grace, and what member.pml lists.
 *
 *   FREE_AT_MARK        the daemon frees permits while their holder's threads may run
 *   FREE_WITHOUT_BLAME  it frees them as a close does
 *   FREE_ONLY_THE_FIRST it looks at one permit
 *   GRACE_STARTS_AGAIN  a grace that has run out is renewed
 *   DEFER_UNTIL_WOKEN   a waiter that defers sleeps without a deadline
 */
#include "member.pml"
#include "wake.pml"

#define MEMBERS 3
#define IMPATIENT 1
#define TIME_LIMIT 12

#define DIED 8 /* in a permit, beside the member */
#define is_free(word) ((word) == 0 || (word) & DIED)

#define claim_of(member) (2 * (member))
#define DOUBLED 1
#define UNNOTED claim_of(MEMBERS + 1)
#define is_older(claim, than) ((claim) && (claim) / 2 < (than) / 2)
#define GRACE_MISSED 128

byte permits[PERMITS];
byte standing; /* the cell's `state` */
byte extra;
byte clock;

byte user[PERMITS]; /* ghost: who may be using what each permit guards, or DIED with it */

bool one_holder = true;
bool no_permit_lost = true;
bool heir_is_told = true;
bool deferring_ends = true;

inline lock_release_all(member)
{
#ifdef FREE_ONLY_THE_FIRST
    for (permit : 0 .. 0) {
#else
    for (permit : 0 .. PERMITS - 1) {
#endif
        if
#ifdef FREE_WITHOUT_BLAME
        :: atomic { permits[permit] == member -> permits[permit] = 0 }
#else
        :: atomic { permits[permit] == member -> permits[permit] = member | DIED }
#endif
        :: else
        fi
    }
}

active proctype daemon()
{
    byte victim, permit;

    atomic { select(victim : NOBODY .. MEMBERS) };
    if
    :: victim == NOBODY
    :: else ->
#ifdef FREE_AT_MARK
        lock_release_all(victim);
#endif
        wake_notify();
        kill(victim);
        lock_release_all(victim);
        wake_notify()
    fi;

    timeout; /* everyone has finished */
    ensure(no_permit_lost, is_free(permits[0]) && is_free(permits[PERMITS - 1]))
}

/* The successful half of lock_pass(). */
inline take()
{
    permits[permit] = me;
    ensure(one_holder, is_free(user[permit]));
    ensure(heir_is_told, word == user[permit]);
    user[permit] = me;
    word = 0; impatient = false; noted = false; may_sleep = false;
    drop_ticket()
}

inline claim_erase(claim)
{
    if
    :: atomic { claim && standing == claim -> standing = 0; claim = 0 }; wake_notify()
    :: atomic { !claim || standing != claim -> claim = 0 }
    fi
}

inline claim_if_overdue()
{
    if
    :: !own /* it has not lost patience yet */
    :: atomic { noted && is_older(standing, claim_of(me)) -> own = own | claim_of(me) }
    :: noted && !is_older(standing, claim_of(me)) ->
        atomic {
            own = own | claim_of(me);
            own = own | (extra == (GRACE_MISSED | own) -> DOUBLED : 0);
            extra = 0
        };
        standing = (is_older(standing, own) -> standing : own)
    fi
}

inline defer_until(time)
{
    retry_at = time;
    permit = 0; word = 0; rival = 0; now = 0; end = 0;
    goto pending
}

#define fresh (now + BIT(rival & DOUBLED))

/* lock_grace_end(), and what must_defer() does with its answer. */
inline defer_to_rival()
{
    now = clock;
    if
    :: atomic { !extra || extra > fresh -> end = extra };
        atomic { extra = (extra == end -> fresh : extra); defer_until(fresh) }
    :: atomic {
        extra && extra <= fresh -> end = extra;
        if
#ifdef GRACE_STARTS_AGAIN
        :: end <= now -> extra = fresh; defer_until(fresh)
#else
        :: end <= now
#endif
        :: else -> defer_until(end)
        fi
    };
        atomic { extra = (extra == end -> GRACE_MISSED | rival : extra); now = 0; end = 0 };
        claim_erase(rival)
    fi
}

inline lock_find_free()
{
    do
    :: atomic { is_free(permits[permit]) -> word = permits[permit]; break }
    :: atomic { !is_free(permits[permit]) && permit + 1 < PERMITS -> permit++ }
    :: atomic { !is_free(permits[permit]) && permit + 1 == PERMITS -> permit = 0; goto all_held }
    od
}

inline stop_sleeping()
{
    drop_ticket();
    may_sleep = false; retry_at = 0
}

/* Between two steps, the loop of client/core/wait.c arms and sleeps by turns. */
inline arm_or_sleep()
{
    if
    :: atomic { !may_sleep -> wake_arm(); noted = true; may_sleep = true; retry_at = 0 }
    :: atomic { may_sleep && !has_ticket -> stop_sleeping() }
#ifndef DEFER_UNTIL_WOKEN
    :: atomic {
        may_sleep && retry_at -> clock = (retry_at > clock -> retry_at : clock);
        ensure(deferring_ends, clock <= TIME_LIMIT);
        stop_sleeping()
    }
#endif
    fi
}

active [MEMBERS] proctype member()
{
    byte permit, word, own, rival, now, end, retry_at;
    bool impatient, noted, may_sleep;

    {
        /* Chosen at the start, so that a timeout does not rescue every wait from a hang. */
        if
        :: impatient = (me == IMPATIENT)
        :: skip
        fi;

        if
        :: !standing ->
            if
            :: atomic { permits[0] == 0 -> take(); goto held }
            :: else
            fi
        :: else
        fi;

step:
        lock_find_free();
        if
        :: atomic { is_older(standing, (noted -> claim_of(me) : UNNOTED)) -> rival = standing };
            defer_to_rival()
        :: else
        fi;
        if
        :: atomic { permits[permit] == word -> take(); goto held }
        :: atomic { permits[permit] != word -> permit = 0; word = 0; goto step }
        fi;

all_held:
        claim_if_overdue();
pending:
        if
        :: arm_or_sleep(); goto step
        :: atomic { impatient -> stop_sleeping(); impatient = false; noted = false };
            claim_erase(own);
            goto done
        fi;

held:
        claim_erase(own);
        atomic { user[permit] = 0; permits[permit] = 0; permit = 0 };
        wake_notify();
done:
        linger
    } unless {
        atomic {
            killed;
            user[permit] = (user[permit] == me -> me | DIED : user[permit]);
            stop_sleeping();
            permit = 0; word = 0; own = 0; rival = 0; now = 0; end = 0;
            impatient = false; noted = false
        }
    }
}
