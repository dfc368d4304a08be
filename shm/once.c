#include "shm/once.h"

#include <string.h>

#include "shm/kinds.h"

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

/*
 * A drop is one word, so that it is never torn: the member's reference, then the low bits of its
 * serial and of the generation. The cell's `extra` is the latest generation that was pushed out.
 */
#define DROP_SERIAL_BITS 16
#define DROP_GENERATION_BITS 24

static uint64_t low_bits(uint64_t number, unsigned count)
{
    return number & ((UINT64_C(1) << count) - 1);
}

/* How many generations before `generation` the drop was. */
static uint64_t drop_age(uint64_t drop, uint64_t generation)
{
    return drop ? low_bits(generation - drop, DROP_GENERATION_BITS) : UINT64_MAX;
}

/* During an outage members do this too, so a writer that comes late must change nothing. */
static void drop_record(struct once_cell *cell, uint64_t generation, uint64_t blame)
{
    uint64_t member =
        (uint64_t)mention_ref(blame) << DROP_SERIAL_BITS | low_bits(blame, DROP_SERIAL_BITS);
    uint64_t pushed_out = atomic_load(&cell->object.extra);
    uint64_t oldest = 0;
    size_t place = 0;

    for (size_t i = 0; i < DROPS_KEPT; i++) {
        uint64_t drop = atomic_load(&cell->drops[i]);
        if (drop_age(drop, generation) == 0)
            return;
        if (!i || drop_age(drop, generation) > drop_age(oldest, generation)) {
            oldest = drop;
            place = i;
        }
    }
    if (!once_holds(atomic_load(&cell->object.state), generation))
        return;
    if (oldest)
        atomic_compare_exchange_strong(&cell->object.extra, &pushed_out,
                                       generation - drop_age(oldest, generation));
    atomic_compare_exchange_strong(&cell->drops[place], &oldest,
                                   member << DROP_GENERATION_BITS |
                                       low_bits(generation, DROP_GENERATION_BITS));
}

void once_drop(struct once_cell *cell, uint64_t state, uint64_t blame)
{
    drop_record(cell, once_attempt(state), blame);
    once_move(cell, state, ONCE_CLEANING, once_owner(state));
}

/* The blame names nobody if the member's record has been reused. */
static uint64_t drop_blame(uint64_t drop, const struct catalog_header *catalog)
{
    uint64_t member = drop >> DROP_GENERATION_BITS;
    uint32_t ref = (uint32_t)(member >> DROP_SERIAL_BITS);
    const struct record *record = catalog_find(catalog, ref, RECORD_MEMBER);
    uint32_t serial = record ? atomic_load(&record->serial) : 0;

    bool same = low_bits(serial ^ member, DROP_SERIAL_BITS) == 0;
    return blame_make(same ? mention_make(ref, serial, 0) : 0, SHMSYNC_EPEERDIED);
}

uint64_t once_find_death(struct once_cell *cell, const struct catalog_header *catalog,
                         uint64_t generation)
{
    for (size_t i = 0; i < DROPS_KEPT; i++) {
        uint64_t drop = atomic_load(&cell->drops[i]);
        if (drop_age(drop, generation) == 0)
            return drop_blame(drop, catalog);
    }
    if (generation && generation <= atomic_load(&cell->object.extra))
        return blame_make(0, SHMSYNC_EPEERDIED);

    uint64_t blame = atomic_load(&cell->object.blame);
    return atomic_load(&cell->blamed_attempt) == generation ? blame : 0;
}

bool once_release(struct once_cell *cell, uint32_t handle, uint64_t blame, bool bound_only)
{
    uint64_t state = atomic_load(&cell->object.state);
    if (once_owner(state) != handle || (bound_only && once_phase(state) != ONCE_READY))
        return false;

    if (once_phase(state) != ONCE_READY)
        atomic_store(&cell->thread, 0);
    else if (blame)
        drop_record(cell, once_attempt(state), blame);
    if (blame) {
        atomic_store(&cell->object.blame, blame);
        atomic_store(&cell->blamed_attempt, once_attempt(state));
    }
    /* One try is enough: only a reset can take a bound value away first. */
    if (blame && bound_only)
        once_move(cell, state, ONCE_CLEANING, handle);
    else
        once_move(cell, state, blame ? ONCE_ABANDONED : ONCE_EMPTY, 0);
    return true;
}

/* ---- The three kinds that have this cell ---- */

static size_t size_of_cell(uint32_t size)
{
    (void)size;
    return sizeof(struct once_cell);
}

static bool release(void *cell, uint32_t size, uint32_t handle, uint64_t blame)
{
    (void)size;
    return once_release(cell, handle, blame, false);
}

const struct kind_rules once_rules = {.cell_size = size_of_cell, .release = release};
const struct kind_rules buffer_rules = {
    .flags = SHMSYNC_WRITABLE, .cell_size = size_of_cell, .release = release};
const struct kind_rules gpu_buffer_rules = {
    .flags = SHMSYNC_WRITABLE, .cell_size = size_of_cell, .release = release};
