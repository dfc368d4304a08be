#include "shm/lock.h"

#include "shm/kinds.h"

static void release(void *cell, uint32_t permits, uint32_t handle, uint64_t blame)
{
    struct lock_cell *lock = cell;

    for (uint32_t permit = 0; permit < permits; permit++) {
        if (atomic_load(&lock->permits[permit]) == handle)
            lock_pass(lock, permit, handle, blame);
    }
}

const struct kind_rules lock_rules = {
    .flags = HANDLE_DISPOSABLE,
    .unit = "permit",
    .most = SHMSYNC_GROUP_MAX,
    .cell_size = cell_size_of_array,
    .release = release,
};
