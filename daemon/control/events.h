/* Telling subscribers what happens; docs/control.md lists the events. */
#pragma once

#include "daemon/base/output.h"
#include "daemon/control/filter.h"

struct subscription {
    bool active;
    struct filter filter;
    void (*wake)(struct subscription *subscription); /* it has something to take */
    struct output backlog;
    uint64_t lost;
    LIST_ENTRY(subscription) link;
};

void subscription_start(struct subscription *subscription, const struct filter *filter);

/* Accepts one that is not active. */
void subscription_stop(struct subscription *subscription);

static inline bool subscription_has_news(const struct subscription *subscription)
{
    return subscription->backlog.size || subscription->lost;
}

/* Moves the lines that have gathered to `output`. */
void subscription_take(struct subscription *subscription, struct output *output);

/* Writes an array of the kept events that pass the filter, after `forgotten` if some are missing.
 */
void events_replay(const struct filter *filter, struct output *output);

/* From now on each notice becomes an event. */
void events_init(void);
