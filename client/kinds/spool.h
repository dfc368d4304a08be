/* A handle's mapping of its object's spool (shm/spool.h), and the copying of messages. */
#pragma once

#include <string.h>

#include "client/core/backup.h"
#include "client/core/handle.h"
#include "shm/spool.h"

struct spool {
    _Atomic(char *) data; /* NULL until it is mapped */
    struct spool_plan plan;
    struct backup backup; /* its `cell` is NULL until it is fetched */
};

/* Gets the descriptor from the daemon, for as long as the connect timeout allows. */
int spool_fetch(struct spool *spool, struct handle *handle);

/* Maps it, once the object has its terms. */
int spool_map(struct spool *spool, const struct handle *handle, struct spool_plan plan,
              bool writable);

/* Accepts one that is all zeros, and leaves it so. */
void spool_close(struct spool *spool, const struct handle *handle);

/* Makes sure that the bytes `from` up to `to` can be written. */
int spool_reserve(const struct spool *spool, const struct handle *handle, size_t from, size_t to);

/*
 * Takes chunks of heap `number` for `size` bytes, with their memory. Returns 1 and sets `*chunk`,
 * or 0 if there is no room. `heaps` is the object's first.
 */
int spool_take(const struct spool *spool, struct handle *handle, struct heap *heaps,
               uint32_t number, size_t size, uint64_t owner, uint32_t *chunk);

static inline bool spool_has_room(const struct spool *spool, struct heap *heap, size_t size)
{
    return heap_find(heap, &spool->plan, spool_chunks_for(&spool->plan, size)) != NO_CHUNK;
}

static inline char *spool_chunk(const struct spool *spool, uint32_t heap, uint32_t chunk)
{
    return RELAXED_LOAD(&spool->data) + spool_chunk_at(&spool->plan, heap, chunk);
}

/* After chunks were freed: has the daemon give their memory back in time. */
static inline void spool_ask_trim(const struct handle *handle, struct heap *heaps)
{
    if (!atomic_load(&heaps->attended))
        space_ask_review(handle->space, handle->ref);
}

COLD int spool_fail_too_large(const struct spool *spool, const struct handle *handle, size_t size);
COLD int spool_fail_damaged(const struct handle *handle);
COLD int spool_fail_capacity(const struct handle *handle, size_t size, size_t capacity);

static inline int spool_check_size(const struct spool *spool, const struct handle *handle,
                                   size_t size)
{
    return LIKELY(size <= spool->plan.limit) ? 0 : spool_fail_too_large(spool, handle, size);
}

/*
 * Finds the message of a parcel, which may be nonsense: in heap `heap`, or else at `bytes`, where
 * up to `most` can be.
 */
static inline int spool_find(const struct spool *spool, const struct handle *handle,
                             uint64_t parcel, uint32_t heap, const char *bytes, size_t most,
                             shmsync_piece *message)
{
    uint32_t chunk = parcel_chunk(parcel);

    if (UNLIKELY(chunk != NO_CHUNK)) {
        if (chunk >= spool->plan.chunk_count)
            return negative(spool_fail_damaged(handle));
        bytes = spool_chunk(spool, heap, chunk);
        most = (spool->plan.chunk_count - chunk) * spool->plan.chunk_size;
    }
    if (UNLIKELY(parcel_size(parcel) > most))
        return negative(spool_fail_damaged(handle));
    *message = (shmsync_piece){bytes, parcel_size(parcel)};
    return 0;
}

/* Adds up their sizes, to SIZE_MAX at most. */
static inline int pieces_measure(const shmsync_piece *pieces, size_t count, size_t *size)
{
    *size = 0;
    for (size_t i = 0; i < count; i++) {
        if (UNLIKELY(!pieces || (!pieces[i].data && pieces[i].size)))
            return fail_null("the message");
        if (UNLIKELY(__builtin_add_overflow(*size, pieces[i].size, size)))
            *size = SIZE_MAX;
    }
    return 0;
}

static inline void pieces_copy(void *to, const shmsync_piece *pieces, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].size)
            to = mempcpy(to, pieces[i].data, pieces[i].size);
    }
}

static inline int reserved_check(const uint64_t words[4])
{
    return words[0] | words[1] | words[2] | words[3]
               ? FAIL(SHMSYNC_EINVAL, "the reserved words of the options must be zero")
               : 0;
}
