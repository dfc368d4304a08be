#include "shm/channel.h"

#include "shm/kinds.h"

uint32_t channel_backlog(struct channel_cell *cell, uint32_t readers, uint64_t sent)
{
    uint32_t most = 0;

    for (uint32_t rank = 0; rank < readers; rank++) {
        uint32_t behind = channel_behind(cell, rank, sent);
        most = MAX(most, behind);
    }
    return most;
}

uint64_t channel_lag(struct channel_cell *cell, uint32_t readers, uint64_t position)
{
    uint32_t most = 0;

    for (uint32_t rank = 0; rank < readers; rank++) {
        uint32_t lines = (uint32_t)(position / CACHE_LINE) -
                         (uint32_t)(atomic_load(channel_cursor(cell, rank)) >> 32);
        if (lines > most && atomic_load(&cell->ends[rank]) != END_CLOSED)
            most = lines;
    }
    return (uint64_t)most * CACHE_LINE;
}

void channel_free_read(struct channel_cell *cell, uint32_t readers)
{
    uint64_t sent = atomic_load(&cell->sent);
    uint64_t finished = sent - channel_backlog(cell, readers, sent);

    for (uint32_t chunk = 0; chunk < HEAP_CHUNKS; chunk++) {
        uint64_t owner = chunk_owner(atomic_load(&cell->heap.chunks[chunk]));
        if (owner && owner != HEAP_TRIMMER && (int32_t)(uint32_t)(finished - owner) >= 0)
            heap_free(&cell->heap, chunk, 1, owner);
    }
}

void channel_close_if_deserted(struct channel_cell *cell, uint32_t readers)
{
    for (uint32_t rank = 0; rank < readers; rank++) {
        if (atomic_load(&cell->ends[rank]) != END_CLOSED)
            return;
    }
    if (readers)
        counter_end(&cell->object, atomic_load(&cell->last_closer));
}

bool channel_leave(struct channel_cell *cell, uint32_t readers, uint32_t rank, uint32_t ref,
                   uint64_t blame)
{
    /* From here on nobody can take the end over. */
    uint32_t end = ref;
    if (!atomic_compare_exchange_strong(&cell->ends[rank], &end, ref | END_USED) &&
        end != (ref | END_USED))
        return false;

    if (rank == WRITER_RANK || mention_tag(blame) != -SHMSYNC_ECLOSED)
        counter_end(&cell->object, blame);
    else
        atomic_store(&cell->last_closer, blame);
    atomic_store(&cell->ends[rank], END_CLOSED);
    channel_close_if_deserted(cell, MIN(readers, SHMSYNC_GROUP_MAX));
    return true;
}

/* ---- Rules ---- */

static size_t size_of_cell(uint32_t readers)
{
    (void)readers; /* a reader may create it before the writer has said how many there are */
    return sizeof(struct channel_cell);
}

static int check(const struct wire_request *open, struct failure *failure)
{
    if (!(open->flags & HANDLE_SIGNALER) && (open->rank >= SHMSYNC_GROUP_MAX || open->size))
        return failure_set(failure, SHMSYNC_EINVAL,
                           "a reader of channel '%s' needs a rank of 0 to %u, not %u", open->name,
                           SHMSYNC_GROUP_MAX - 1, open->rank);
    if ((open->flags & HANDLE_SIGNALER) &&
        (open->size < 1 || open->size > SHMSYNC_GROUP_MAX || open->rank != WRITER_RANK))
        return failure_set(failure, SHMSYNC_EINVAL, "channel '%s' needs 1 to %u readers, not %u",
                           open->name, SHMSYNC_GROUP_MAX, open->size);
    return 0;
}

static bool close_end(void *cell, uint32_t readers, const struct handle_record *handle,
                      uint32_t ref, uint64_t member)
{
    return channel_leave(cell, readers, handle->rank, ref, blame_make(member, SHMSYNC_ECLOSED));
}

static void wake(const struct catalog_header *catalog, struct arena_header *arena, void *cell,
                 uint32_t readers)
{
    (void)readers;
    wake_notify(catalog, arena, &((struct channel_cell *)cell)->room);
}

const struct kind_rules channel_rules = {
    .feature = FEATURE_MESSAGES,
    .flags = SHMSYNC_RENEW | HANDLE_SIGNALER | HANDLE_ONLOOKER,
    .unit = "reader",
    .terms = {[TERM_LIMIT] = {"a limit", LIMIT_USUAL, LIMIT_MOST},
              [TERM_CAPACITY] = {"a capacity", CAPACITY_USUAL, CAPACITY_MOST}},
    .cell_size = size_of_cell,
    .check = check,
    .close = close_end,
    .wake = wake,
};
