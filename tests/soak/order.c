#include "tests/soak/order.h"

#define REQUEST_PART 255

shmsync_queue *queue_join(const struct worker *worker, bool as_worker, int64_t grace)
{
    shmsync_queue_options options = {.slots = QUEUE_SLOTS,
                                     .attempts = QUEUE_ATTEMPTS,
                                     .limit = MESSAGE_LIMIT,
                                     .grace_ns = grace};
    shmsync_queue *queue;

    OK(as_worker ? shmsync_queue_open_worker(worker->space, "queue", &options, 0, &queue)
                 : shmsync_queue_open(worker->space, "queue", &options, 0, &queue));
    spools_check("queue");
    return queue;
}

void request_write(void *data, const struct order *order, uint32_t sender)
{
    struct request *request = data;

    *request = (struct request){sender, order->number};
    pattern_fill(request->pattern, order->size - sizeof(*request), order_seed(order, REQUEST_PART));
}

struct order *request_check(struct page *page, shmsync_piece message)
{
    const struct request *request = message.data;

    CHECK(message.size >= sizeof(*request));
    struct order *order = order_at(page, request->sender, request->number);
    CHECK_EQ(request->number, order->number);
    CHECK_EQ(message.size, order->size);
    pattern_check(request->pattern, order->size - sizeof(*request),
                  order_seed(order, REQUEST_PART));
    return order;
}

/* A successor counts an unseen death before it clears the entry, so this reads in reverse. */
uint32_t order_most_deaths(struct page *page, const struct order *order)
{
    uint32_t holder = order->holder;
    uint32_t deaths = order->deaths + (holder && life_at(holder)->doomed);

    for (uint32_t rank = 0; rank < QUEUE_WORKERS; rank++) {
        uint32_t unseen = page->unseen[rank];
        deaths += unseen && life_at(unseen)->doomed;
    }
    return deaths + page->unseen_deaths - order->unseen_before;
}
