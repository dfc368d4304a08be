/*
 * A queue: each job goes to one worker at a time, oldest first, and outlives that worker.
 *
 * A job lives in a slot, from its first byte until its caller has the last of the reply. One word
 * says who owns the slot, and every hand-over is one atomic change of that word. So a process that
 * is stopped holds up only its own jobs, and the daemon can finish whatever a dead one began.
 *
 *   phase      with        owner        when that owner is gone
 *   FREE
 *   HELD       a handle    that one     freed. It was being written, or being freed.
 *   QUEUED     the ticket  the queue    freed, if its sender had not yet put it in the order
 *   FRONT      the ticket  the queue
 *   TAKEN      a handle    that worker  FRONT; or LOST, after a part or the last attempt
 *   the rest               the caller   freed
 *
 * A caller gives up by setting CANCELLED, whatever the phase. If that was TAKEN, the worker frees
 * the slot in the end. Otherwise nobody else can change the word any more, and the caller frees it.
 *
 * The order is a ring whose entries are a ticket and a slot. Tickets count from 1, and a job is
 * sent by the compare-exchange that enters the next one. `head` and `tail` are only places from
 * which to start looking, so a stale value costs time and nothing else. An entry whose slot is no
 * longer QUEUED with that ticket is passed over, and overwritten a lap later.
 *
 * A job is in FRONT, and outside the order, if a worker had it before, or if a whole lap of
 * cancelled jobs has followed it. While `front` is odd there may be one, and workers look through
 * the slots first. Whoever makes such a job, or passes over its entry, raises `front` afterwards.
 *
 * Each slot has an area in the spool (spool.h), for a short request and for a ring of the reply's
 * parts. The word counts the lines that the worker has written there, so a part is sent in the same
 * step that rules out another attempt. Longer requests and parts have a heap each, so that a queue
 * full of requests cannot keep them from being answered.
 *
 * The cell's `state` is the vacancy: 0, or the blame of the last worker while no other has come.
 */
#pragma once

#include "shm/line.h"
#include "shm/spool.h"

#define SLOTS_USUAL 1024U
#define SLOTS_MOST 65536U
#define ATTEMPTS_USUAL 3U
#define ATTEMPTS_MOST 255U
#define TICKETS_MOST (UINT64_MAX >> 16)

/* ---- A slot's area: the text of a failure, the request, the ring, and room to run past it ---- */

#define AREA_TEXT_SIZE 1024U
#define AREA_MESSAGE_MOST 7168U
#define AREA_RING_AT (AREA_TEXT_SIZE + AREA_MESSAGE_MOST)
#define AREA_RING_SIZE 65536U
#define AREA_SIZE 81920U

/* A part in the heap counts for this much, so that one unread reply cannot take every chunk. */
#define AREA_LARGE_SPAN 4096U

static inline uint64_t part_span(uint64_t parcel)
{
    return parcel_chunk(parcel) == NO_CHUNK ? entry_span(parcel_size(parcel)) : AREA_LARGE_SPAN;
}

enum {
    HEAP_OF_REQUESTS,
    HEAP_OF_REPLIES,
    QUEUE_HEAPS,
};

/* ---- A slot's word ---- */

enum job_phase {
    JOB_FREE,
    JOB_HELD,
    JOB_QUEUED,
    JOB_FRONT,
    JOB_TAKEN,
    JOB_REPLIED,  /* the last part is the reply itself */
    JOB_FINISHED, /* without one */
    JOB_FAILED,   /* the area has the text */
    JOB_LOST,     /* the slot's `blame` says with whom */
};

#define JOB_PHASE UINT64_C(0xf)
#define JOB_CALLED UINT64_C(0x10) /* the slot's `sender` wants a reply */
#define JOB_CANCELLED UINT64_C(0x20)
#define JOB_ANSWERED UINT64_C(0x40) /* a part has been sent */
#define JOB_ATTEMPT UINT64_C(0x100) /* bits 8-15 count the workers that had it before */
#define JOB_KEPT UINT64_C(0xfff0)   /* what a change of phase keeps */
#define JOB_WRITTEN_SHIFT 40        /* bits 16-63 are a ticket, or a handle and then this count */
#define JOB_WRITTEN_MASK ((UINT32_C(1) << 24) - 1)

