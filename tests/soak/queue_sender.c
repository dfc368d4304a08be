/*
 * Those who send the queue's jobs: two callers, and an auditor.
 *
 * The auditor reserves every slot and all the memory for requests, and asks for all the memory for
 * replies, so it hangs if any has leaked. While it has every slot there is no job, and each that
 * was put must be accounted for. It is never killed, so the queue's memory outlives every daemon.
 */
#include "shm/futex.h"
#include "tests/soak/order.h"

#define AUDITOR (RANKS - 1) /* among the senders */
#define MOST_PARTS 40       /* more than a worker can be ahead */

static shmsync_queue *queue;
static bool has_grace;

/* It waits for the auditor rather than overwrite an order. */
static struct order *order_begin(struct worker *worker, uint32_t index)
{
    struct sender *sender = &worker->page->senders[index];
    uint32_t number = sender->begun + 1;
    struct order *order = order_at(worker->page, index, number);

    for (uint32_t audited; number - (audited = sender->audited) > ORDERS_KEPT;)
        futex_wait(&sender->audited, audited, FUTEX_EVERYONE, NEVER);
    *order = (struct order){
        .number = number, .sender = worker->life, .unseen_before = worker->page->unseen_deaths};
    order->size = message_size(random_next(&worker->random));
    order->size = MAX(order->size, sizeof(struct request));
    order->reply_size = message_size(random_next(&worker->random));
    order->parts = one_in(worker, 4) ? worker_draw(worker, one_in(worker, 8) ? MOST_PARTS : 4) : 0;
    order->ending = one_in(worker, 4) ? worker_draw(worker, ENDING_COUNT) : ENDING_REPLY;
    sender->begun = number;
    return order;
}

/* ---- Replies ---- */

static void loss_check(struct worker *worker, const struct order *order, bool begun)
{
    if (order->over == order->number)
        rig_failf(__FILE__, __LINE__, "a job was over, and then lost: %s", shmsync_last_error());
    if (!begun && order_most_deaths(worker->page, order) < QUEUE_ATTEMPTS)
        rig_failf(__FILE__, __LINE__, "job %u of %u was lost before its last attempt",
                  order->number, order->sender);
    ledger->losses++;
}

static bool is_vacancy(int result)
{
    if (result != SHMSYNC_EPEERDIED && result != SHMSYNC_ECLOSED)
        return false;
    if (result == SHMSYNC_EPEERDIED)
        ledger_check_death();
    CHECK_TEXT(shmsync_last_fault()->label, " worker");
    return !has_grace && strstr(shmsync_last_error(), "has lost its last worker");
}

/* `parts` came before `result`. */
static void ending_check(struct worker *worker, const struct order *order, uint32_t parts,
                         int result, shmsync_piece reply)
{
    if (is_vacancy(result))
        return;
    if (result == SHMSYNC_EPEERDIED) {
        loss_check(worker, order, parts > 0);
        return;
    }
    CHECK_EQ(result, order->ending == ENDING_FAILURE ? SHMSYNC_EFAILED : 0);
    CHECK_EQ(parts, order->parts);
    CHECK(order->done);
    CHECK_EQ(reply.size, order->ending == ENDING_REPLY ? order->reply_size : 0);
    pattern_check(reply.data, reply.size, order_seed(order, parts));
}

static int part_await(struct worker *worker, shmsync_call *call, shmsync_piece *part)
{
    int result = one_in(worker, 4)
                     ? worker_await(worker, shmsync_call_poll_async(call, worker->poller, 0)).result
                     : 0;
    *part = (shmsync_piece){0};
    return result ?: shmsync_call_next(call, SHMSYNC_FOREVER, part);
}

/* Reads up to `most` parts, and closes the call. */
static void reply_read(struct worker *worker, shmsync_call *call, struct order *order,
                       uint32_t most)
{
    uint32_t number = order->number;
    shmsync_piece part;

    for (uint32_t parts = 0; parts < most; parts++) {
        int result = part_await(worker, call, &part);
        if (result != SHMSYNC_PART) {
            ending_check(worker, order, parts, result, part);
            break;
        }
        if (parts == 0)
            worker_dawdle(worker);
        message_check(part, order_seed(order, parts));
    }
    order->may_cancel = true;
    shmsync_call_close(call);
    order->closed = number;
}

