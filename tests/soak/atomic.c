/* Two ranks count in the two halves of one word, so each knows exactly what its half must hold. */
#include "tests/soak/worker.h"

static shmsync_atomic *atomic;

static uint32_t half_of(const struct worker *worker, uint64_t word)
{
    return (uint32_t)(word >> (32 * worker->rank));
}

static void start(struct worker *worker)
{
    _Atomic uint32_t *additions = &worker->page->additions[worker->rank];

    OK(shmsync_atomic_open(worker->space, "atomic", 0, &atomic));
    /* The last life may have been killed between an addition and its entry. */
    if (half_of(worker, load(atomic)) == *additions + 1)
        ++*additions;
}

static void step(struct worker *worker)
{
    uint64_t previous;

    OK(shmsync_atomic_add(atomic, UINT64_C(1) << (32 * worker->rank), &previous));
    CHECK_EQ(half_of(worker, previous), worker->page->additions[worker->rank]++);
}

const struct load addition_load = {.name = "atomic", .ranks = 2, .start = start, .step = step};
