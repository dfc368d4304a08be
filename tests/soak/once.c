/* One initialiser at a time, one whole value for each generation, and one clean-up for each. */
#include "tests/soak/worker.h"

struct reading {
    struct worker *worker;
    uint64_t generation;
};

static shmsync_once *once;

static void start(struct worker *worker)
{
    OK(shmsync_once_open(worker->space, "once", 0, &once));
}

static size_t size_for(uint32_t seed)
{
    return 1 + seed % SHMSYNC_VALUE_MAX;
}

static void initialise(struct worker *worker, int result)
{
    struct page *page = worker->page;
    uint32_t seed = random_next(&worker->random);
    uint8_t value[SHMSYNC_VALUE_MAX];
    uint64_t attempt;

    ledger_take(&page->initialiser, worker->life, result);
    OK(shmsync_once_attempt(once, &attempt));
    uint64_t older =
        atomic_exchange(&page->values[attempt % GENERATIONS_KEPT], attempt << 32 | seed);
    CHECK(older >> 32 < attempt);
    pattern_fill(value, size_for(seed), seed);
    worker_dawdle(worker);
    ledger_give_back(&page->initialiser, worker->life);

    if (one_in(worker, 8))
        OK(shmsync_once_fail(once));
    else if (one_in(worker, 2))
        OK(shmsync_once_publish_bound(once, value, size_for(seed)));
    else
        OK(shmsync_once_publish(once, value, size_for(seed)));
}

static void value_check(const void *value, size_t size, const struct reading *reading)
{
    uint64_t entry = reading->worker->page->values[reading->generation % GENERATIONS_KEPT];

    if (entry >> 32 > reading->generation)
        return; /* this reader was so slow that the ledger has moved on */
    CHECK_EQ(entry >> 32, reading->generation);
    CHECK_EQ(size, size_for((uint32_t)entry));
    pattern_check(value, size, (uint32_t)entry);
}

static void clean_up(const void *value, size_t size, void *argument)
{
    const struct reading *reading = argument;
    struct page *page = reading->worker->page;

    CHECK(atomic_exchange(&page->cleaned, reading->generation) < reading->generation);
    value_check(value, size, reading);
    worker_dawdle(reading->worker);
    CHECK_EQ(page->initialiser, 0);
}

static void step(struct worker *worker)
{
    struct reading reading = {.worker = worker};
    uint8_t value[SHMSYNC_VALUE_MAX];
    size_t size;

    int result =
        one_in(worker, 4)
            ? worker_await(worker, shmsync_once_begin_async(once, worker->poller, 0)).result
            : shmsync_once_begin(once, SHMSYNC_FOREVER);
    if (result > 0)
        initialise(worker, result);
    else
        OK(result);

    result = shmsync_once_get(once, value, sizeof(value), &size, &reading.generation);
    if (result == SHMSYNC_EAGAIN)
        return;
    OK(result);
    value_check(value, size, &reading);
    if (one_in(worker, 2))
        CHECK(shmsync_once_reset(once, reading.generation, clean_up, &reading) >= 0);
}

const struct load once_load = {.name = "once", .ranks = RANKS, .start = start, .step = step};