/* ---- Callers ---- */

static void caller_start(struct worker *worker)
{
    has_grace = worker->rank;
    queue = queue_join(worker, false, has_grace ? SHMSYNC_FOREVER : 0);
}

static void put(struct order *order, shmsync_piece request)
{
    order->is_put = true;
    int result = shmsync_queue_put(queue, request.data, request.size, SHMSYNC_FOREVER);
    if (is_vacancy(result))
        return;
    OK(result);
    order->accepted = order->number;
}

static void call_whole(struct worker *worker, struct order *order, shmsync_piece request)
{
    static char data[MESSAGE_LIMIT];
    int64_t timeout = one_in(worker, 4) ? worker_draw(worker, MILLISECOND) : SHMSYNC_FOREVER;
    size_t size = 0;

    order->parts = 0;
    order->may_cancel = true;
    int result =
        shmsync_queue_call(queue, request.data, request.size, data, sizeof(data), &size, timeout);
    if (result != SHMSYNC_ETIMEDOUT || timeout == SHMSYNC_FOREVER)
        ending_check(worker, order, 0, result, (shmsync_piece){data, size});
}

static void call_in_parts(struct worker *worker, struct order *order, shmsync_piece request)
{
    shmsync_call call;

    int result = shmsync_queue_start(queue, &request, 1, SHMSYNC_FOREVER, &call);
    if (is_vacancy(result))
        return;
    OK(result);
    worker_dawdle(worker);
    reply_read(worker, &call, order,
               one_in(worker, 4) ? worker_draw(worker, order->parts + 1) : UINT32_MAX);
}

static void caller_step(struct worker *worker)
{
    static _Alignas(struct request) char data[MESSAGE_LIMIT];
    struct order *order = order_begin(worker, worker->rank);
    shmsync_piece request = {data, order->size};

    request_write(data, order, worker->rank);
    if (one_in(worker, 2))
        put(order, request);
    else if (one_in(worker, 3))
        call_whole(worker, order, request);
    else
        call_in_parts(worker, order, request);

    if (one_in(worker, 64)) {
        shmsync_queue_close(queue);
        caller_start(worker);
    }
}

const struct load queue_caller_load = {
    .name = "caller", .ranks = AUDITOR, .start = caller_start, .step = caller_step};

/* ---- The auditor ---- */

static void auditor_start(struct worker *worker)
{
    has_grace = true;
    queue = queue_join(worker, false, SHMSYNC_FOREVER);
}

/* A sender's latest order may be yet to come. */
static void sender_audit(struct worker *worker, uint32_t index)
{
    struct sender *sender = &worker->page->senders[index];

    for (uint32_t number = sender->audited + 1; number < sender->begun; number++) {
        const struct order *order = order_at(worker->page, index, number);
        if (order->accepted == number && !order->done)
            loss_check(worker, order, false);
        sender->audited = number;
        ledger->jobs++;
    }
    futex_wake(&sender->audited, FUTEX_EVERYONE);
}

static void auditor_step(struct worker *worker)
{
    shmsync_call calls[QUEUE_SLOTS];
    shmsync_call *last = &calls[QUEUE_SLOTS - 1];
    void *data = NULL;

    worker_rest(worker, 20 * MILLISECOND);
    for (shmsync_call *call = calls; call <= last; call++)
        OK(shmsync_queue_reserve(queue, call == last ? MESSAGE_LIMIT : 0, SHMSYNC_FOREVER, call,
                                 &data));
    for (uint32_t index = 0; index < RANKS; index++)
        sender_audit(worker, index);
    for (shmsync_call *call = calls; call < last; call++)
        shmsync_call_close(call);

    struct order *order = order_begin(worker, AUDITOR);
    order->reply_size = MESSAGE_LIMIT;
    order->ending = ENDING_REPLY;
    request_write(data, order, AUDITOR);
    OK(shmsync_call_start(last, order->size));
    reply_read(worker, last, order, UINT32_MAX);
    spools_check("queue");
}

const struct load queue_auditor_load = {
    .name = "auditor", .ranks = 1, .spared = true, .start = auditor_start, .step = auditor_step};
