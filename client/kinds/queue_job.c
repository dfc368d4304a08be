/* A worker's answer to a job. */
#include "client/core/poller.h"
#include "client/kinds/queue.h"

static COLD int fail_over(const shmsync_job *job)
{
    if (!job || !job->queue)
        return fail_null("the job");
    return FAIL(SHMSYNC_EPERM, "job %lu is over, and no longer this worker's", job->id);
}

/* The struct may be a stale copy, whose slot has another job by now. */
static ALWAYS_INLINE int job_check(const shmsync_job *job, struct slot **slot)
{
    if (UNLIKELY(!job || !job->opaque[OPAQUE_SLOT]))
        return negative(fail_over(job));
    int result = handle_check(&job->queue->handle);
    if (UNLIKELY(result < 0))
        return result;

    *slot = slot_at(job->queue, job->opaque[OPAQUE_SLOT]);
    uint64_t word = atomic_load(&(*slot)->word);
    return LIKELY(job_phase(word) == JOB_TAKEN && job_handle(word) == job->queue->handle.ref &&
                  RELAXED_LOAD(&(*slot)->ticket) == job->id)
               ? 0
               : negative(fail_over(job));
}

/* Ends the loan of a part, and frees the chunks reserved beyond its first `sent` bytes. */
static void part_unlend(shmsync_job *job, struct slot *slot, size_t sent)
{
    if (UNLIKELY(job->opaque[OPAQUE_LENT] && parcel_chunk(job->opaque[OPAQUE_PARCEL]) != NO_CHUNK))
        slot_free_part(job->queue, slot, job->opaque[OPAQUE_PARCEL], sent);
    job->opaque[OPAQUE_LENT] = 0;
}

/* Replaces the span that was kept, without an end, when the job was taken. */
static NOINLINE void span_finish(const shmsync_job *job, struct slot *slot, bool failed)
{
    struct recording *recording = recording_of(job->queue->handle.arena);

    recorder_withdraw(recording, job->opaque[OPAQUE_SPAN]);
    queue_record(job->queue, SPAN_JOB, job->id, RELAXED_LOAD(&slot->moved_at), clock_now(),
                 failed ? SPAN_FAILED : 0);
}

static ALWAYS_INLINE void job_answer(shmsync_job *job, struct slot *slot, enum job_phase phase,
                                     uint32_t lines)
{
    uint32_t heaps = RELAXED_LOAD(&slot->heaps);

    if (UNLIKELY(job->opaque[OPAQUE_SPAN]) && phase != JOB_TAKEN)
        span_finish(job, slot, phase == JOB_FAILED);
    queue_answer(&job->queue->view, slot, phase, lines);
    if (phase != JOB_TAKEN) {
        job->opaque[OPAQUE_SLOT] = 0;
        queue_ask_trim(job->queue, heaps);
    }
}

/* ---- Waiting for room ---- */

static uint64_t span_of(size_t size)
{
    return size > AREA_MESSAGE_MOST ? AREA_LARGE_SPAN : entry_span(size);
}

static bool ring_has_room(struct slot *slot, uint64_t word, size_t size)
{
    uint64_t unread = (job_written(word) - atomic_load(&slot->read)) & JOB_WRITTEN_MASK;
    return unread * CACHE_LINE + span_of(size) <= AREA_RING_SIZE;
}

/* `memo` is the size of the part. */
static int step(struct wait *wait)
{
    shmsync_queue *queue = (shmsync_queue *)wait->handle;
    struct queue_cell *cell = queue->view.cell;
    uint64_t word = atomic_load(&slot_of(wait)->word);

    if (!job_is_awaited(word) || job_phase(word) != JOB_TAKEN)
        return 0;
    if (!ring_has_room(slot_of(wait), word, wait->memo))
        return WAIT_PENDING;
    if (wait->memo <= AREA_MESSAGE_MOST)
        return 0;
    if (wait->since)
        atomic_store(&cell->room.state, true);

    /* Replies that are unread get only half of the heap, so that they cannot stall the rest. */
    const struct spool_plan *plan = &queue->spool.plan;
    bool unread = slot_has_part(slot_of(wait), word);
    uint32_t chunk =
        heap_find(&cell->heaps[HEAP_OF_REPLIES], plan, spool_chunks_for(plan, wait->memo));
    return chunk <= plan->chunk_count / (unread ? 2 : 1) ? 0 : WAIT_PENDING;
}

