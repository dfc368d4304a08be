/* No rank passes a round before all have arrived, and the survivors of a death meet again. */
#include "tests/soak/worker.h"

static shmsync_barrier *barrier;
static uint64_t completed;

/* A peer was out of step. Only starting again on a successor excuses that. */
static bool must_be_broken;

static void start(struct worker *worker)
{
    OK(shmsync_barrier_open(worker->space, "barrier", RANKS, worker->rank, SHMSYNC_RENEW,
                            &barrier));
}

static int arrive(struct worker *worker)
{
    worker->page->rounds[worker->rank] = completed + 1;
    if (one_in(worker, 4))
        return worker_await(worker, shmsync_barrier_wait_async(barrier, worker->poller, 0)).result;
    return shmsync_barrier_wait(barrier, SHMSYNC_FOREVER);
}

static void step(struct worker *worker)
{
    int result;

    while ((result = arrive(worker)) == SHMSYNC_EPEERDIED) {
        ledger_check_death();
        OK(shmsync_barrier_renew(barrier));
        completed = 0;
        must_be_broken = false;
    }
    OK(result);
    CHECK(!must_be_broken);

    completed++;
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        uint64_t round = worker->page->rounds[rank];
        must_be_broken |= round != completed && round != completed + 1;
    }
}

const struct load barrier_load = {.name = "barrier", .ranks = RANKS, .start = start, .step = step};
