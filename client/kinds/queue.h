/* A queue's handle, which all its threads may use at once; shm/queue.h has the protocol. */
#pragma once

#include "client/core/wait.h"
#include "client/kinds/spool.h"
#include "shm/queue.h"

struct shmsync_queue {
    struct handle handle;
    struct queue view;
    int64_t grace;
    _Atomic int64_t vacant_since; /* when a wait first found no worker, or 0 */
    struct spool spool;

    /*
     * Above 0 for a queue like multiprocessing's. Senders wait while this many jobs do, and a last
     * worker that left cleanly ends no wait.
     */
    uint32_t depth;
};

/* What the `opaque` words of a call and of a job hold. */
enum {
    OPAQUE_SLOT,   /* 1 + its number; 0 once the call is closed or the job is over */
    OPAQUE_PARCEL, /* of the request, or of the part that is lent */
    OPAQUE_LENT,   /* the lines of that part, or 0 if none is lent */
    OPAQUE_FORM,   /* a job's: that of its message */
    OPAQUE_BLAME,  /* and of the worker that died with it */
    OPAQUE_SPAN,   /* its number in the recording, or 0 */
};

/* These are the public calls, with a form (shm/spool.h). WAIT_PENDING: the queue is too deep. */
int call_send(shmsync_call *call, size_t size, uint8_t form, uint64_t flags);
int job_commit(shmsync_job *job, size_t size, uint8_t form, bool last);

/* As shmsync_job_reserve(), but it sets `*data` to NULL if nobody wants the reply. */
int job_reserve(shmsync_job *job, size_t size, int64_t timeout, void **data);

/* Ends the loan of the last part, if there is one, which makes room for the worker. */
void call_return_part(shmsync_call *call);

/* Puts a job back at the front, as if this worker had closed. */
void job_give_back(shmsync_job *job);

/* The same, but it counts as an attempt. Returns false, and keeps a job that can have no other. */
bool job_retry(shmsync_job *job);

/* Waits until every job is over. */
int queue_wait_empty(shmsync_queue *queue, int64_t timeout);

/* The target, for kind_start(), of a wait for a reply or for room for `size` bytes of one. */
static inline uint64_t job_target(const uint64_t *opaque, uint64_t size)
{
    return MIN(size, LIMIT_MOST + 1) << 20 | opaque[OPAQUE_SLOT];
}

/* ---- For the kind's own files ---- */

static inline struct slot *slot_at(const shmsync_queue *queue, uint64_t opaque_slot)
{
    return &queue->view.cell->slots[MIN((opaque_slot & 0xfffff) - 1, queue->view.slots - 1)];
}

static inline struct slot *slot_of(const struct wait *wait)
{
    return (struct slot *)((char *)wait->bed - offsetof(struct slot, bed));
}

static inline char *slot_area(const shmsync_queue *queue, const struct slot *slot)
{
    return RELAXED_LOAD(&queue->spool.data) + (size_t)slot_number(&queue->view, slot) * AREA_SIZE;
}

/* The entry of the reply that starts after `lines`. */
static inline struct entry *slot_entry(const shmsync_queue *queue, const struct slot *slot,
                                       uint32_t lines)
{
    return (struct entry *)(slot_area(queue, slot) + AREA_RING_AT +
                            lines * (size_t)CACHE_LINE % AREA_RING_SIZE);
}

int slot_reserve_slowly(shmsync_queue *queue, struct slot *slot, size_t end);

/* For the slot's owner: makes sure that its area can be written up to `end`. */
static inline int slot_reserve(shmsync_queue *queue, struct slot *slot, size_t end)
{
    return LIKELY(end <= RELAXED_LOAD(&slot->reserved)) ? 0 : slot_reserve_slowly(queue, slot, end);
}

/* For the same: as spool_take(). */
int slot_take_chunks(shmsync_queue *queue, struct slot *slot, uint32_t heap, size_t size,
                     uint32_t *chunk);

/* Frees the chunks of a part of the reply, but for those of its first `kept` bytes. */
void slot_free_part(shmsync_queue *queue, struct slot *slot, uint64_t parcel, size_t kept);

/* Follows the freeing of a slot. */
static inline void queue_ask_trim(shmsync_queue *queue, bool had_chunks)
{
    if (UNLIKELY(had_chunks))
        spool_ask_trim(&queue->handle, queue->view.cell->heaps);
}

/* As recorder_keep(), for a job's send or for the work on it. */
uint64_t queue_record(shmsync_queue *queue, enum span_type type, uint64_t job, int64_t start,
                      int64_t end, uint8_t flags);

/* The blame of the last worker while no other has come, or 0. */
uint64_t queue_vacancy(shmsync_queue *queue);

/* Ends a pending step that needs a worker. It fails if the `vacancy` has outlasted the grace. */
int queue_heed_vacancy(struct wait *wait, uint64_t vacancy);

/* Appends to a timeout's message who is there to work. */
void queue_explain_workers(shmsync_queue *queue, char *message);

/* What a wait that takes turns owes the line, if there is more for others. */
static inline void queue_pass_wake_on(struct wait *wait, bool (*is_more)(shmsync_queue *queue))
{
    if (line_arm(wait_bed(wait)) && is_more((shmsync_queue *)wait->handle))
        line_wake_two(wait_bed(wait));
}

/* The starts of its pollable waits; see kind.h. */
int queue_start_room(struct handle *handle, uint64_t size, shmsync_poller *poller, uint64_t tag);
int queue_start_empty(struct handle *handle, uint64_t unused, shmsync_poller *poller, uint64_t tag);
int queue_start_reply(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag);
int queue_start_job(struct handle *handle, uint64_t unused, shmsync_poller *poller, uint64_t tag);
int queue_start_caller(struct handle *handle, uint64_t target, shmsync_poller *poller,
                       uint64_t tag);
