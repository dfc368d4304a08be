/* Sending and taking jobs, while callers and workers stay. */
#include "tests/integration/messages.h"

static shmsync_space *space;
static shmsync_queue *caller;
static shmsync_queue *worker;

static void pair_open(const shmsync_queue_options *options)
{
    space = attach("main", 0);
    caller = open_caller(space, "q", options);
    worker = open_worker(space, "q", NULL);
}

TEST(queue_gives_its_jobs_oldest_first_lap_after_lap)
{
    shmsync_job job;

    pair_open(NULL);
    for (size_t sent = 0, taken = 0; sent < 5000;) {
        for (; sent - taken < 1024; sent++)
            put_nth(sent % 2 ? caller : worker, sent, sent % 100);
        FAILS(shmsync_queue_put(caller, NULL, 0, 0), SHMSYNC_ETIMEDOUT, "full; 1024 jobs wait");
        for (; sent - taken > (sent < 5000 ? 300 : 0); taken++) {
            job = take_nth(worker, taken, taken % 100);
            CHECK_EQ(job.id, taken + 1);
            CHECK_EQ(job.attempt, 1);
            OK(shmsync_job_finish(&job));
        }
    }
    FAILS(shmsync_queue_take(worker, MILLISECOND, &job), SHMSYNC_ETIMEDOUT, "no job");
}

TEST(queue_holds_as_many_jobs_as_it_has_slots)
{
    static const uint32_t slots[] = {1, 63, 64, 65, 256, 257};

    for (size_t i = 0; i < COUNT_OF(slots); i++) {
        pair_open(QUEUE(.slots = slots[i]));
        for (size_t n = 0; n < slots[i]; n++)
            put_nth(caller, n, 8);
        CHECK_EQ(shmsync_queue_put(caller, NULL, 0, 0), SHMSYNC_ETIMEDOUT);
        for (size_t n = 0; n < slots[i]; n++)
            finish_nth(worker, n, 8);
        OK(shmsync_unlink(space, "q"));
    }
}

TEST(queue_slot_is_taken_until_the_job_is_over_and_its_call_closed)
{
    struct sleeper sleeper;

    pair_open(QUEUE(.slots = 1));
    shmsync_call call = start_nth(caller, 0, 8);
    sleeper_start(&sleeper, sleep_on_put, caller);
    shmsync_job job = take_nth(worker, 0, 8);
    OK(shmsync_job_reply(&job, nth(1), 8, 0));
    CHECK_EQ(shmsync_queue_poll_room(caller, 0, 0), SHMSYNC_ETIMEDOUT);
    next_nth(&call, 0, 1, 8);
    shmsync_call_close(&call);
    OK(sleeper_join(&sleeper));

    job = take_nth(worker, 0, 0);
    CHECK_EQ(shmsync_queue_poll_room(caller, 0, 0), SHMSYNC_ETIMEDOUT);
    OK(shmsync_job_finish(&job));
    OK(shmsync_queue_poll_room(caller, 0, 0));
}

TEST(queue_carries_requests_and_replies_of_sizes_around_each_boundary)
{
    static const size_t edges[] = {1, 48, 3 * KIB, 7 * KIB, 8 * KIB, 64 * KIB, 2 * MIB, 4 * MIB};

    pair_open(NULL);
    for (size_t n = 0; n < 3 * COUNT_OF(edges); n++) {
        size_t size = edges[n / 3] + n % 3 - 1;
        shmsync_call call = start_nth(caller, n, size);
        shmsync_job job = take_nth(worker, n, size);

        CHECK_EQ(job.id, call.id);
        CHECK_EQ((uintptr_t)job.message.data % 16, 0);
        OK(shmsync_job_send(&job, nth(n + 1), size, 0));
        IS_NTH(job.message, n, size);
        OK(shmsync_job_reply(&job, job.message.data, size, 0));
        next_nth(&call, SHMSYNC_PART, n + 1, size);
        next_nth(&call, 0, n, size);
        shmsync_call_close(&call);
    }
    OK(shmsync_queue_poll_room(caller, 2 * GIB, 0));
    CHECK_EQ(shmsync_queue_poll_room(caller, 2 * GIB + 1, FOREVER), SHMSYNC_ERANGE);
}

static int sleep_on_large_put(void *queue)
{
    return shmsync_queue_put(queue, nth(3), 16 * KIB, FOREVER);
}

