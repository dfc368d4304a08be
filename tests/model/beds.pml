/*
 * Several sleep words, for the models of messages, and a daemon that may crash.
 *
 * As in wake.pml, to sleep is to wait for a stale ticket. A wake is one step here, since the look
 * that precedes it only saves a system call. Every look at an object follows an arming, since one
 * that does not is the same as one that is woken for nothing.
 */

byte tickets[BEDS]; /* a bit for each member */

#define has_ticket(bed) (tickets[bed] & BIT(me))
#define wake_arm(bed) tickets[bed] = tickets[bed] | BIT(me)
#define drop_ticket(bed) tickets[bed] = tickets[bed] & ~BIT(me)
#define wake_notify(bed) tickets[bed] = 0
#define wake_sleep(bed) atomic { !has_ticket(bed) -> wake_arm(bed) }

/* A repair is `{ ... } unless { killed ... }` too, and starts again. This is the last process. */
#define CRASHES active proctype crashes() { end: do :: kill(0) od }
