/* No permit has two holders, none is lost, and whoever follows a dead holder is told. */
#include "tests/soak/worker.h"

static shmsync_lock *lock;

static void start(struct worker *worker)
{
    OK(shmsync_lock_open(worker->space, "lock", PERMITS, 0, &lock));
}

static uint32_t take(struct worker *worker)
{
    shmsync_event event;

    if (one_in(worker, 4))
        event = worker_await(worker, shmsync_lock_acquire_async(lock, worker->poller, 0));
    else
        event.result = shmsync_lock_acquire(lock, SHMSYNC_FOREVER, &event.permit);
    if (event.result != SHMSYNC_OWNER_DIED)
        OK(event.result);
    CHECK(event.permit < PERMITS);
    ledger_take(&worker->page->holders[event.permit], worker->life, event.result);
    return event.permit;
}

/* The loss of one permit would only slow the others, so rank 0 needs them all, and would hang. */
static void step(struct worker *worker)
{
    uint32_t wanted = worker->rank == 0 ? PERMITS : 1;
    bool by_closing = one_in(worker, 32);
    uint32_t permits[PERMITS];

    for (uint32_t i = 0; i < wanted; i++)
        permits[i] = take(worker);
    worker_dawdle(worker);
    for (uint32_t i = 0; i < wanted; i++) {
        ledger_give_back(&worker->page->holders[permits[i]], worker->life);
        if (!by_closing)
            OK(shmsync_lock_release(lock, permits[i]));
    }
    if (by_closing) {
        shmsync_lock_close(lock);
        start(worker);
    }
}

const struct load lock_load = {.name = "lock", .ranks = RANKS, .start = start, .step = step};