static inline enum job_phase job_phase(uint64_t word)
{
    return (enum job_phase)(word & JOB_PHASE);
}

/* `word` in another phase, with a ticket or a handle. */
static inline uint64_t job_moved(uint64_t word, enum job_phase phase, uint64_t with)
{
    return (word & JOB_KEPT) | phase | with << 16;
}

static inline uint32_t job_handle(uint64_t word)
{
    return (uint32_t)(word >> 16) & REF_MASK;
}

static inline uint32_t job_written(uint64_t word)
{
    return (uint32_t)(word >> JOB_WRITTEN_SHIFT);
}

static inline uint32_t job_attempt(uint64_t word)
{
    return (uint8_t)(word / JOB_ATTEMPT) + 1U;
}

static inline bool job_is_awaited(uint64_t word)
{
    return (word & (JOB_CALLED | JOB_CANCELLED)) == JOB_CALLED;
}

static inline bool job_is_waiting(uint64_t word)
{
    return (job_phase(word) == JOB_QUEUED || job_phase(word) == JOB_FRONT) &&
           !(word & JOB_CANCELLED);
}

/* The owner writes all but `word` and `read` relaxed, and its change of `word` releases them. */
struct slot {
    _Alignas(CELL_ALIGN) _Atomic uint64_t word;
    _Atomic uint64_t ticket;
    _Atomic uint64_t parcel;   /* of the request */
    _Atomic uint64_t blame;    /* of the last worker that lost the job, or 0 */
    _Atomic int64_t moved_at;  /* when it was sent or last taken, for people to read */
    _Atomic uint32_t sender;   /* a handle */
    _Atomic uint32_t read;     /* the lines of the reply that the caller has finished */
    _Atomic uint32_t reserved; /* bytes of the area */
    _Atomic uint32_t heaps;    /* a bit for each in which it may own chunks, as 1 + its number */
    struct object_cell bed;    /* where its caller and its worker wait for each other */
};

/* Whether a part is unread. A job that was never taken has a ticket in place of the count. */
static inline bool slot_has_part(struct slot *slot, uint64_t word)
{
    return (word & JOB_ANSWERED) && job_written(word) != atomic_load(&slot->read);
}

/* The slots are followed by as many entries of the order, and then by a bit for each. */
struct queue_cell {
    struct object_cell object; /* workers sleep here. `extra` is one that was last seen alive. */
    struct object_cell room;   /* and senders here. `state` says that a worker wants chunks. */
    _Alignas(CELL_ALIGN) _Atomic uint64_t tail;
    _Alignas(CELL_ALIGN) _Atomic uint64_t head;
    _Atomic uint64_t front;
    _Atomic uint64_t failed; /* these three count jobs, for people to read */
    _Atomic uint64_t retried;
    _Atomic uint64_t dropped;
    struct heap heaps[QUEUE_HEAPS];
    struct slot slots[];
};

/* One process's view of a queue. */
struct queue {
    const struct catalog_header *catalog;
    struct arena_header *arena;
    struct queue_cell *cell;
    _Atomic uint64_t *order;
    _Atomic uint64_t *used; /* hints, which a slot's owner sets; a free slot's is clear */
    const char *areas;      /* where it has mapped the spool, or NULL */
    uint32_t slots;
    uint32_t lap; /* the entries of the order: a power of two, and no fewer than the slots */
    uint32_t attempts;
};

struct queue queue_of(const struct catalog_header *catalog, struct arena_header *arena,
                      const struct object_record *object);

