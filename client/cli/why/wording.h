/*
 * How `why` words each cause of a wait.
 *
 * The phrases have blanks, in braces:
 *
 *   {object}    "lock gpu"              {absent}   how many have yet to open it
 *   {waiters}   "a and b"               {s}        "s", unless that is 1
 *   {have}      "has" or "have"         {ranks}    "2, 5-7", which nobody has opened
 *   {wanted}    the waits' targets      {cause}    as the daemon gave it
 *   {is}        "is" or "are"           {held}     how long the job has been taken
 *   {behind}    "3 messages"            {last}     "; the last was a (pid 7)", if there was one
 *
 * Any other is the object's field of that name.
 */
#pragma once

#include "client/cli/why/graph.h"

/* Only `cause` is required. */
struct wording {
    const char *cause;

    /* In "a has waited 2 s at lock b for c or d": */
    const char *aside;   /* follows the object */
    const char *lead;    /* comes before the blockers, in place of " for " */
    const char *about;   /* follows the blockers, in place of what they hold */
    const char *several; /* follows the blockers, unless there is one and it holds something */
    const char *absent;  /* those who have yet to open the object */
    const char *nobody;  /* ends the sentence if there is nobody to name */

    /* The stall as a root, when some are absent and when none is. */
    const char *root_absent;
    const char *root;

    const char *label; /* a further line in a drawing */

    bool newcomer_would_do; /* a member that opens the object now could end the wait */
    bool waiters_are_done;  /* a blocker that waits here itself has done its part */
    bool any_kind;          /* it holds for a kind that this command does not know */
};

/* A cause that this command does not know gets a wording that merely states it. */
struct wording wording_of(const struct stall *stall);