/* Only a daemon frees what a dead caller had, but the worker need not wait for that. */
static int heed_patrol(struct wait *wait)
{
    return handle_find_death(wait->handle, RELAXED_LOAD(&slot_of(wait)->sender)) ? 0 : WAIT_PENDING;
}

static void explain(struct wait *wait, char *message)
{
    if (ring_has_room(slot_of(wait), atomic_load(&slot_of(wait)->word), wait->memo)) {
        text_append(message, MESSAGE_SIZE, ", whose limit is taken up by replies that are unread");
        return;
    }
    text_append(message, MESSAGE_SIZE, ": the reply to job %lu has not been read so far by ",
                wait->target);
    handle_describe_holder(wait->handle, RELAXED_LOAD(&slot_of(wait)->sender), message);
}

static struct wait wait_for_caller(shmsync_queue *queue, struct slot *slot, size_t size)
{
    static const struct wait_type type = {.goal = GOAL_CALLER,
                                          .step = step,
                                          .explain = explain,
                                          .heed_patrol = heed_patrol,
                                          .solitary = true};
    return (struct wait){.type = &type,
                         .handle = &queue->handle,
                         .target = RELAXED_LOAD(&slot->ticket),
                         .bed = &slot->bed,
                         .memo = size};
}

int queue_start_caller(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    shmsync_queue *queue = (shmsync_queue *)handle;
    struct wait wait = wait_for_caller(queue, slot_at(queue, target), target >> 20);
    return handle_check_cancellable(handle)
               ?: spool_check_size(&queue->spool, handle, wait.memo) ?: poller_start(poller, &wait, tag);
}

int shmsync_job_poll_async(shmsync_job *job, size_t size, shmsync_poller *poller, uint64_t tag)
{
    struct slot *slot = NULL;
    return job_check(job, &slot)
               ?: queue_start_caller(&job->queue->handle, job_target(job->opaque, size), poller,
                                     tag);
}

static bool is_wanted(shmsync_queue *queue, struct slot *slot)
{
    return job_is_awaited(atomic_load(&slot->word)) &&
           !(UNLIKELY(patrol_is_out(&queue->handle.arena->patrol)) &&
             handle_find_death(&queue->handle, RELAXED_LOAD(&slot->sender)));
}

/* Returns 1 when there is room, with chunks if the part needs them, or 0 when nobody wants it. */
static NOINLINE int room_wait(shmsync_queue *queue, struct slot *slot, size_t size, int64_t timeout,
                              uint32_t *chunk)
{
    int64_t deadline = deadline_of(timeout);
    int result = timeout_check(timeout);

    while (result == 0) {
        struct wait wait = wait_for_caller(queue, slot, size);
        result = wait_run(&wait, time_left(deadline));
        if (result < 0 || !is_wanted(queue, slot))
            return result;
        if (ring_has_room(slot, atomic_load(&slot->word), size))
            result = size <= AREA_MESSAGE_MOST
                         ? 1
                         : slot_take_chunks(queue, slot, HEAP_OF_REPLIES, size, chunk);
    }
    return result;
}

/* ---- Replying ---- */

int job_reserve(shmsync_job *job, size_t size, int64_t timeout, void **data)
{
    uint32_t chunk = NO_CHUNK;
    struct slot *slot = NULL;

    int result =
        job_check(job, &slot) ?: spool_check_size(&job->queue->spool, &job->queue->handle, size);
    if (UNLIKELY(result < 0))
        return result;

    shmsync_queue *queue = job->queue;
    uint64_t word = atomic_load(&slot->word);
    part_unlend(job, slot, 0);
    *data = NULL;
    if (UNLIKELY(!job_is_awaited(word)))
        return 0;

    struct entry *entry = slot_entry(queue, slot, job_written(word));
    result =
        slot_reserve(queue, slot, (size_t)((char *)entry - slot_area(queue, slot)) + span_of(size));
    if (UNLIKELY(result < 0))
        return result;
    if (UNLIKELY(size > AREA_MESSAGE_MOST || !ring_has_room(slot, word, size)) &&
        (result = room_wait(queue, slot, size, timeout, &chunk)) <= 0)
        return result;

    job->opaque[OPAQUE_PARCEL] = parcel_make(size, 0, chunk);
    job->opaque[OPAQUE_LENT] = true;
    *data = chunk == NO_CHUNK ? entry->bytes : spool_chunk(&queue->spool, HEAP_OF_REPLIES, chunk);
    return 0;
}

