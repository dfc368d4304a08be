#include "client/kinds/barrier.h"

static uint64_t rank_word(const struct handle *handle, uint32_t rank)
{
    struct barrier_cell *cell = handle->cell;
    return atomic_load(&cell->ranks[rank]);
}

static uint64_t rounds_word(const struct handle *handle)
{
    struct object_cell *cell = handle->cell;
    return atomic_load(&cell->extra);
}

bool cluster_barrier_is_known(const struct handle *handle)
{
    if (handle_is_frozen(handle))
        return true;
    if (handle->flags & HANDLE_ONLOOKER)
        return counter_read(handle->cell, memory_order_acquire);
    return rank_word(handle, handle->rank) & (RANK_HERE | RANK_ELSEWHERE);
}

static int fail_taken(const struct handle *handle)
{
    return FAIL(SHMSYNC_EBUSY,
                "rank %u of barrier '%s' is taken on another host; give each process its own rank",
                handle->rank, handle_name(handle));
}

int cluster_barrier_check_rank(const struct handle *handle)
{
    uint64_t word = rank_word(handle, handle->rank);

    if ((handle->flags & HANDLE_ONLOOKER) || (word & RANK_HERE))
        return 0;
    if (handle_is_frozen(handle))
        return handle_fail_frozen(handle);
    return word & RANK_ELSEWHERE ? fail_taken(handle) : 0;
}

void cluster_barrier_arrive(const struct handle *handle, uint64_t round)
{
    struct barrier_cell *cell = handle->cell;
    uint64_t word = rank_word(handle, handle->rank);

    while (!(word & RANK_ELSEWHERE) && !handle_is_frozen(handle) &&
           !atomic_compare_exchange_weak(&cell->ranks[handle->rank], &word,
                                         (word & RANK_HERE) | (RANK_OPENED + round)))
        continue;
    bridge_ring(handle->arena);
}

uint32_t cluster_barrier_count_arrived(const struct handle *handle)
{
    uint64_t round = counter_count(rounds_word(handle)) + 1;
    uint32_t arrived = 0;

    for (uint32_t rank = 0; rank < handle->size; rank++)
        arrived += rank_has_arrived(rank_word(handle, rank), round);
    return arrived;
}

static bool is_late_here(const struct wait *wait, uint32_t rank)
{
    uint64_t word = rank_word(wait->handle, rank);
    return word && !(word & RANK_ELSEWHERE) && !rank_has_arrived(word, wait->target);
}

static bool is_late_elsewhere(const struct wait *wait, uint32_t rank)
{
    uint64_t word = rank_word(wait->handle, rank);
    return (word & RANK_ELSEWHERE) && !rank_has_arrived(word, wait->target);
}

static bool is_unopened(const struct wait *wait, uint32_t rank)
{
    return rank_word(wait->handle, rank) == RANK_UNOPENED;
}

static bool is_doomed(const struct wait *wait)
{
    if (!handle_is_frozen(wait->handle))
        return false;
    for (uint32_t rank = 0; rank < wait->handle->size; rank++) {
        if (is_late_here(wait, rank))
            return true;
    }
    return false;
}

static int step(struct wait *wait)
{
    const struct handle *handle = wait->handle;
    uint64_t rounds = rounds_word(handle);

    if (rank_word(handle, handle->rank) & RANK_ELSEWHERE)
        return fail_taken(handle);
    if (counter_count(rounds) >= wait->target)
        return barrier_pass(wait);
    return counter_frozen(rounds) || is_doomed(wait) ? handle_fail_frozen(handle) : WAIT_PENDING;
}

static void explain(struct wait *wait, char *message)
{
    uint32_t ranks = wait->handle->size;

    text_append(message, MESSAGE_SIZE, " in round %lu", wait->target);
    wait_describe_ranks(wait, ranks, is_late_here, "; ranks not arrived: ", message);
    wait_describe_ranks(wait, ranks, is_late_elsewhere,
                        "; on hosts that have not arrived, ranks: ", message);
    wait_describe_ranks(wait, ranks, is_unopened, "; never opened by ranks: ", message);
    cluster_explain(wait->handle, message);
}

const struct wait_type wait_for_cluster_round = {
    .goal = GOAL_ROUND, .step = step, .explain = explain, .heed_patrol = counter_heed_patrol};
