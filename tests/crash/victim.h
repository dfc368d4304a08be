/*
 * Killing a member at every point of an operation, and stopping it there.
 *
 * Each trial has a fresh space with two members: the victim, which is a child that runs the real
 * library, and the survivor, which is this process. The victim is led to the trial's point, and the
 * plot then tells what must follow.
 *
 * A stopped victim may hold up only those who wait for what it owns or has yet to signal. A change
 * and its wake are two steps, and the signal is not complete until both are done. So between them,
 * those who were asleep already may sleep on. But they depend on nothing else that the victim has
 * in hand: whoever comes later sees the change at once, and anyone else's wake reaches them.
 */
#pragma once

#include "tests/crash/sleeper.h"
#include "tests/crash/sweep.h"

enum points {
    /* Those of the library. A call into the C library is one step: it changes only private memory
     * or makes one system call, and the clock's retry loop would never end if it were stepped.
     * So is the formatting of a message, which takes thousands and writes only private memory. */
    EVERY_INSTRUCTION,
    EVERY_SYSTEM_CALL,      /* its entry and its exit */
    EVERY_LIFE_THREAD_CALL, /* the same, on the thread that the library keeps for the member */
};

/* The hooks in the order in which they run. All but the two endings may be NULL. */
struct plot {
    void (*prepare)(void); /* the survivor, before there is a victim */
    void (*enter)(void);   /* the victim opens and takes what it needs */
    void (*gather)(void);  /* the survivor starts its sleepers */
    void (*unblock)(void); /* the survivor, whenever the victim is about to sleep */

    /* The victim is at its point. These return whether its operation had taken effect. */
    bool (*killed)(void);  /* calls victim_kill() */
    bool (*stopped)(void); /* calls victim_resume() */

    void (*leave)(void); /* a victim that was resumed, before it detaches */
    bool attaches;       /* the victim starts as no member */

    /* Unless this is 0, an instruction is a point only so many times. That shortens a pass over a
     * heap's 1,024 words, and still stops before each of the few stores that it makes. */
    size_t visits_most;
};

struct scenario {
    const char *name;
    const struct plot *plot;
    void (*operate)(void); /* the victim's. If it is stepped, it must not call the C library. */
    size_t least;          /* as in struct sweep */
    unsigned variant;      /* for the plot */
    bool one_outcome;
};

extern const struct scenario *scenario;

/* The member of whichever process reads it. Its waits sleep without spinning. */
extern shmsync_space *self;

/* Attaches the survivor once more, as another member that stays to the end of the trial. */
shmsync_space *survivor_attach(void);

#define SWEEP(scenarios, points) victim_sweep(scenarios, COUNT_OF(scenarios), points)
void victim_sweep(const struct scenario *scenarios, size_t count, enum points wanted);

/* Returns when the victim has been reaped. The daemon may have yet to hear of it. */
void victim_kill(void);

/* Returns when the daemon has done all that follows from the kill. */
void victim_await_gone(void);

/* Returns when the victim has completed its operation. It stays a member. */
void victim_resume(void);

/* Whether `status` names the victim in its first such field: "owner" or "holders". */
bool victim_is_listed(const char *field);

/* A sleeper's result is `expected`, and if that comes with a fault, it is the victim's. */
#define CHECK_WOKEN(sleeper, expected) check_woken(__FILE__, __LINE__, sleeper, expected)
void check_woken(const char *file, int line, struct sleeper *sleeper, int expected);

/* The same, for a call on this thread. */
#define CHECK_TOLD(call, expected) check_told(__FILE__, __LINE__, call, expected)
void check_told(const char *file, int line, int result, int expected);
