/* A buffer starts as zeros, is seen only when whole, and stays so for as long as it is mapped. */
#include "tests/soak/worker.h"

#define LARGEST 20000

/* Each step keeps its buffer through the next, so that a restarted daemon has one to ask for. */
static shmsync_buffer *kept;

static size_t size_for(uint32_t seed)
{
    return 1 + seed % LARGEST;
}

static void fill(struct worker *worker, shmsync_buffer *buffer)
{
    uint32_t seed = random_next(&worker->random);
    static const uint8_t zeros[LARGEST];
    void *data;

    OK(shmsync_buffer_allocate(buffer, size_for(seed), &data));
    CHECK(memcmp(data, zeros, size_for(seed)) == 0);
    worker_dawdle(worker);
    pattern_fill(data, size_for(seed), seed);
    OK(shmsync_buffer_publish(buffer, &seed, sizeof(seed)));
}

static void contents_check(shmsync_buffer *buffer)
{
    const shmsync_view *view;
    uint32_t seed;

    OK(shmsync_buffer_view(buffer, &view));
    CHECK_EQ(view->metadata_size, sizeof(seed));
    memcpy(&seed, view->metadata, sizeof(seed));
    CHECK_EQ(view->size, size_for(seed));
    pattern_check(view->data, view->size, seed);
}

static void step(struct worker *worker)
{
    shmsync_buffer *buffer;

    OK(shmsync_buffer_open(worker->space, "buffer", 0, &buffer));
    int result = shmsync_buffer_begin(buffer, SHMSYNC_FOREVER);
    if (result == SHMSYNC_OWNER_DIED)
        ledger_check_death();
    if (result > 0)
        fill(worker, buffer);
    else
        OK(result);

    contents_check(buffer);
    if (kept)
        contents_check(kept);
    shmsync_buffer_close(kept);
    kept = buffer;

    if (one_in(worker, 3) && (result = shmsync_unlink(worker->space, "buffer")) != SHMSYNC_ENOENT)
        OK(result);
}

const struct load buffer_load = {.name = "buffer", .ranks = 2, .step = step};
