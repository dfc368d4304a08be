/*
 * A channel's handle; shm/channel.h has the protocol.
 *
 * Threads take turns at it. A send or a receive has the turn for as long as it takes, and a loan of
 * memory until it ends. The position moves only with the turn, and others may read it as a hint.
 */
#pragma once

#include "client/core/wait.h"
#include "client/kinds/spool.h"
#include "shm/channel.h"

struct shmsync_channel {
    struct handle handle;

    _Atomic uintptr_t turn;    /* the thread that has it, or 0 */
    _Atomic uint64_t position; /* of the next entry, in bytes since the first */
    _Atomic uint64_t offset;   /* the same, within the ring */
    uint64_t count;            /* of the messages before it */
    uint64_t parcel;           /* of the one that has the turn */
    uint64_t capacity;
    uint64_t space_id;
    uint64_t room_until; /* the writer's: no reader is in the way of entries that end by here */
    uint64_t reserved;   /* and how much of the ring and its spare room can be written */
    uint64_t tray_reserved;
    bool lent;
    struct spool spool;
};

/* These are the public calls, with a form (shm/spool.h). */
int channel_commit(shmsync_channel *channel, size_t size, uint8_t form);

static inline uint8_t channel_borrowed_form(const shmsync_channel *channel)
{
    return parcel_form(channel->parcel);
}

/* Ends a reader's loan, and leaves the message for the next call. */
void channel_unborrow(shmsync_channel *channel);

/* Before a close: leaves the end for another handle to open, unless this one has used it. */
void channel_vacate(shmsync_channel *channel);

/* ---- For the kind's own files ---- */

static inline struct channel_cell *channel_cell(const shmsync_channel *channel)
{
    return channel->handle.cell;
}

static inline bool channel_is_writer(const shmsync_channel *channel)
{
    return channel->handle.rank == WRITER_RANK;
}

static inline struct entry *channel_entry(const shmsync_channel *channel)
{
    return (struct entry *)(RELAXED_LOAD(&channel->spool.data) + RELAXED_LOAD(&channel->offset));
}

/* What a message of `size` bytes takes of the ring. It is 0 if it needs the heap. */
static inline uint64_t channel_span(const shmsync_channel *channel, uint64_t size)
{
    return entry_span(size) <= channel->capacity ? entry_span(size) : 0;
}

/* Whether the entry at a reader's position has been sent. It acquires the stamp's store. */
static inline bool channel_has_message(const shmsync_channel *channel)
{
    return atomic_load(&channel_entry(channel)->stamp) ==
           channel_stamp(channel->space_id, RELAXED_LOAD(&channel->position));
}

static inline bool channel_take_turn(shmsync_channel *channel)
{
    uintptr_t none = 0;
    return atomic_compare_exchange_strong(&channel->turn, &none, (uintptr_t)pthread_self());
}

void channel_wake_threads(shmsync_channel *channel);

/* It is also the full barrier between the caller's stores and its look for sleepers. */
static inline void channel_give_turn(shmsync_channel *channel)
{
    atomic_exchange(&channel->turn, 0);
    if (UNLIKELY(atomic_load(&channel->handle.note->waiters)))
        channel_wake_threads(channel);
}

/* Waits for a message, or room for `size` bytes. It then has the turn, and a writer a parcel. */
int channel_wait_turn(shmsync_channel *channel, size_t size, int64_t timeout);

/* Makes the handle's end its own for good, unless a child has taken it over. */
int channel_use_end(shmsync_channel *channel);

/* Maps a reader's spool, once the writer has made it ready. Returns WAIT_PENDING before that. */
int channel_map(shmsync_channel *channel);

int channel_start_poll(struct handle *handle, uint64_t size, shmsync_poller *poller, uint64_t tag);
int channel_start_connected(struct handle *handle, uint64_t unused, shmsync_poller *poller,
                            uint64_t tag);
