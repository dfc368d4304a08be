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
#define RUNS_KEPT 1024
#define ORDERS_KEPT 64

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

/* One writer's messages on one successor of the channel. */
struct run {
    _Atomic uint32_t sent;
    _Atomic uint32_t closer;
};

enum ending {
    ENDING_REPLY,
    ENDING_FINISH,
    ENDING_FAILURE,
    ENDING_COUNT,
};

/* One job. See order.h. */
struct order {
    uint32_t number; /* among those of its sender's rank, from 1 */
    uint32_t sender;
    uint32_t unseen_before; /* the page's `unseen_deaths` */
    uint32_t parts;
    size_t size;
    size_t reply_size;
    enum ending ending;
    bool is_put;

    _Atomic bool may_cancel;
    _Atomic bool answered; /* a part has gone to its caller */
    _Atomic bool done;     /* a worker is about to end it */
    _Atomic uint32_t holder;
    _Atomic uint32_t deaths; /* before the holder's attempt */

    /* Each is set to `number`, after that call has returned. */
    _Atomic uint32_t accepted; /* the put */
    _Atomic uint32_t closed;   /* the caller's close */
    _Atomic uint32_t over;     /* the reply, the finish or the failure */
};

struct sender {
    _Atomic uint32_t begun;
    _Atomic uint32_t audited;
    struct order orders[ORDERS_KEPT];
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

    _Atomic uint32_t last_run;
    struct run runs[RUNS_KEPT];

    struct sender senders[RANKS];
    _Atomic uint32_t unseen[RANKS]; /* a worker that may have jobs whose orders do not say so */
    _Atomic uint32_t unseen_deaths; /* of such workers, as their successors count them */
};

struct ledger {
    _Atomic uint32_t roll_call;
    _Atomic uint64_t steps;
    _Atomic uint64_t faults; /* that have been checked */
    _Atomic uint64_t messages;
    _Atomic uint64_t jobs;
    _Atomic uint64_t retries;
    _Atomic uint64_t losses; /* of jobs, by right */
    struct page pages[SPACES];
    size_t life_count;
    struct life lives[];
};

extern struct ledger *ledger;

void ledger_create(size_t lives);

struct life *life_at(uint64_t number);

/* The number of the life that has this label, which must also have this pid. */
uint32_t life_find(const char *label, pid_t pid);

/* The life that the thread's last fault names. */
uint32_t ledger_culprit(void);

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
