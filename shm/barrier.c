#include "shm/barrier.h"

#include "shm/kinds.h"

static int check(const struct wire_request *open, struct failure *failure)
{
    if (open->rank < open->size)
        return 0;
    return failure_set(failure, SHMSYNC_EINVAL, "barrier '%s' has ranks 0 to %u, not %u",
                       open->name, open->size - 1, open->rank);
}

static void close_rank(void *cell, uint32_t parties, uint32_t flags, uint64_t member)
{
    (void)parties;
    if (!(flags & HANDLE_ONLOOKER))
        counter_close(cell, member);
}

const struct kind_rules barrier_rules = {
    .flags = SHMSYNC_RENEW | HANDLE_ONLOOKER | HANDLE_NEXT_SET,
    .unit = "rank",
    .most = SHMSYNC_GROUP_MAX,
    .cell_size = cell_size_of_array,
    .check = check,
    .close = close_rank,
};