int shmsync_job_reserve(shmsync_job *job, size_t size, int64_t timeout_ns, void **data)
{
    int result =
        data ? job_reserve(job, size, timeout_ns, data) : fail_null("the place for the address");
    return result == 0 && !*data
               ? FAIL(SHMSYNC_ECANCELED, "nobody wants the reply to job %lu; finish it", job->id)
               : result;
}

int job_commit(shmsync_job *job, size_t size, uint8_t form, bool last)
{
    struct slot *slot = NULL;

    int result = job_check(job, &slot);
    if (UNLIKELY(result < 0))
        return result;
    if (UNLIKELY(!job->opaque[OPAQUE_LENT] || size > parcel_size(job->opaque[OPAQUE_PARCEL])))
        return FAIL(SHMSYNC_EINVAL, "job %lu has not reserved %zu bytes", job->id, size);

    uint64_t parcel = parcel_make(size, form, parcel_chunk(job->opaque[OPAQUE_PARCEL]));
    RELAXED_STORE(&slot_entry(job->queue, slot, job_written(atomic_load(&slot->word)))->parcel,
                  parcel);
    part_unlend(job, slot, size);
    job_answer(job, slot, last ? JOB_REPLIED : JOB_TAKEN,
               (uint32_t)(part_span(parcel) / CACHE_LINE));
    return 0;
}

int shmsync_job_commit(shmsync_job *job, size_t size, int last)
{
    return job_commit(job, size, 0, last);
}

int shmsync_job_sendv(shmsync_job *job, const shmsync_piece *pieces, size_t count, int last,
                      int64_t timeout_ns)
{
    size_t size;
    void *data;

    int result = pieces_measure(pieces, count, &size) ?: job_reserve(job, size, timeout_ns, &data);
    if (UNLIKELY(result < 0))
        return result;
    if (!data)
        return last ? shmsync_job_finish(job) : 0;
    pieces_copy(data, pieces, count);
    return job_commit(job, size, 0, last);
}

int shmsync_job_send(shmsync_job *job, const void *data, size_t size, int64_t timeout_ns)
{
    return shmsync_job_sendv(job, &(shmsync_piece){data, size}, 1, false, timeout_ns);
}

int shmsync_job_reply(shmsync_job *job, const void *data, size_t size, int64_t timeout_ns)
{
    return shmsync_job_sendv(job, &(shmsync_piece){data, size}, 1, true, timeout_ns);
}

/* ---- Ending ---- */

int shmsync_job_finish(shmsync_job *job)
{
    struct slot *slot = NULL;

    int result = job_check(job, &slot);
    if (result == 0)
        job_answer(job, slot, JOB_FINISHED, 0);
    return result;
}

int shmsync_job_fail(shmsync_job *job, const char *text)
{
    struct slot *slot = NULL;

    int result = job_check(job, &slot);
    if (result < 0)
        return result;
    text_clean(slot_area(job->queue, slot), AREA_TEXT_SIZE, text ? text : "no reason was given");
    atomic_fetch_add(&job->queue->view.cell->failed, 1);
    job_answer(job, slot, JOB_FAILED, 0);
    return 0;
}

static void job_return(shmsync_job *job, int code)
{
    shmsync_space *space = job->queue->handle.space;

    if (job->opaque[OPAQUE_SLOT] && !space_is_forked(space) && !atomic_load(&space->abandoned)) {
        struct slot *slot = slot_at(job->queue, job->opaque[OPAQUE_SLOT]);
        bool had_chunks = RELAXED_LOAD(&slot->heaps);
        if (job->opaque[OPAQUE_SPAN])
            span_finish(job, slot, true);
        queue_take_back(&job->queue->view, slot, blame_make(space->member, code));
        queue_ask_trim(job->queue, had_chunks);
    }
    job->opaque[OPAQUE_SLOT] = 0;
}

void job_give_back(shmsync_job *job)
{
    job_return(job, SHMSYNC_ECLOSED);
}

bool job_retry(shmsync_job *job)
{
    struct slot *slot = NULL;
    bool may = job_check(job, &slot) == 0 &&
               queue_would_retry(&job->queue->view, atomic_load(&slot->word),
                                 blame_make(job->queue->handle.space->member, SHMSYNC_EABORTED));
    if (may)
        job_return(job, SHMSYNC_EABORTED);
    return may;
}

int shmsync_job_cancelled(const shmsync_job *job)
{
    struct slot *slot = NULL;
    return job_check(job, &slot)
               ?: (atomic_load(&slot->word) & JOB_CALLED) && !is_wanted(job->queue, slot);
}
