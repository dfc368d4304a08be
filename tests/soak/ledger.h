/*
 * What really happened, in shared memory that shmsync knows nothing of.
 *
 * Its writers are killed at any instruction too. So an entry is either one atomic step, or a pair
 * that is written before and after a call, and between which the truth lies.
 */
#pragma once

#include "tests/support/rig.h"

#define SPACES 2
#define RANKS 3 /* the most workers that one load has in a space */
#define PERMITS 2
#define PRIZES 4
#define GENERATIONS_KEPT 1024

/* One process. Its number, from 1, is its label: a pid comes round again within a long run. */
struct life {
    _Atomic pid_t pid;
    _Atomic bool doomed;       /* set before it is killed */
    _Atomic uint32_t fuse_ns;  /* if set, it is to have a timer kill it this much later */
    _Atomic bool lingers;      /* it is to report a crash, run on, and then kill itself */
    _Atomic uint32_t answered; /* the last roll call since which it has done a whole step */

    /* Of the semaphore that it signals. */
    _Atomic uint32_t signals_begun;
    _Atomic uint32_t signals_sent;
    _Atomic uint32_t signals_received;
};

/* The objects of one space. Where an entry names a process, it holds the number of its life. */
struct page {
    _Atomic uint32_t holders[PERMITS];
    _Atomic uint32_t initialiser;
    _Atomic uint64_t values[GENERATIONS_KEPT]; /* generation << 32 | the seed of its value */
    _Atomic uint64_t cleaned;                  /* the last generation that a reset handed out */
    _Atomic uint64_t rounds[RANKS];            /* that each rank is arriving for */
    _Atomic uint32_t additions[RANKS];
    _Atomic uint32_t winners[PRIZES]; /* of the objects that nobody keeps */
};

struct ledger {
    _Atomic uint32_t roll_call;
    _Atomic uint64_t steps;
    _Atomic uint64_t faults; /* that have been checked */
    struct page pages[SPACES];
    size_t life_count;
    struct life lives[];
};

extern struct ledger *ledger;

void ledger_create(size_t lives);

struct life *life_at(uint64_t number);

/* The number of the life that has this label, which must also have this pid. */
uint32_t life_find(const char *label, pid_t pid);

/* The thread's last fault must be the death of a process that was killed. Returns which. */
uint32_t ledger_check_death(void);

/*
 * Enters `life` as the owner of what `owner` stands for, after a call that returned `result`. An
 * earlier owner must have left, or else have been doomed, and then is returned.
 */
uint32_t ledger_enter(_Atomic uint32_t *owner, uint32_t life, int result);

/* The same, and `result` must report such an owner's death. */
void ledger_take(_Atomic uint32_t *owner, uint32_t life, int result);
void ledger_give_back(_Atomic uint32_t *owner, uint32_t life);

/* Contents that differ in every part from those of another seed. */
void pattern_fill(void *data, size_t size, uint64_t seed);
void pattern_check(const void *data, size_t size, uint64_t seed);
