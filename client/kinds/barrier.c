#include "client/kinds/barrier.h"

#include <string.h>

#include "client/kinds/kind.h"

static struct handle *handle_of(shmsync_barrier *barrier)
{
    return (struct handle *)barrier;
}

static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    int result = cluster_open(space, open, KIND_CLUSTER_BARRIER, sizeof(shmsync_barrier),
                              cluster_barrier_is_known, out);
    if (result < 0)
        return result;
    struct handle *handle = handle_of(*(shmsync_barrier **)out);

    /* With more ranks than CPUs, a spin only keeps a rank that has yet to arrive from running. */
    if (!space->spin && (open->size > sysconf(_SC_NPROCESSORS_ONLN) || handle_spans_hosts(handle)))
        spin_set(&handle->spin, SHMSYNC_NONE);
    if (handle_spans_hosts(handle) && (result = cluster_barrier_check_rank(handle)) < 0) {
        handle_close(handle);
        memset(out, 0, sizeof(void *));
    }
    return result;
}

int shmsync_barrier_open(shmsync_space *space, const char *name, uint32_t parties, uint32_t rank,
                         uint32_t flags, shmsync_barrier **out)
{
    struct open_request open = {
        .kind = KIND_BARRIER, .name = name, .flags = flags, .size = parties, .rank = rank};
    return open_as(space, &open, out);
}

int shmsync_barrier_renew(shmsync_barrier *barrier)
{
    struct handle *handle = handle_of(barrier);

    if (!handle)
        return fail_null("the handle");
    if (handle_spans_hosts(handle))
        handle->flags |= SHMSYNC_RENEW; /* the bridge sees only the new handle's flags */
    int result = handle_renew(handle);
    if (result <= 0)
        return result;
    atomic_store(&barrier->arrived, 0);
    atomic_store(&barrier->completed, 0);
    if (handle_spans_hosts(handle))
        cluster_await(handle, cluster_barrier_is_known);
    return 0;
}

int shmsync_barrier_abort(shmsync_barrier *barrier, const char *reason)
{
    return handle_abort(handle_of(barrier), reason);
}

void shmsync_barrier_close(shmsync_barrier *barrier)
{
    handle_close(handle_of(barrier));
}

static int step(struct wait *wait)
{
    return counter_step(wait->handle, wait->target * wait->handle->size) ?: barrier_pass(wait);
}

static bool rank_is_missing(const struct wait *wait, uint32_t rank, bool unopened)
{
    struct barrier_cell *cell = wait->handle->cell;
    uint64_t word = atomic_load(&cell->ranks[rank]);
    return !barrier_has_arrived(word, wait->target) && (word == RANK_UNOPENED) == unopened;
}

static bool is_late(const struct wait *wait, uint32_t rank)
{
    return rank_is_missing(wait, rank, false);
}

static bool is_unopened(const struct wait *wait, uint32_t rank)
{
    return rank_is_missing(wait, rank, true);
}

static bool has_late_rank(const struct handle_record *peer, const void *context)
{
    const struct wait *wait = context;
    return !(peer->flags & HANDLE_ONLOOKER) && peer->rank < wait->handle->size &&
           is_late(wait, peer->rank);
}

static void explain(struct wait *wait, char *message)
{
    text_append(message, MESSAGE_SIZE, " in round %lu", wait->target);
    wait_describe_ranks(wait, wait->handle->size, is_late, "; ranks not arrived: ", message);
    wait_describe_ranks(wait, wait->handle->size, is_unopened,
                        "; never opened by ranks: ", message);
    handle_describe_peers(wait->handle, has_late_rank, wait, "; it waited for ", message);
}

static const struct wait_type wait_for_round = {
    .goal = GOAL_ROUND, .step = step, .explain = explain, .heed_patrol = counter_heed_patrol};

/* Threads that wait on one handle at the same time share its one arrival. */
static struct wait arrive(shmsync_barrier *barrier)
{
    struct handle *handle = handle_of(barrier);
    uint64_t previous = atomic_load(&barrier->completed);
    uint64_t round = previous + 1;
    bool first = atomic_compare_exchange_strong(&barrier->arrived, &previous, round);

    if (handle_spans_hosts(handle)) {
        if (first)
            cluster_barrier_arrive(handle, round);
        return (struct wait){.type = &wait_for_cluster_round, .handle = handle, .target = round};
    }
    if (first)
        barrier_arrive(handle->space->catalog, handle->arena, handle->cell, handle->size,
                       handle->rank, round);
    return (struct wait){.type = &wait_for_round, .handle = handle, .target = round};
}

int shmsync_barrier_wait(shmsync_barrier *barrier, int64_t timeout_ns)
{
    int result = handle_check_wait(handle_of(barrier));
    if (result == 0)
        result = timeout_check(timeout_ns);
    if (result < 0)
        return result;

    struct wait wait = arrive(barrier);
    return wait_run(&wait, timeout_ns);
}

int shmsync_barrier_wait_async(shmsync_barrier *barrier, shmsync_poller *poller, uint64_t tag)
{
    int result = handle_check_wait(handle_of(barrier));
    if (result == 0)
        result = poller_check_handle(poller, handle_of(barrier));
    if (result < 0)
        return result;

    struct wait wait = arrive(barrier);
    return poller_start(poller, &wait, tag);
}

static int start(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    (void)target;
    return shmsync_barrier_wait_async((shmsync_barrier *)handle, poller, tag);
}

const struct kind_calls barrier_calls = {
    .open = open_as, .close = handle_close, .start[GOAL_ROUND] = start};
extern const struct kind_calls cluster_barrier_calls __attribute__((alias("barrier_calls")));
