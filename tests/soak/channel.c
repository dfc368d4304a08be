/*
 * Each reader gets every message, whole and in order, and a fault only after all that was sent.
 *
 * Rank 0 writes. Its first message on each successor is the number of that run, from which a reader
 * knows every later message, and which entry in the ledger to compare with.
 */
#include "tests/soak/message.h"

#define CAPACITY 4096

static shmsync_channel *channel;
static uint32_t run_number; /* 0 until the first message */
static uint32_t count;      /* of this run's messages so far */

static struct run *run_of(const struct worker *worker)
{
    return &worker->page->runs[run_number % RUNS_KEPT];
}

static uint64_t next_seed(void)
{
    return (uint64_t)run_number << 32 | count;
}

/* All the other ends, and the daemon, may have died since this one was let in. */
static bool is_lost(int result)
{
    if (result == SHMSYNC_EABORTED)
        CHECK_TEXT(shmsync_last_error(), "restarted while nobody had it open");
    else
        OK(result);
    return result;
}

static void start(struct worker *worker)
{
    shmsync_channel_options options = {.capacity = CAPACITY, .limit = MESSAGE_LIMIT};

    if (worker->rank == 0)
        OK(shmsync_channel_open_writer(worker->space, "channel", RANKS - 1, &options, SHMSYNC_RENEW,
                                       &channel));
    while (worker->rank &&
           is_lost(shmsync_channel_open_reader(worker->space, "channel", worker->rank - 1,
                                               SHMSYNC_RENEW, &channel)))
        continue;
    run_number = count = 0;
    spools_check("channel");
}

static void renew(void)
{
    while (is_lost(shmsync_channel_renew(channel)))
        continue;
    run_number = count = 0;
    spools_check("channel");
}

/* Sometimes waits in the poller. Returns the timeout for the call that follows. */
static int64_t await_turn(struct worker *worker, size_t size)
{
    if (!one_in(worker, 4))
        return SHMSYNC_FOREVER;
    worker_await(worker, shmsync_channel_poll_async(channel, size, worker->poller, 0));
    return 0;
}

/* ---- The writer ---- */

static int send_in_place(struct worker *worker, shmsync_piece message)
{
    void *data;

    int result = shmsync_channel_reserve(channel, message.size, SHMSYNC_FOREVER, &data);
    if (result < 0)
        return result;
    memset(data, 0, message.size);
    worker_dawdle(worker);
    if (one_in(worker, 4))
        return shmsync_channel_release(channel) ?: SHMSYNC_ETIMEDOUT;
    memcpy(data, message.data, message.size);
    return shmsync_channel_commit(channel, message.size);
}

static int send_next(struct worker *worker)
{
    if (!run_number) {
        run_number = ++worker->page->last_run;
        *run_of(worker) = (struct run){0};
    }
    shmsync_piece message =
        count ? message_make(next_seed()) : (shmsync_piece){&run_number, sizeof(run_number)};

    int result = one_in(worker, 4) ? send_in_place(worker, message)
                                   : shmsync_channel_send(channel, message.data, message.size,
                                                          await_turn(worker, message.size));
    if (result == 0)
        run_of(worker)->sent = ++count;
    return result;
}

static void writer_step(struct worker *worker)
{
    for (int result; (result = send_next(worker)) != 0;) {
        if (result == SHMSYNC_ETIMEDOUT)
            continue;
        CHECK_EQ(result, SHMSYNC_EPEERDIED);
        ledger_check_death();
        renew();
    }
    if (one_in(worker, 256)) {
        run_of(worker)->closer = worker->life;
        shmsync_channel_close(channel);
        start(worker);
    }
}

/* ---- A reader ---- */

static int receive_next(struct worker *worker)
{
    static char copy[MESSAGE_LIMIT];
    shmsync_piece message = {copy, 0};
    bool borrow = one_in(worker, 4);
    int64_t timeout = await_turn(worker, 0);

    int result = borrow ? shmsync_channel_borrow(channel, timeout, &message)
                        : shmsync_channel_recv(channel, copy, sizeof(copy), &message.size, timeout);
    if (result < 0)
        return result;
    if (borrow)
        worker_dawdle(worker);
    if (count) {
        message_check(message, next_seed());
    } else {
        CHECK_EQ(message.size, sizeof(run_number));
        memcpy(&run_number, message.data, sizeof(run_number));
    }
    CHECK(count++ <= run_of(worker)->sent);
    ledger->messages++;
    return borrow ? shmsync_channel_release(channel) : 0;
}

static void reader_step(struct worker *worker)
{
    for (int result; (result = receive_next(worker)) != 0; renew()) {
        if (result == SHMSYNC_ECLOSED) {
            CHECK(count);
            CHECK_EQ(ledger_culprit(), run_of(worker)->closer);
        } else {
            CHECK_EQ(result, SHMSYNC_EPEERDIED);
            ledger_check_death();
        }
        if (count && count < run_of(worker)->sent)
            rig_failf(__FILE__, __LINE__, "the fault came after %u messages of %u", count,
                      run_of(worker)->sent);
    }
}

static void step(struct worker *worker)
{
    if (worker->rank)
        reader_step(worker);
    else
        writer_step(worker);
}

const struct load channel_load = {.name = "channel", .ranks = RANKS, .start = start, .step = step};
