/*
 * One owner of a name, although nobody keeps its object or its space: two workers visit a space of
 * their own, and are mostly away. A victim may run on for a while after it has been marked dead.
 */
#include <stdio.h>

#include "tests/soak/worker.h"

#define LONGEST_ABSENCE_NS (4 * MILLISECOND)

static const struct prize {
    const char *name;
    bool is_lock;
    uint32_t flags;
} prizes[PRIZES] = {
    {"lock", true, 0},
    {"transient lock", true, SHMSYNC_TRANSIENT},
    {"once", false, 0},
    {"transient once", false, SHMSYNC_TRANSIENT},
};

struct visit {
    struct worker *worker;
    _Atomic uint32_t *owner; /* in the ledger */
    shmsync_space *space;
    shmsync_lock *lock; /* one of these two is NULL */
    shmsync_once *once;
};

static struct visit arrive(struct worker *worker)
{
    uint32_t index = worker_draw(worker, PRIZES);
    const struct prize *prize = &prizes[index];
    struct visit visit = {.worker = worker, .owner = &worker->page->winners[index]};
    char name[32];

    snprintf(name, sizeof(name), "deserted%u", worker->space_index);
    visit.space = worker_attach(worker, name, 0);
    if (prize->is_lock)
        OK(shmsync_lock_open(visit.space, prize->name, 1, prize->flags, &visit.lock));
    else
        OK(shmsync_once_open(visit.space, prize->name, prize->flags, &visit.once));
    return visit;
}

/* Returns false if the time ran out. A once is never published, so that it can be won again. */
static bool take(const struct visit *visit, int64_t timeout)
{
    int result = visit->lock ? shmsync_lock_acquire(visit->lock, timeout, NULL)
                             : shmsync_once_begin(visit->once, timeout);

    if (result == SHMSYNC_ETIMEDOUT)
        return false;
    if (result != SHMSYNC_OWNER_DIED)
        CHECK_EQ(result, visit->lock ? 0 : SHMSYNC_CHOSEN);
    /* A fresh object, after a dead owner has gone, comes with no news. */
    ledger_enter(visit->owner, visit->worker->life, result);
    return true;
}

/* Nobody else can tell whether a doomed process still runs, so it looks for intruders itself. */
_Noreturn static void linger(const struct visit *visit)
{
    struct worker *worker = visit->worker;
    bool owns = one_in(worker, 2) && take(visit, SHMSYNC_FOREVER);

    shmsync_report_crash(visit->space, SIGKILL);
    if (!owns) {
        worker_dawdle(worker);
        owns = take(visit, 0);
    }
    worker_rest(worker, LONGEST_LINGER_NS);
    if (owns && *visit->owner != worker->life)
        rig_failf(__FILE__, __LINE__, "%u was marked but still runs, and another took what it owns",
                  worker->life);
    raise(SIGKILL);
    abort();
}

static void step(struct worker *worker)
{
    worker_rest(worker, LONGEST_ABSENCE_NS);
    struct visit visit = arrive(worker);
    if (life_at(worker->life)->lingers)
        linger(&visit);

    CHECK(take(&visit, SHMSYNC_FOREVER));
    worker_dawdle(worker);
    ledger_give_back(visit.owner, worker->life);

    /* Otherwise the detach gives it up. */
    if (one_in(worker, 2))
        OK(visit.lock ? shmsync_lock_release(visit.lock, 0) : shmsync_once_fail(visit.once));
    shmsync_detach(visit.space);
    shmsync_lock_close(visit.lock);
    shmsync_once_close(visit.once);
}

const struct load alone_load = {.name = "alone", .ranks = 2, .can_linger = true, .step = step};
