/*
 * The name of a lock, and the lifetimes of its object and its space: daemon/life/lifetime.h.
 *
 * Three members each attach, open the name, take its permit and leave, and may skip the taking or
 * the opening. Nobody else keeps anything open. Any one may die at any step, and can take the
 * permit between its mark and its end. TRANSIENT is 0 or 1, for the object's lifetime. The daemon
 * does one thing at a time, so each request is one step, and so are the mark and the end.
 *
 * All who have the name open share one object, so lock.pml shows that the next holder is told.
 *
 * Left out: sleeping, observers, unlinking, a close after the mark, and what member.pml lists.
 *
 *   NAME_GOES_AT_MARK   a lifetime that is over always takes the name away
 *   ONLY_IF_LAST        the name is kept only if the dying member is what ends the lifetime
 *   ONLY_IF_HELD        it is kept only if the permit is held as the daemon looks
 *   SPACE_GOES_FIRST    an overdue object does not keep its space
 *   OPEN_LEAVES_OVERDUE an open does not make the object an ordinary one again
 *   NO_REVIEW_WHEN_GONE an overdue object outlasts the member that it waited for
 */
#include "member.pml"

#define MEMBERS 3
#define anyone(is) (is(1) || is(2) || is(3))

mtype = { UNBORN, LIVE, MARKED, GONE };
mtype state[1 + MEMBERS] = UNBORN;

/* An object is numbered as the member that created it, and 0 is none. */
byte handle[1 + MEMBERS]; /* of each member */
byte permit[1 + MEMBERS]; /* of each object */
byte named;
bool overdue;

byte user; /* ghost: who may be using what the name guards */

bool one_holder = true;
bool one_object = true;
bool nothing_stale = true;

#define is_live(m) (state[m] == LIVE)
#define has_name(m) (named && handle[m] == named)
#define has_open(m) (is_live(m) && has_name(m))
#define is_cut_off(m) (is_live(m) && handle[m] && !has_name(m))
#define is_dying_with_it(m) (state[m] == MARKED && has_name(m))
#define is_needed (anyone(is_dying_with_it) || (TRANSIENT -> anyone(has_open) : anyone(is_live)))

#if defined(NAME_GOES_AT_MARK)
#define may_have_owner(cause) false
#elif defined(ONLY_IF_LAST)
#define may_have_owner(cause) is_dying_with_it(cause)
#elif defined(ONLY_IF_HELD)
#define may_have_owner(cause) permit[named]
#else
#define may_have_owner(cause) anyone(has_name)
#endif

inline name_remove()
{
    named = 0;
    overdue = false
}

inline lifetime_review(cause)
{
    if
    :: overdue && !may_have_owner(cause) -> name_remove()
    :: else
    fi
}

/* After a close, a detach or a mark. */
inline tidy(cause)
{
    if
    :: named && !(TRANSIENT -> anyone(has_open) : anyone(is_live)) ->
        overdue = true;
        lifetime_review(cause)
    :: else
    fi;
#ifdef SPACE_GOES_FIRST
    if
    :: !anyone(is_live) -> name_remove()
    :: else
    fi;
#endif
    ensure(nothing_stale, !named || is_needed)
}

active proctype daemon()
{
    byte victim;

    atomic { select(victim : NOBODY .. MEMBERS) };
    if
    :: victim == NOBODY || state[victim] == GONE
    :: atomic { is_live(victim) -> state[victim] = MARKED; tidy(victim) };
        kill(victim);
        atomic {
            if
            :: permit[handle[victim]] == victim -> permit[handle[victim]] = 0
            :: else
            fi;
            handle[victim] = 0;
            state[victim] = GONE;
#ifdef OPEN_LEAVES_OVERDUE
            if
            :: overdue -> name_remove()
            :: else
            fi;
#elif !defined(NO_REVIEW_WHEN_GONE)
            lifetime_review(victim);
#endif
            ensure(one_object, !anyone(is_cut_off));
            ensure(nothing_stale, !named || (!overdue && is_needed))
        }
    fi;

    timeout; /* everyone has finished */
    ensure(nothing_stale, !named)
}

inline open()
{
    named = (named -> named : me);
    handle[me] = named;
#ifndef OPEN_LEAVES_OVERDUE
    overdue = false
#endif
}

/* The daemon serves no member that is marked. Taking and releasing do not involve it. */
active [MEMBERS] proctype member()
{
    {
        state[me] = LIVE;
        if
        :: atomic { is_live(me) -> open() };
            if
            :: skip; /* it is bound to wait now, so a permit that is lost is a hang */
                atomic {
                    !permit[handle[me]] -> permit[handle[me]] = me;
                    ensure(one_holder, user == NOBODY);
                    user = me
                };
                atomic { user = NOBODY; permit[handle[me]] = 0 }
            :: skip
            fi;
            atomic { is_live(me) -> handle[me] = 0; tidy(me) }
        :: skip
        fi;
        atomic { is_live(me) -> state[me] = GONE; tidy(me) };
        linger
    } unless {
        atomic { killed; user = (user == me -> NOBODY : user) }
    }
}
