/* shm/event.c has the protocol. */
#include "client/kinds/kind.h"

static struct handle *handle_of(shmsync_event_handle *event)
{
    return (struct handle *)event;
}

static _Atomic uint64_t *count_of(shmsync_event_handle *event)
{
    return &((struct object_cell *)handle_of(event)->cell)->state;
}

static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    return handle_open(space, open, sizeof(struct handle), out);
}

int shmsync_event_open(shmsync_space *space, const char *name, uint32_t flags,
                       shmsync_event_handle **out)
{
    return open_as(space, &(struct open_request){.kind = KIND_EVENT, .name = name, .flags = flags},
                   out);
}

void shmsync_event_close(shmsync_event_handle *event)
{
    handle_close(handle_of(event));
}

int shmsync_event_set(shmsync_event_handle *event)
{
    int result = handle_check(handle_of(event));
    if (result < 0)
        return result;
    atomic_fetch_or(count_of(event), 1);
    handle_wake(handle_of(event));
    return 0;
}

/* If the exchange fails, another has cleared it since this call began. */
int shmsync_event_clear(shmsync_event_handle *event)
{
    int result = handle_check(handle_of(event));
    uint64_t count = result < 0 ? 0 : atomic_load(count_of(event));

    if (count & 1)
        atomic_compare_exchange_strong(count_of(event), &count, count + 1);
    return result;
}

int shmsync_event_is_set(shmsync_event_handle *event)
{
    return handle_check(handle_of(event)) ?: (int)(atomic_load(count_of(event)) & 1);
}

static int step(struct wait *wait)
{
    return counter_step(wait->handle, wait->target);
}

static const struct wait_type wait_for_set = {.goal = GOAL_SET, .step = step};

static int wait_prepare(struct wait *wait, shmsync_event_handle *event)
{
    int result = handle_check_wait(handle_of(event));
    if (result == 0)
        *wait = (struct wait){.type = &wait_for_set,
                              .handle = handle_of(event),
                              .target = atomic_load(count_of(event)) | 1};
    return result;
}

int shmsync_event_wait(shmsync_event_handle *event, int64_t timeout_ns)
{
    struct wait wait;
    return wait_prepare(&wait, event) ?: wait_run(&wait, timeout_ns);
}

int shmsync_event_wait_async(shmsync_event_handle *event, shmsync_poller *poller, uint64_t tag)
{
    struct wait wait;
    return wait_prepare(&wait, event) ?: poller_start(poller, &wait, tag);
}

static int start(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    (void)target;
    return shmsync_event_wait_async((shmsync_event_handle *)handle, poller, tag);
}

const struct kind_calls event_calls = {
    .open = open_as, .close = handle_close, .start[GOAL_SET] = start};
