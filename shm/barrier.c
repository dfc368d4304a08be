#include "shm/barrier.h"

#include "shm/kinds.h"

static int check(const struct wire_request *open, struct failure *failure)
{
    if (open->rank < open->size)
        return 0;
    return failure_set(failure, SHMSYNC_EINVAL, "barrier '%s' has ranks 0 to %u, not %u",
                       open->name, open->size - 1, open->rank);
}

static bool is_rank(uint32_t flags, uint32_t parties)
{
    (void)parties;
    return !(flags & HANDLE_ONLOOKER);
}

static bool close_rank(void *cell, uint32_t parties, const struct handle_record *handle,
                       uint32_t ref, uint64_t member)
{
    (void)ref;
    if (!is_rank(handle->flags, parties))
        return false;
    counter_end(cell, blame_make(member, SHMSYNC_ECLOSED));
    return true;
}

const struct kind_rules barrier_rules = {
    .flags = SHMSYNC_RENEW | HANDLE_ONLOOKER | HANDLE_NEXT_SET,
    .unit = "rank",
    .most = SHMSYNC_GROUP_MAX,
    .cell_size = cell_size_of_array,
    .check = check,
    .is_watched = is_rank,
    .close = close_rank,
};
