#include "shm/spool.h"

struct spool_plan spool_plan(uint64_t ring_bytes, uint32_t heap_count, uint64_t limit)
{
    struct spool_plan plan = {.limit = MIN(MAX(limit, 1), LIMIT_MOST),
                              .heaps_at = ROUND_UP(ring_bytes, SPOOL_ALIGN),
                              .heap_count = heap_count};

    plan.chunk_size = ROUND_UP(plan.limit, (uint64_t)HEAP_CHUNKS * SPOOL_PAGE) / HEAP_CHUNKS;
    plan.chunk_count = spool_chunks_for(&plan, plan.limit);
    return plan;
}

uint32_t heap_find(struct heap *heap, const struct spool_plan *plan, uint32_t wanted)
{
    for (uint32_t chunk = 0, run = 0; chunk < plan->chunk_count; chunk++) {
        run = chunk_owner(atomic_load(&heap->chunks[chunk])) ? 0 : run + 1;
        if (run == wanted)
            return chunk + 1 - wanted;
    }
    return NO_CHUNK;
}

bool heap_take(struct heap *heap, uint32_t first, uint32_t count, uint64_t owner)
{
    for (uint32_t taken = 0; taken < count; taken++) {
        _Atomic uint64_t *chunk = &heap->chunks[first + taken];
        uint64_t word = atomic_load(chunk);
        if (chunk_owner(word) ||
            !atomic_compare_exchange_strong(chunk, &word,
                                            word | CHUNK_RECENT | owner << CHUNK_OWNER_SHIFT)) {
            heap_free(heap, first, taken, owner);
            return false;
        }
    }
    return true;
}

void heap_free(struct heap *heap, uint32_t first, uint32_t count, uint64_t owner)
{
    for (uint32_t chunk = first; chunk < HEAP_CHUNKS && chunk - first < count; chunk++) {
        uint64_t word = atomic_load(&heap->chunks[chunk]);
        if (chunk_owner(word) == owner)
            atomic_compare_exchange_strong(&heap->chunks[chunk], &word,
                                           word & (CHUNK_RECENT | CHUNK_PAGES));
    }
}
