#include "shm/once.h"

#include <string.h>

#define WORD sizeof(uint64_t)

bool once_take(struct once_cell *cell, uint64_t state, uint32_t handle)
{
    uint64_t running = once_state(ONCE_RUNNING, handle, once_attempt(state) + 1);
    return atomic_compare_exchange_strong(&cell->object.state, &state, running);
}

bool once_move(struct once_cell *cell, uint64_t state, enum once_phase phase, uint32_t owner)
{
    uint64_t next = once_state(phase, owner, once_attempt(state));
    return atomic_compare_exchange_strong(&cell->object.state, &state, next);
}

/*
 * The value's words are stored with release order and loaded with acquire order. So a reader that
 * sees any word of a later attempt also sees the RUNNING state that came before that word.
 */
void once_write(struct once_cell *cell, const void *value, size_t size)
{
    for (size_t done = 0; done < size; done += WORD) {
        uint64_t word = 0;
        memcpy(&word, (const char *)value + done, MIN(WORD, size - done));
        atomic_store_explicit(&cell->value[done / WORD], word, memory_order_release);
    }
    atomic_store(&cell->size, size);
}

bool once_read(struct once_cell *cell, uint64_t state, void *value, size_t capacity, size_t *size)
{
    uint64_t stored = atomic_load(&cell->size);
    *size = MIN(stored, SHMSYNC_VALUE_MAX);

    for (size_t done = 0; *size <= capacity && done < *size; done += WORD) {
        uint64_t word = atomic_load_explicit(&cell->value[done / WORD], memory_order_acquire);
        memcpy((char *)value + done, &word, MIN(WORD, *size - done));
    }
    return atomic_load(&cell->object.state) == state;
}

void once_release(struct once_cell *cell, uint32_t handle, uint64_t blame, bool bound_only)
{
    uint64_t state = atomic_load(&cell->object.state);
    if (once_owner(state) != handle || (bound_only && once_phase(state) != ONCE_READY))
        return;

    if (once_phase(state) != ONCE_READY)
        atomic_store(&cell->thread, 0);
    if (blame) {
        atomic_store(&cell->object.blame, blame);
        atomic_store(&cell->blamed_attempt, once_attempt(state));
    }
    /* One try is enough: only a reset can take a bound value away first. */
    if (blame && bound_only)
        once_move(cell, state, ONCE_CLEANING, handle);
    else
        once_move(cell, state, blame ? ONCE_ABANDONED : ONCE_EMPTY, 0);
}
