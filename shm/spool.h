/*
 * The spool: the sparse memfd that holds the messages of one channel or queue.
 *
 * It begins with the kind's own rings, and ends with its heaps, which take the messages that are
 * too large for those. A sender reserves memory before it writes there, so nobody meets SIGBUS.
 *
 * A heap is up to HEAP_CHUNKS equal chunks, with a word for each in the arena:
 *
 *   bits 24-63   its owner, as the kind numbers them; 0 if it is free; or HEAP_TRIMMER
 *   bit 23       it has been taken since the daemon last looked
 *   bits 0-22    how many of its pages are reserved, which they stay when it is freed
 *
 * A message takes the lowest run of free chunks that holds it, one compare-exchange at a time, so
 * memory that is reserved already is used first. Ownership is the state: whatever a death leaves
 * is freed by a pass over the words. The daemon gives back the pages of chunks that stay free.
 */
#pragma once

#include "shm/arena.h"

#define SPOOL_PAGE 4096U
#define SPOOL_ALIGN (UINT64_C(2) << 20) /* a huge page */
#define LIMIT_USUAL (UINT64_C(2) << 30)
#define LIMIT_MOST (UINT64_C(64) << 30)

#define HEAP_CHUNKS 1024U
#define HEAP_TRIMMER (UINT64_MAX >> CHUNK_OWNER_SHIFT)
#define CHUNK_OWNER_SHIFT 24
#define CHUNK_RECENT (UINT64_C(1) << 23)
#define CHUNK_PAGES (CHUNK_RECENT - 1)

struct heap {
    _Alignas(CACHE_LINE) _Atomic uint32_t attended; /* the daemon will look at it again unasked */
    _Alignas(CACHE_LINE) _Atomic uint64_t chunks[HEAP_CHUNKS];
};

/* Where things are in a spool. It follows from the object's record alone. */
struct spool_plan {
    uint64_t limit; /* the most that a message, and all in one heap together, may take */
    uint64_t heaps_at;
    uint64_t chunk_size;
    uint32_t chunk_count;
    uint32_t heap_count;
};

struct spool_plan spool_plan(uint64_t ring_bytes, uint32_t heap_count, uint64_t limit);

static inline uint64_t spool_chunk_at(const struct spool_plan *plan, uint32_t heap, uint32_t chunk)
{
    return plan->heaps_at + ((uint64_t)heap * plan->chunk_count + chunk) * plan->chunk_size;
}

static inline uint64_t spool_size(const struct spool_plan *plan)
{
    return spool_chunk_at(plan, plan->heap_count, 0);
}

/* The chunks for `size` bytes, which are within the limit. */
static inline uint32_t spool_chunks_for(const struct spool_plan *plan, uint64_t size)
{
    return (uint32_t)((size + plan->chunk_size - 1) / plan->chunk_size);
}

/*
 * A parcel is the word that describes a message.
 *
 *   bits 0-38    its size
 *   bit 39       it is in a channel's tray
 *   bits 40-47   its form, which a binding chooses: 0 for plain bytes
 *   bits 48-63   1 + its first chunk, or 0 if it is in no heap
 */
static inline uint64_t parcel_make(uint64_t size, uint8_t form, uint32_t chunk)
{
    return size | (uint64_t)form << 40 | (uint64_t)(chunk + 1) << 48;
}

#define PARCEL_IN_TRAY (UINT64_C(1) << 39)

static inline uint64_t parcel_size(uint64_t parcel)
{
    return parcel & (PARCEL_IN_TRAY - 1);
}

static inline uint8_t parcel_form(uint64_t parcel)
{
    return (uint8_t)(parcel >> 40);
}

#define NO_CHUNK UINT32_MAX

static inline uint32_t parcel_chunk(uint64_t parcel)
{
    return (uint32_t)(parcel >> 48) - 1;
}

/* What a ring holds for each message. Entries start on a cache line. */
struct entry {
    _Atomic uint64_t stamp; /* a channel's; see channel.h */
    _Atomic uint64_t parcel;
    char bytes[]; /* unless they are in a heap */
};

static inline uint64_t entry_span(uint64_t size)
{
    return ROUND_UP(sizeof(struct entry) + size, CACHE_LINE);
}

static inline uint64_t chunk_owner(uint64_t word)
{
    return word >> CHUNK_OWNER_SHIFT;
}

/* The first of `wanted` free chunks in a row, or NO_CHUNK. */
uint32_t heap_find(struct heap *heap, const struct spool_plan *plan, uint32_t wanted);

/* Takes such a run. After false another came first, and the caller wakes those who want room. */
bool heap_take(struct heap *heap, uint32_t first, uint32_t count, uint64_t owner);

/* Frees those of the `count` chunks from `first` that are `owner`'s. Repeating it is harmless. */
void heap_free(struct heap *heap, uint32_t first, uint32_t count, uint64_t owner);
