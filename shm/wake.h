/*
 * Sleeping and waking, for every kind of object.
 *
 * Guarantee: a waiter that arms, checks its condition and then sleeps is woken by whoever changes
 * that condition and then calls wake_notify(). Both sides store and then load with sequential
 * consistency, so either the waiter's check sees the change or the waker sees that it is armed. A
 * release store would not do, even on x86: the load could pass it.
 *
 * A waiter on one object sleeps on the cell's `sleep` word.
 *
 *   even   nobody sleeps
 *   odd    someone may sleep. This is a hint: that waiter may have left or died, which costs the
 *          next waker one system call and is then healed.
 *
 * The waker adds 1 and wakes all in a single system call. That clears the bit and changes the word
 * for good, so a waiter that is about to sleep fails to, even if another has set the bit again.
 * Waking all means that no sleeper relies on a process that may be stopped to pass the wake on.
 * Where only one of a crowd can go on, most of them wait in the cell's line instead (line.h).
 *
 * A waiter on several objects sleeps on the space's bell, listening on one of 31 tones. In each
 * cell's `tones` it sets that tone's bit (low half) and raises a count (high half). The waker
 * rings those tones first and clears the bits afterwards, unless someone has armed since. So
 * every armed waiter has either been rung or still has its bit, wherever the waker stops.
 *
 * The last bit of that low half is never cleared. It says that GPUs wait, and that the waker must
 * copy the count to where they look (gpu.h).
 *
 * Members share tones, and a tone does not say which cell it was for. So the first handle that is
 * polled becomes the cell's `subscriber`, and needs no tone. The waker sets the cell's bit in
 * the cell of that handle's member, and then treats the member's `door` as it does a `sleep` word.
 *
 * A waker that dies between its change and its wake leaves the waiters armed. The daemon therefore
 * notifies everything that a dead member had open.
 */
#pragma once

#include "shm/arena.h"

#define SLEEP_ARMED 1U
#define TONES_MIRROR (UINT64_C(1) << BELL_TONES)

/* Returns the value to pass to wake_sleep(). */
static inline uint32_t wake_arm(struct object_cell *cell)
{
    return atomic_fetch_or(&cell->sleep, SLEEP_ARMED) | SLEEP_ARMED;
}

/* Returns as futex_wait() does. */
int wake_sleep(struct object_cell *cell, uint32_t armed, int64_t deadline);

/* Arms `tone` for the next change. Read bell_rings() first. */
void wake_arm_tone(struct object_cell *cell, unsigned tone);

static inline bool wake_wanted(struct object_cell *cell)
{
    return (atomic_load(&cell->sleep) & SLEEP_ARMED) | (uint32_t)atomic_load(&cell->tones) |
           atomic_load(&cell->subscriber);
}

/* The library's recorder, which is told before a sleeper is woken. The daemon has none. */
extern void (*_Atomic wake_observer)(struct arena_header *arena, const struct object_cell *bed);

static inline void wake_observe(struct arena_header *arena, const struct object_cell *bed)
{
    void (*observer)(struct arena_header *, const struct object_cell *) =
        RELAXED_LOAD(&wake_observer);
    if (observer)
        observer(arena, bed);
}

void wake_armed(const struct catalog_header *catalog, struct arena_header *arena,
                struct object_cell *cell);

/* Call after a sequentially consistent change. It enters the kernel only if someone is armed. */
static inline void wake_notify(const struct catalog_header *catalog, struct arena_header *arena,
                               struct object_cell *cell)
{
    if (UNLIKELY(wake_wanted(cell)))
        wake_armed(catalog, arena, cell);
}

/* Returns false if another handle is the subscriber. */
static inline bool wake_subscribe(struct object_cell *cell, uint32_t handle)
{
    uint32_t found = atomic_load(&cell->subscriber);
    return found == handle ||
           (!found && atomic_compare_exchange_strong(&cell->subscriber, &found, handle));
}

static inline void wake_unsubscribe(struct object_cell *cell, uint32_t handle)
{
    if (atomic_load(&cell->subscriber) == handle)
        atomic_compare_exchange_strong(&cell->subscriber, &handle, 0);
}

/* Cells of one size lie at even distances, so the place is mixed first. */
static inline unsigned door_bit_of(const struct arena_header *arena, const struct object_cell *cell)
{
    uint32_t line = (uint32_t)(((const char *)cell - (const char *)arena) / CACHE_LINE);
    return (unsigned)(((uint64_t)(line * GOLDEN_RATIO) * DOOR_BITS) >> 32);
}

void door_knock(struct member_cell *member);

static inline uint32_t bell_rings(struct bell *bell, unsigned tone)
{
    return atomic_load(&bell->rings[tone]);
}

void bell_ring(struct bell *bell, uint32_t tones);

/*
 * Sleeps until `tone` has rung since bell_rings() gave `rings`. An interruptible sleep may also end
 * at another tone. Returns as futex_wait() does.
 */
int bell_sleep(struct bell *bell, unsigned tone, uint32_t rings, bool interruptible,
               int64_t deadline);
