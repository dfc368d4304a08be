/*
 * A channel: one writer, and readers that each get every message.
 *
 * Its spool (spool.h) starts with a ring of entries. The writer fills one and then stores its
 * stamp, and that one store sends the message: a death leaves it whole or absent. A reader watches
 * the stamp at its own position, so a short message crosses in a single cache line. A stamp is the
 * position mixed with the space's random id. Nothing from an earlier lap equals it, short of a
 * message that holds those 64 secret bits at that very place.
 *
 * An entry that starts near the end runs on past it, into as much spare room again, so each is in
 * one piece. One that would not fit the ring has its bytes in the heap, owned by its number.
 *
 * Last before the heap comes the tray, as large as the ring. A long message that is sent while none
 * is unread has its bytes there, and only counts in the ring. So readers that keep up meet the same
 * addresses every time, which stay in the cache.
 *
 * Each reader publishes its cursor when it is done with a message. The writer stays within
 * `capacity` of the slowest that has not closed, and a reader that has yet to open is at 0.
 *
 * The cell's `state` is a counter (counter.h) that stays 0, and freezes when the channel breaks or
 * closes. The writer looks there after it sends, and a reader before it looks at the stamp. So
 * every live reader gets each message whose send succeeded.
 *
 * The writer and each reader is an end, which has one word:
 *
 *   0                 nobody has opened it
 *   a handle's ref    that handle has it, but a child that was given a copy may take it over
 *   ref | END_USED    that handle has it for good
 *   END_CLOSED
 *
 * Only the death of the handle that has an end breaks the channel.
 */
#pragma once

#include "shm/counter.h"
#include "shm/spool.h"

#define CAPACITY_USUAL (UINT64_C(4) << 20)
#define CAPACITY_MOST (UINT64_C(1) << 30)
#define TRAY_LEAST (UINT64_C(64) << 10)

#define WRITER_RANK SHMSYNC_GROUP_MAX
#define END_USED (UINT32_C(1) << REF_BITS)
#define END_CLOSED (UINT32_C(2) << REF_BITS)

struct channel_cell {
    struct object_cell object;                   /* readers sleep here */
    struct object_cell room;                     /* and the writer here */
    _Alignas(CELL_ALIGN) _Atomic uint64_t sent;  /* for people to read */
    _Alignas(CELL_ALIGN) _Atomic uint32_t ready; /* the spool has its size, and its ring */
    _Atomic uint64_t last_closer;                /* the blame of the latest reader to close */
    _Atomic uint32_t ends[WRITER_RANK + 1];
    _Alignas(CELL_ALIGN) _Atomic uint64_t cursors[SHMSYNC_GROUP_MAX]; /* see channel_cursor() */
    struct heap heap;
};

static inline uint32_t channel_readers(const struct object_record *channel)
{
    return MIN(atomic_load(&channel->size), SHMSYNC_GROUP_MAX);
}

static inline uint64_t channel_capacity(const uint64_t terms[TERM_COUNT])
{
    return ROUND_UP(MIN(terms[TERM_CAPACITY], CAPACITY_MOST), CACHE_LINE);
}

static inline struct spool_plan channel_plan(const uint64_t terms[TERM_COUNT])
{
    return spool_plan(3 * channel_capacity(terms), 1, terms[TERM_LIMIT]);
}

static inline uint64_t channel_stamp(uint64_t space, uint64_t position)
{
    return (space | 1) ^ position;
}

/* Up to 64 readers have a pair of cache lines each. */
static inline _Atomic uint64_t *channel_cursor(struct channel_cell *cell, uint32_t rank)
{
    return &cell->cursors[rank % 64 * 16 + rank / 64];
}

/* A cursor is a position in cache lines above a count of messages, both modulo 2^32. */
static inline uint64_t cursor_make(uint64_t position, uint64_t count)
{
    return position / CACHE_LINE << 32 | (uint32_t)count;
}

/* How many of `sent` messages a reader has yet to finish. One that has just passed that is at 0. */
static inline uint32_t channel_behind(struct channel_cell *cell, uint32_t rank, uint64_t sent)
{
    int32_t behind = (int32_t)((uint32_t)sent - (uint32_t)atomic_load(channel_cursor(cell, rank)));
    return atomic_load(&cell->ends[rank]) == END_CLOSED ? 0 : (uint32_t)MAX(behind, 0);
}

/* The most that any reader is behind. */
uint32_t channel_backlog(struct channel_cell *cell, uint32_t readers, uint64_t sent);

/* How many bytes before `position` the slowest reader is. */
uint64_t channel_lag(struct channel_cell *cell, uint32_t readers, uint64_t position);

/* The owner, in the heap, of the message that has `count` before it. */
static inline uint64_t channel_owner(uint64_t count)
{
    return (uint64_t)(uint32_t)count + 1;
}

/* Frees the chunks of the messages that every reader has finished. Anyone may call it. */
void channel_free_read(struct channel_cell *cell, uint32_t readers);

/* Freezes the channel if every reader has closed. The caller wakes. */
void channel_close_if_deserted(struct channel_cell *cell, uint32_t readers);

/*
 * The handle `ref` has closed or died, as `blame` says. Returns whether it had that end, and then
 * the caller wakes. Repeating it is harmless.
 */
bool channel_leave(struct channel_cell *cell, uint32_t readers, uint32_t rank, uint32_t ref,
                   uint64_t blame);
