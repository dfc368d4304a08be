#include "shm/gpu.h"

/*
 * An honest thread spoils another's try at most once, since it reads the source again afterwards.
 * The limit is for the daemon, which must not loop on what members write.
 */
#define TRIES_MAX 65536

static void word_raise_to(_Atomic uint64_t *word, _Atomic uint64_t *source)
{
    for (int tries = 0; tries < TRIES_MAX; tries++) {
        uint64_t count = counter_count(atomic_load(source));
        uint64_t seen = atomic_load(word); /* above every count if it is frozen or released */
        if (seen >= count || atomic_compare_exchange_strong(word, &seen, count))
            return;
    }
}

void mirror_export(struct object_cell *cell)
{
    word_raise_to(&cell->extra, &cell->state);
}

uint64_t mirror_import(struct semaphore_cell *cell)
{
    if (atomic_load(&cell->gpu) & GPU_SIGNALLED)
        word_raise_to(&cell->object.state, &cell->object.extra);
    return counter_count(atomic_load(&cell->object.state));
}

uint64_t semaphore_peek(struct semaphore_cell *cell)
{
    uint64_t mirror = counter_count(atomic_load(&cell->object.extra));
    uint64_t state = atomic_load(&cell->object.state);
    return counter_count(MAX(state, mirror));
}

bool gpu_share_read(struct once_cell *cell, uint64_t state, struct gpu_share_value *value,
                    size_t *metadata_size)
{
    size_t size;

    if (once_phase(state) != ONCE_READY || !once_read(cell, state, value, sizeof(*value), &size))
        return false;
    *metadata_size = size - sizeof(value->share);
    return size >= sizeof(value->share) && value->share.magic == GPU_SHARE_MAGIC;
}
