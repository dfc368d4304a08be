/*
 * An order is the ledger's account of one job of the queue: what its sender wants, and what has
 * become of it. The request only names its order, and is otherwise a pattern.
 *
 * No job is with two live workers, or comes back after it is over. Every reply reaches its own
 * caller, whole. A job is lost only with a worker that had begun to reply, or at its last attempt.
 */
#pragma once

#include "tests/soak/message.h"

#define QUEUE_SLOTS 6
#define QUEUE_ATTEMPTS 2 /* so that kills use them up */
#define QUEUE_WORKERS 2  /* so that at times there is none */

struct request {
    uint32_t sender;
    uint32_t number;
    char pattern[];
};

shmsync_queue *queue_join(const struct worker *worker, bool as_worker, int64_t grace);

static inline struct order *order_at(struct page *page, uint32_t sender, uint32_t number)
{
    CHECK(sender < RANKS);
    return &page->senders[sender].orders[number % ORDERS_KEPT];
}

/* The reply is `parts` messages from 0 on, and then one more unless it is empty or a failure. */
static inline uint64_t order_seed(const struct order *order, uint32_t part)
{
    return ((uint64_t)order->sender << 40) + ((uint64_t)order->number << 8) + part;
}

void request_write(void *data, const struct order *order, uint32_t sender);

/* Returns the order of a request, which must be whole. */
struct order *request_check(struct page *page, shmsync_piece message);

/* The most deaths that the job can have met: a worker may die before the ledger shows its job. */
uint32_t order_most_deaths(struct page *page, const struct order *order);
