#include "shm/cluster.h"

static int check_lifetime(const struct wire_request *open, struct failure *failure)
{
    if (!(open->flags & (SHMSYNC_PERSIST | SHMSYNC_TRANSIENT | SHMSYNC_EXISTING | HANDLE_KEEP_NEW)))
        return 0;
    return failure_set(failure, SHMSYNC_EINVAL,
                       "'%s' lasts as long as its cluster, so it can be opened neither with "
                       "SHMSYNC_PERSIST or SHMSYNC_TRANSIENT, nor only if it exists",
                       open->name);
}

static int check_barrier(const struct wire_request *open, struct failure *failure)
{
    return check_lifetime(open, failure) ?: barrier_rules.check(open, failure);
}

static bool is_rank(uint32_t flags, uint32_t parties)
{
    return barrier_rules.is_watched(flags, parties);
}

/* A handle whose rank went to another host was never part of the barrier. */
static bool close_rank(void *cell, uint32_t parties, const struct handle_record *handle,
                       uint32_t ref, uint64_t member)
{
    struct barrier_cell *barrier = cell;
    return !(atomic_load(&barrier->ranks[handle->rank]) & RANK_ELSEWHERE) &&
           barrier_rules.close(cell, parties, handle, ref, member);
}

const struct kind_rules cluster_barrier_rules = {
    .feature = FEATURE_CLUSTER,
    .flags = SHMSYNC_RENEW | HANDLE_ONLOOKER | HANDLE_NEXT_SET,
    .unit = "rank",
    .most = SHMSYNC_GROUP_MAX,
    .cell_size = cell_size_of_array,
    .check = check_barrier,
    .is_watched = is_rank,
    .close = close_rank,
};

static size_t size_of_once(uint32_t size)
{
    (void)size;
    return sizeof(struct cluster_once_cell);
}

static bool release(void *cell, uint32_t size, uint32_t handle, uint64_t blame)
{
    return once_rules.release(cell, size, handle, blame);
}

const struct kind_rules cluster_once_rules = {.feature = FEATURE_CLUSTER,
                                              .cell_size = size_of_once,
                                              .check = check_lifetime,
                                              .release = release};