TEST(queue_that_is_full_of_large_requests_takes_short_ones_and_large_replies)
{
    struct sleeper sleeper;

    pair_open(QUEUE(.limit = 32 * KIB));
    FAILS(shmsync_queue_put(caller, nth(0), 32 * KIB + 1, FOREVER), SHMSYNC_ERANGE, "32768");
    shmsync_call call = start_nth(caller, 0, 16 * KIB);
    put_nth(caller, 1, 12 * KIB + 1);
    FAILS(shmsync_queue_put(caller, nth(0), 7 * KIB + 1, 0), SHMSYNC_ETIMEDOUT, "limit");
    sleeper_start(&sleeper, sleep_on_large_put, caller);
    put_nth(caller, 2, 7 * KIB);

    shmsync_job job = take_nth(worker, 0, 16 * KIB);
    CHECK_EQ(shmsync_job_reply(&job, nth(0), 32 * KIB + 1, FOREVER), SHMSYNC_ERANGE);
    OK(shmsync_job_reply(&job, nth(4), 32 * KIB, 0));
    finish_nth(worker, 1, 12 * KIB + 1);
    OK(sleeper_join(&sleeper));
    finish_nth(worker, 2, 7 * KIB);
    finish_nth(worker, 3, 16 * KIB);
    next_nth(&call, 0, 4, 32 * KIB);
}

TEST(queue_lends_room_and_a_job_takes_its_place_when_it_is_sent)
{
    shmsync_call calls[3];
    void *data;

    pair_open(QUEUE(.slots = 3, .limit = 48 * KIB));
    for (size_t size = 100; size <= 16 * KIB; size += 16 * KIB - 100) {
        for (size_t n = 0; n < COUNT_OF(calls); n++) {
            OK(shmsync_queue_reserve(caller, size, 0, &calls[n], &data));
            CHECK_EQ((uintptr_t)data % 16, 0);
            memcpy(data, nth(n), size);
        }
        CHECK_EQ(shmsync_call_start(&calls[1], size + 1), SHMSYNC_EINVAL);
        CHECK_EQ(next_within(&calls[1], 0), SHMSYNC_EINVAL);
        CHECK_EQ(shmsync_queue_poll_job(worker, 0), SHMSYNC_ETIMEDOUT);

        OK(shmsync_call_put(&calls[2], size));
        OK(shmsync_call_start(&calls[1], 5));
        CHECK_EQ(shmsync_call_start(&calls[1], 5), SHMSYNC_EINVAL);
        shmsync_call_close(&calls[0]);
        shmsync_call_close(&calls[2]); /* the put has closed it, so this cancels nothing */
        finish_nth(worker, 2, size);
        finish_nth(worker, 1, 5);
        OK(next_within(&calls[1], 0));
        shmsync_call_close(&calls[1]);
    }
}

TEST(queue_get_leaves_a_job_that_its_buffer_cannot_hold_at_the_front)
{
    shmsync_piece pieces[] = {{nth(0), 3}, {NULL, 0}, {nth(3), 97}};
    char buffer[100];
    shmsync_piece got = {buffer, 0};

    pair_open(QUEUE(.slots = 2, .attempts = 1));
    OK(shmsync_queue_putv(caller, pieces, COUNT_OF(pieces), 0));
    shmsync_call call = start_nth(caller, 0, 0);
    for (size_t capacity = 97; capacity < 100; capacity++) {
        CHECK_EQ(shmsync_queue_get(worker, buffer, capacity, &got.size, 0), SHMSYNC_ERANGE);
        CHECK_EQ(got.size, 100);
    }
    OK(shmsync_queue_get(worker, buffer, sizeof(buffer), &got.size, 0));
    IS_NTH(got, 0, 100);
    OK(shmsync_queue_get(worker, NULL, 0, &got.size, 0));
    CHECK_EQ(got.size, 0);
    OK(next_within(&call, 0));
}

static shmsync_job batch[3];
static size_t batch_count;

static int sleep_on_batch(void *queue)
{
    return shmsync_queue_take_batch(queue, batch, COUNT_OF(batch), &batch_count, FOREVER, FOREVER);
}

static void batch_finish(size_t first, size_t count)
{
    CHECK_EQ(batch_count, count);
    for (size_t i = 0; i < count; i++) {
        IS_NTH(batch[i].message, first + i, 8);
        OK(shmsync_job_owner_died(&batch[i]));
        OK(shmsync_job_finish(&batch[i]));
    }
}

