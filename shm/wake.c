#include "shm/wake.h"

#include <sched.h>

#include "shm/futex.h"
#include "shm/gpu.h"

#define TONES_ARMED (TONES_MIRROR - 1)
#define TONES_ARMING (UINT64_C(1) << 32)

void (*_Atomic wake_observer)(struct arena_header *arena, const struct object_cell *bed);

int wake_sleep(struct object_cell *cell, uint32_t armed, int64_t deadline)
{
    return futex_wait(&cell->sleep, armed, FUTEX_EVERYONE, deadline);
}

void wake_arm_tone(struct object_cell *cell, unsigned tone)
{
    uint64_t tones = atomic_load(&cell->tones);
    uint64_t bit = UINT64_C(1) << tone;
    while (!atomic_compare_exchange_weak(&cell->tones, &tones, (tones | bit) + TONES_ARMING))
        continue;
}

void door_knock(struct member_cell *member)
{
    if (atomic_load(&member->door) & SLEEP_ARMED)
        futex_change_and_wake(&member->door, FUTEX_OP_ADD, 1);
}

/* `ref` comes from the arena. If it is stale, some member looks at its waits for nothing. */
static void subscriber_wake(const struct catalog_header *catalog, struct arena_header *arena,
                            uint32_t ref, unsigned bit)
{
    const struct handle_record *handle = catalog_find(catalog, ref, RECORD_HANDLE);
    const struct record *record =
        handle ? catalog_find(catalog, handle->member, RECORD_MEMBER) : NULL;
    if (!record || !record_has_cell(catalog, record))
        return;

    struct member_cell *member = arena_at(arena, record);
    atomic_fetch_or(&member->door_bits[bit / 64], UINT64_C(1) << bit % 64);
    door_knock(member);
}

void wake_armed(const struct catalog_header *catalog, struct arena_header *arena,
                struct object_cell *cell)
{
    if (atomic_load(&cell->tones) & TONES_MIRROR)
        mirror_export(cell);

    /* Relaxed: a stale hint only makes a waiter spin, or not, when it should do the other. */
    atomic_store_explicit(&cell->waker_cpu, (uint32_t)sched_getcpu() + 1, memory_order_relaxed);

    wake_observe(arena, cell);
    if (atomic_load(&cell->sleep) & SLEEP_ARMED)
        futex_change_and_wake(&cell->sleep, FUTEX_OP_ADD, 1);

    uint32_t subscriber = atomic_load(&cell->subscriber);
    if (subscriber)
        subscriber_wake(catalog, arena, subscriber, door_bit_of(arena, cell));

    uint64_t tones = atomic_load(&cell->tones);
    if (tones & TONES_ARMED) {
        bell_ring(&arena->bell, (uint32_t)(tones & TONES_ARMED));
        atomic_compare_exchange_strong(&cell->tones, &tones, tones & ~TONES_ARMED);
    }
}

void bell_ring(struct bell *bell, uint32_t tones)
{
    for (uint32_t rest = tones; rest; rest &= rest - 1)
        atomic_fetch_add(&bell->rings[__builtin_ctz(rest)], 1);
    atomic_fetch_add(&bell->word, 1);
    futex_wake(&bell->word, tones);
}

int bell_sleep(struct bell *bell, unsigned tone, uint32_t rings, bool interruptible,
               int64_t deadline)
{
    /* The word moves for every tone. The tone's own count saves the caller from checking
     * all of its objects again when the ring was for somebody else. */
    for (;;) {
        uint32_t word = atomic_load(&bell->word);
        if (bell_rings(bell, tone) != rings)
            return 0;
        int result =
            futex_wait(&bell->word, word, interruptible ? FUTEX_EVERYONE : 1U << tone, deadline);
        if (result != -EAGAIN)
            return result;
        if (deadline != NEVER && clock_now() >= deadline)
            return -ETIMEDOUT;
    }
}
