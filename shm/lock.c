#include "shm/lock.h"

#include "shm/kinds.h"

void lock_wake_line(struct lock_cell *cell)
{
    /* In this order: a waiter whose claim still stands will arm the line after this wake began. */
    uint64_t line = line_begin_wake(&cell->object);
    uint64_t claim = atomic_load(&cell->object.state);

    line_finish_wake(&cell->object, line, claim ? 1U << ((uint8_t)claim >> CLAIM_TONE_SHIFT) : 0);
}

void lock_pass_wake_on(struct lock_cell *cell, uint32_t permits)
{
    uint64_t word;

    if (line_arm(&cell->object) && lock_find_free(cell, permits, &word) < permits)
        lock_wake_line(cell);
}

static void release(void *cell, uint32_t permits, uint32_t handle, uint64_t blame)
{
    struct lock_cell *lock = cell;

    for (uint32_t permit = 0; permit < permits; permit++) {
        if (atomic_load(&lock->permits[permit]) == handle)
            lock_pass(lock, permit, handle, blame);
    }
    lock_pass_wake_on(lock, permits);
}

const struct kind_rules lock_rules = {
    .flags = HANDLE_DISPOSABLE,
    .unit = "permit",
    .most = SHMSYNC_GROUP_MAX,
    .cell_size = cell_size_of_array,
    .release = release,
};
