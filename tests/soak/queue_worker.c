/* Those who take the queue's jobs. A victim may run on with one after it has been marked dead. */
#include "tests/soak/order.h"

#define BATCH 3

static shmsync_queue *queue;

static void start(struct worker *worker)
{
    worker->page->unseen_deaths += worker->page->unseen[worker->rank] != 0;
    worker->page->unseen[worker->rank] = 0;
    queue = queue_join(worker, true, 0);
}

/* Returns how many it took. */
static size_t take(struct worker *worker, shmsync_job jobs[BATCH])
{
    size_t count = 1;
    int result = SHMSYNC_ETIMEDOUT;

    if (one_in(worker, 4)) {
        OK(shmsync_queue_take_batch(queue, jobs, BATCH, &count, MILLISECOND, SHMSYNC_FOREVER));
        return count;
    }
    if (one_in(worker, 4)) {
        OK(worker_await(worker, shmsync_queue_poll_job_async(queue, worker->poller, 0)).result);
        result = shmsync_queue_take(queue, 0, jobs);
    }
    if (result == SHMSYNC_ETIMEDOUT)
        result = shmsync_queue_take(queue, SHMSYNC_FOREVER, jobs);
    CHECK_EQ(result, jobs->attempt > 1 ? SHMSYNC_OWNER_DIED : 0);
    return count;
}

static struct order *enter(struct worker *worker, const shmsync_job *job)
{
    struct order *order = request_check(worker->page, job->message);
    uint32_t deaths = job->attempt - 1;
    int result = shmsync_job_owner_died(job);

    CHECK_EQ(result, deaths ? SHMSYNC_OWNER_DIED : 0);
    uint32_t most_deaths = order_most_deaths(worker->page, order);
    ledger_take(&order->holder, worker->life, result);
    CHECK(deaths <= most_deaths && deaths >= order->deaths && deaths < QUEUE_ATTEMPTS);
    CHECK(order->over != order->number);
    CHECK(!order->answered);
    order->deaths = deaths;
    ledger->retries += deaths != 0;
    return order;
}

static void cancellation_check(const shmsync_job *job, const struct order *order)
{
    bool closed = order->closed == order->number;
    int cancelled = shmsync_job_cancelled(job);

    if (closed || (!order->may_cancel && !life_at(order->sender)->doomed) || order->is_put)
        CHECK_EQ(cancelled, closed);
}

static void part_send(struct worker *worker, shmsync_job *job, uint64_t seed, size_t size,
                      bool last)
{
    static char copy[MESSAGE_LIMIT];
    void *data;

    if (one_in(worker, 4))
        OK(worker_await(worker, shmsync_job_poll_async(job, size, worker->poller, 0)).result);
    int result = one_in(worker, 4) ? shmsync_job_reserve(job, size, SHMSYNC_FOREVER, &data)
                                   : SHMSYNC_ECANCELED;
    if (result == SHMSYNC_ECANCELED) {
        pattern_fill(copy, size, seed);
        OK(shmsync_job_sendv(job, &(shmsync_piece){copy, size}, 1, last, SHMSYNC_FOREVER));
        return;
    }
    OK(result);
    pattern_fill(data, size, seed);
    OK(shmsync_job_commit(job, size, last));
}

/* Once the job is over its order may be reused, so only its number goes there from then on. */
static void serve(struct worker *worker, shmsync_job *job, struct order *order)
{
    uint32_t number = order->number;

    worker_dawdle(worker);
    for (uint32_t part = 0; part < order->parts; part++) {
        uint64_t seed = order_seed(order, part);
        part_send(worker, job, seed, message_size(seed), false);
        order->answered = !order->is_put && !shmsync_job_cancelled(job);
    }
    cancellation_check(job, order);
    CHECK(request_check(worker->page, job->message) == order);
    CHECK_EQ(order->holder, worker->life);

    order->done = true;
    if (order->ending == ENDING_REPLY)
        part_send(worker, job, order_seed(order, order->parts), order->reply_size, true);
    else
        OK(order->ending == ENDING_FINISH ? shmsync_job_finish(job) : shmsync_job_fail(job, "no"));
    order->over = number;
}

/* Nobody else can tell whether a doomed process still runs, so it looks for intruders itself. */
_Noreturn static void linger(struct worker *worker, const shmsync_job *job, struct order *order)
{
    shmsync_report_crash(worker->space, SIGKILL);
    worker_rest(worker, LONGEST_LINGER_NS);
    if (order->holder != worker->life)
        rig_failf(__FILE__, __LINE__, "%u was marked but still runs, and another took its job",
                  worker->life);
    CHECK(request_check(worker->page, job->message) == order);
    raise(SIGKILL);
    abort();
}

static void step(struct worker *worker)
{
    _Atomic uint32_t *unseen = &worker->page->unseen[worker->rank];
    struct order *orders[BATCH] = {0};
    shmsync_job jobs[BATCH];

    *unseen = worker->life;
    size_t count = take(worker, jobs);
    CHECK(count >= 1 && count <= BATCH);
    for (size_t i = 0; i < count; i++)
        orders[i] = enter(worker, &jobs[i]);

    /* A close passes the jobs on, and counts no attempt. */
    if (one_in(worker, 64)) {
        for (size_t i = 0; i < count; i++)
            ledger_give_back(&orders[i]->holder, worker->life);
        shmsync_queue_close(queue);
        *unseen = 0;
        start(worker);
        return;
    }
    *unseen = 0;
    if (life_at(worker->life)->lingers)
        linger(worker, jobs, orders[0]);
    for (size_t i = 0; i < count; i++)
        serve(worker, &jobs[i], orders[i]);
}

const struct load queue_worker_load = {
    .name = "worker", .ranks = QUEUE_WORKERS, .can_linger = true, .start = start, .step = step};