static inline struct spool_plan queue_plan(uint32_t slots, const uint64_t terms[TERM_COUNT])
{
    return spool_plan((uint64_t)slots * AREA_SIZE, QUEUE_HEAPS, terms[TERM_LIMIT]);
}

static inline uint32_t slot_number(const struct queue *queue, const struct slot *slot)
{
    return (uint32_t)(slot - queue->cell->slots);
}

/* ---- Sending ---- */

/* The lowest free slot, or NULL. With a `handle` other than 0, that one holds it now. */
struct slot *queue_find_free(const struct queue *queue, uint32_t handle);

/* The ticket that the next job would get. */
uint64_t queue_next_ticket(const struct queue *queue);

/* Whether `depth` jobs wait ahead of `ticket`, where none was cancelled. 0 is no such limit. */
bool queue_is_deep(const struct queue *queue, uint64_t ticket, uint32_t depth);

/*
 * Sends the job in a slot that the caller holds, and wakes workers. `flags` is JOB_CALLED or 0.
 * Returns its ticket; or 0, and the slot is still held, if the queue is that deep.
 */
uint64_t queue_send(const struct queue *queue, struct slot *slot, uint64_t flags, uint32_t depth);

/* For the caller: returns queue_free(), or leaves that to the worker that has the job. */
bool queue_cancel(const struct queue *queue, struct slot *slot);

/* For a slot's owner. It wakes those who want room, and returns whether the slot had chunks. */
bool queue_free(const struct queue *queue, struct slot *slot);

/* For one who has freed chunks of the replies' heap: wakes the workers that found it full. */
void queue_wake_repliers(const struct queue *queue);

/* ---- Working ---- */

/* The oldest job, or NULL. With a `handle` other than 0, that one has it now, as `*word` says. */
struct slot *queue_find_job(const struct queue *queue, uint32_t handle, uint64_t *word);

/*
 * For the worker: moves its job on to `phase`, which may be JOB_TAKEN, with `lines` more of the
 * reply, and wakes the caller. It frees a job that is over and has none.
 */
void queue_answer(const struct queue *queue, struct slot *slot, enum job_phase phase,
                  uint32_t lines);

/* Whether the job would be tried again, if its worker ended as `blame` says. */
static inline bool queue_would_retry(const struct queue *queue, uint64_t word, uint64_t blame)
{
    return !(word & (JOB_CANCELLED | JOB_ANSWERED)) &&
           (mention_tag(blame) == -SHMSYNC_ECLOSED || job_attempt(word) < queue->attempts);
}

/* Takes a job from a worker. That counts as an attempt unless `blame` says that it closed. */
void queue_take_back(const struct queue *queue, struct slot *slot, uint64_t blame);

/* Gives up all that `handle` owns, once none of its threads can run. Repeating it is harmless. */
void queue_release(const struct queue *queue, uint32_t handle, uint64_t blame);

/* ---- Looking. These go by the hints, and are for people to read. ---- */

/* The slot in use after `slot`, the first if that is NULL, or NULL at the end. */
struct slot *queue_next_used(const struct queue *queue, const struct slot *slot);

/* How many jobs wait for a worker. */
uint32_t queue_count_waiting(const struct queue *queue);

/* ---- Workers ---- */

/* A worker's handle is handed on when a child opens a copy of it before it has asked for a job. */
enum duty {
    DUTY_OPENED,
    DUTY_HANDED_ON,
    DUTY_WORKING,
};

/* Whether callers can count on this handle, if its member is alive. */
static inline bool queue_is_worker(const struct handle_record *handle, struct handle_cell *note)
{
    uint64_t duty = atomic_load(&note->duty);
    return (handle->flags & HANDLE_SIGNALER) &&
           (duty == DUTY_WORKING || (duty == DUTY_OPENED && !(handle->flags & HANDLE_ONLOOKER)));
}

/* The vacancy as the catalog and the life words show it, for when no daemon runs. */
uint64_t queue_find_vacancy(const struct queue *queue, const struct object_record *object);