TEST(queue_batch_ends_when_it_is_full_or_has_lingered_or_is_cancelled)
{
    struct sleeper sleeper;

    pair_open(NULL);
    CHECK_EQ(shmsync_queue_take_batch(worker, batch, 3, &batch_count, FOREVER, 0),
             SHMSYNC_ETIMEDOUT);
    for (size_t n = 0; n < 5; n++)
        put_nth(caller, n, 8);
    OK(sleep_on_batch(worker));
    batch_finish(0, 3);
    OK(shmsync_queue_take_batch(worker, batch, 3, &batch_count, MILLISECOND, FOREVER));
    batch_finish(3, 2);

    put_nth(caller, 5, 8);
    sleeper_start(&sleeper, sleep_on_batch, worker);
    put_nth(caller, 6, 8);
    put_nth(caller, 7, 8);
    OK(sleeper_join(&sleeper));
    batch_finish(5, 3);

    put_nth(caller, 8, 8);
    sleeper_start(&sleeper, sleep_on_batch, worker);
    EVENTUALLY(object_number("q", "taken") == 1);
    OK(shmsync_queue_cancel(worker));
    OK(sleeper_join(&sleeper));
    batch_finish(8, 1);
}

TEST(queue_keeps_live_jobs_in_order_through_laps_of_cancelled_ones)
{
    pair_open(QUEUE(.slots = 8));
    for (size_t burst = 60; burst < 200; burst++) {
        for (size_t n = 0; n < 3; n++) {
            put_nth(caller, n, 8);
            for (size_t i = 0; i < burst; i++) {
                shmsync_call call = start_nth(caller, 9, 9);
                shmsync_call_close(&call);
            }
        }
        put_nth(caller, 3, 8);
        for (size_t n = 0; n < 4; n++)
            finish_nth(worker, n, 8);
        CHECK_EQ(shmsync_queue_poll_job(worker, 0), SHMSYNC_ETIMEDOUT);
    }
}

TEST(queue_polls_take_nothing)
{
    pair_open(QUEUE(.slots = 1));
    shmsync_poller *poller = open_poller(space);

    OK(shmsync_queue_poll_job_async(worker, poller, 1));
    NO_EVENT(poller);
    OK(shmsync_queue_poll_room(caller, 8, 0));
    shmsync_call call = start_nth(caller, 0, 8);
    OK(await_result(poller, 1));
    OK(shmsync_queue_poll_job(worker, 0));

    OK(shmsync_queue_poll_room_async(caller, 8, poller, 2));
    OK(shmsync_call_poll_async(&call, poller, 3));
    shmsync_job job = take_nth(worker, 0, 8);
    NO_EVENT(poller);
    OK(shmsync_job_reply(&job, nth(1), 8, 0));
    OK(await_result(poller, 3));
    next_nth(&call, 0, 1, 8);
    NO_EVENT(poller);
    shmsync_call_close(&call);
    OK(await_result(poller, 2));

    call = start_nth(caller, 0, 8);
    OK(shmsync_call_poll_async(&call, poller, 4));
    NO_EVENT(poller);
    shmsync_call_close(&call);
    CHECK_EQ(await_result(poller, 4), SHMSYNC_ECLOSED);
    OK(shmsync_queue_poll_job_async(worker, poller, 5));
    CLOSE(worker);
    CHECK_EQ(await_result(poller, 5), SHMSYNC_ECLOSED);
}

/* So many wait for room, and then for a job, that some are in the line. */
TEST(queue_cancel_ends_the_waits_of_one_handle_until_it_is_cleared)
{
    int (*waits[])(void *queue) = {sleep_on_put, sleep_on_get};
    struct sleeper sleepers[8];
    struct sleeper spared;

    pair_open(QUEUE(.slots = 1));
    shmsync_queue *other = open_worker(space, "q", NULL);
    shmsync_call call = start_nth(worker, 0, 8);
    shmsync_job job = take_nth(other, 0, 8);

    for (size_t round = 0; round < 2 * COUNT_OF(waits); round++) {
        for (size_t i = 0; i < COUNT_OF(sleepers); i++)
            sleeper_start(&sleepers[i], i ? waits[round % 2] : sleep_on_next,
                          i ? (void *)worker : &call);
        if (round == 2)
            sleeper_start(&spared, sleep_on_put, caller);
        OK(round < 2 ? shmsync_cancel(space) : shmsync_queue_cancel(worker));
        for (size_t i = 0; i < COUNT_OF(sleepers); i++)
            CHECK_EQ(sleeper_join(&sleepers[i]), SHMSYNC_ECANCELED);
        CHECK_EQ(waits[round % 2](worker), SHMSYNC_ECANCELED);
        OK(round < 2 ? shmsync_cancel_clear(space) : shmsync_queue_cancel_clear(worker));
    }
    OK(shmsync_job_reply(&job, nth(1), 8, 0));
    next_nth(&call, 0, 1, 8);
    shmsync_call_close(&call);
    OK(sleeper_join(&spared));
}
