#include "shm/lock.h"

#include "shm/kinds.h"

/* Read after the wake has begun: a waiter whose claim still stands will arm the line again. */
static uint32_t claimant_tone(struct lock_cell *cell)
{
    uint64_t claim = atomic_load(&cell->object.state);
    return claim ? 1U << ((uint8_t)claim >> CLAIM_TONE_SHIFT) : 0;
}

void lock_wake_crowd(const struct catalog_header *catalog, struct arena_header *arena,
                     struct lock_cell *cell)
{
    uint64_t line = line_begin_wake(&cell->object);
    uint32_t awake = claimant_tone(cell);

    wake_observe(arena, &cell->object);
    wake_notify(catalog, arena, &cell->object);
    line_finish_wake(&cell->object, line, awake);
}

void lock_pass_wake_on(struct lock_cell *cell, uint32_t permits)
{
    uint64_t word;

    if (line_arm(&cell->object) && lock_find_free(cell, permits, &word) < permits) {
        uint64_t line = line_begin_wake(&cell->object);
        line_finish_wake(&cell->object, line, claimant_tone(cell));
    }
}

static bool release(void *cell, uint32_t permits, uint32_t handle, uint64_t blame)
{
    struct lock_cell *lock = cell;
    bool released = false;

    for (uint32_t permit = 0; permit < permits; permit++) {
        if (atomic_load(&lock->permits[permit]) == handle)
            released |= lock_pass(lock, permit, handle, blame);
    }
    if (released)
        lock_pass_wake_on(lock, permits);
    return released;
}

const struct kind_rules lock_rules = {
    .flags = HANDLE_DISPOSABLE,
    .unit = "permit",
    .most = SHMSYNC_GROUP_MAX,
    .cell_size = cell_size_of_array,
    .release = release,
};
