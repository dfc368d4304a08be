/* A caller's wait for its reply. */
#include "client/core/poller.h"
#include "client/kinds/queue.h"

static bool has_news(struct slot *slot, uint64_t word)
{
    return job_phase(word) > JOB_TAKEN || slot_has_part(slot, word);
}

static COLD int fail_lost(struct handle *handle, struct slot *slot, uint64_t word, uint64_t blame)
{
    shmsync_fault fault;

    if (space_has_ended(handle->space))
        return space_fail_ended(handle->space);
    catalog_read_blame(handle->space->catalog, blame, &fault);
    if (word & JOB_ANSWERED)
        return FAIL_FAULT(handle->space, &fault,
                          "job %lu of queue '%s' lost its worker in the middle of the reply",
                          RELAXED_LOAD(&slot->ticket), handle_name(handle));
    return FAIL_FAULT(handle->space, &fault,
                      "job %lu of queue '%s' lost its worker at attempt %u, which was the last",
                      RELAXED_LOAD(&slot->ticket), handle_name(handle), job_attempt(word));
}

/* ---- Waiting ---- */

/*
 * A worker that has closed may still finish its job, so the vacancy counts only if that worker has
 * died. The death is read before the word, so that a reply sent just before it is delivered.
 */
static int step(struct wait *wait)
{
    shmsync_queue *queue = (shmsync_queue *)wait->handle;
    struct slot *slot = slot_of(wait);
    uint64_t vacancy = queue_vacancy(queue);
    uint64_t word = atomic_load(&slot->word);

    if (has_news(slot, word))
        return 0;
    if (UNLIKELY(!job_is_awaited(word) || RELAXED_LOAD(&slot->ticket) != wait->target))
        return FAIL(SHMSYNC_ECLOSED, "the call was closed during the wait");
    if (job_phase(word) != JOB_TAKEN)
        return queue_heed_vacancy(wait, vacancy);

    bool doubtful = vacancy || patrol_is_out(&wait->handle->arena->patrol);
    uint64_t death = UNLIKELY(doubtful) ? handle_find_death(wait->handle, job_handle(word)) : 0;
    if (!death || atomic_load(&slot->word) != word)
        return queue_heed_vacancy(wait, 0);
    return queue_would_retry(&queue->view, word, death)
               ? queue_heed_vacancy(wait, vacancy)
               : fail_lost(wait->handle, slot, word, death);
}

static void explain(struct wait *wait, char *message)
{
    uint64_t word = atomic_load(&slot_of(wait)->word);

    if (job_phase(word) != JOB_TAKEN) {
        text_append(message, MESSAGE_SIZE, ", where no worker has job %lu", wait->target);
        queue_explain_workers((shmsync_queue *)wait->handle, message);
        return;
    }
    text_append(message, MESSAGE_SIZE, ": job %lu was taken %ld ms ago by ", wait->target,
                MAX(clock_now() - RELAXED_LOAD(&slot_of(wait)->moved_at), 0) / MILLISECOND);
    handle_describe_holder(wait->handle, job_handle(word), message);
}

static struct wait wait_for_reply(shmsync_queue *queue, struct slot *slot)
{
    static const struct wait_type type = {
        .goal = GOAL_REPLY, .step = step, .explain = explain, .solitary = true};
    return (struct wait){.type = &type,
                         .handle = &queue->handle,
                         .target = RELAXED_LOAD(&slot->ticket),
                         .bed = &slot->bed};
}

static NOINLINE int reply_wait(shmsync_queue *queue, struct slot *slot, int64_t timeout)
{
    struct wait wait = wait_for_reply(queue, slot);
    return wait_run(&wait, timeout);
}

/* ---- Reading ---- */

static int call_check(const shmsync_call *call)
{
    if (UNLIKELY(!call || !call->opaque[OPAQUE_SLOT] || !call->id))
        return FAIL(SHMSYNC_EINVAL, "this call has not been started, or has been closed");
    return handle_check_cancellable(&call->queue->handle);
}

static NOINLINE void part_return(shmsync_call *call, struct slot *slot)
{
    shmsync_queue *queue = call->queue;

    if (parcel_chunk(call->opaque[OPAQUE_PARCEL]) != NO_CHUNK)
        slot_free_part(queue, slot, call->opaque[OPAQUE_PARCEL], 0);
    atomic_store(&slot->read, (uint32_t)(RELAXED_LOAD(&slot->read) + call->opaque[OPAQUE_LENT]) &
                                  JOB_WRITTEN_MASK);
    call->opaque[OPAQUE_LENT] = 0;
    wake_notify(queue->view.catalog, queue->view.arena, &slot->bed);
}

void call_return_part(shmsync_call *call)
{
    if (call->opaque[OPAQUE_LENT])
        part_return(call, slot_at(call->queue, call->opaque[OPAQUE_SLOT]));
}

static ALWAYS_INLINE int part_lend(shmsync_call *call, struct slot *slot, uint64_t word,
                                   shmsync_piece *part)
{
    shmsync_queue *queue = call->queue;
    uint32_t read = RELAXED_LOAD(&slot->read);
    struct entry *entry = slot_entry(queue, slot, read);
    uint64_t parcel = RELAXED_LOAD(&entry->parcel);
    uint32_t lines = (uint32_t)(part_span(parcel) / CACHE_LINE);
    uint32_t unread = (job_written(word) - read) & JOB_WRITTEN_MASK;

    int result = spool_find(&queue->spool, &queue->handle, parcel, HEAP_OF_REPLIES, entry->bytes,
                            AREA_MESSAGE_MOST, part);
    if (UNLIKELY(result < 0 || lines > unread || unread > AREA_RING_SIZE / CACHE_LINE))
        return spool_fail_damaged(&queue->handle);
    call->opaque[OPAQUE_PARCEL] = parcel;
    call->opaque[OPAQUE_LENT] = lines;
    return job_phase(word) == JOB_REPLIED && lines == unread ? 0 : SHMSYNC_PART;
}

static COLD int fail_with_text(shmsync_queue *queue, struct slot *slot)
{
    char text[AREA_TEXT_SIZE] = "";

    memcpy(text, slot_area(queue, slot), sizeof(text) - 1);
    return FAIL(SHMSYNC_EFAILED, "job %lu of queue '%s' failed: %s", RELAXED_LOAD(&slot->ticket),
                handle_name(&queue->handle), text);
}

/* The first part's line then comes beside the word's, and not after it. */
static ALWAYS_INLINE bool glance(shmsync_queue *queue, struct slot *slot)
{
    __builtin_prefetch(slot_entry(queue, slot, 0));
    return has_news(slot, atomic_load(&slot->word));
}

int shmsync_call_next(shmsync_call *call, int64_t timeout_ns, shmsync_piece *part)
{
    int result = part ? call_check(call) : fail_null("the place for the part");
    if (UNLIKELY(result < 0))
        return result;

    shmsync_queue *queue = call->queue;
    struct slot *slot = slot_at(queue, call->opaque[OPAQUE_SLOT]);
    call_return_part(call);
    if (UNLIKELY(!GLANCE(&queue->handle, timeout_ns, glance(queue, slot))) &&
        (result = reply_wait(queue, slot, timeout_ns)) < 0)
        return result;

    uint64_t word = atomic_load(&slot->word);
    if (LIKELY(slot_has_part(slot, word)))
        return part_lend(call, slot, word, part);
    if (job_phase(word) == JOB_FAILED)
        return fail_with_text(queue, slot);
    if (job_phase(word) == JOB_LOST)
        return fail_lost(&queue->handle, slot, word, RELAXED_LOAD(&slot->blame));
    *part = (shmsync_piece){0};
    return 0;
}

int queue_start_reply(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    shmsync_queue *queue = (shmsync_queue *)handle;
    struct wait wait = wait_for_reply(queue, slot_at(queue, target));
    return handle_check_cancellable(handle) ?: poller_start(poller, &wait, tag);
}

int shmsync_call_poll_async(shmsync_call *call, shmsync_poller *poller, uint64_t tag)
{
    int result = call_check(call);
    if (result < 0)
        return result;
    call_return_part(call);
    return queue_start_reply(&call->queue->handle, call->opaque[OPAQUE_SLOT], poller, tag);
}

void shmsync_call_close(shmsync_call *call)
{
    if (!call || !call->opaque[OPAQUE_SLOT] || space_is_forked(call->queue->handle.space))
        return;

    struct slot *slot = slot_at(call->queue, call->opaque[OPAQUE_SLOT]);
    call->opaque[OPAQUE_SLOT] = 0;
    queue_ask_trim(call->queue, (call->id ? queue_cancel : queue_free)(&call->queue->view, slot));
}

/* ---- A whole call ---- */

int shmsync_queue_call(shmsync_queue *queue, const void *data, size_t size, void *reply,
                       size_t capacity, size_t *reply_size, int64_t timeout_ns)
{
    int64_t deadline = deadline_of(timeout_ns);
    shmsync_piece part = {0};
    shmsync_call call;

    if (UNLIKELY(!reply_size || (!reply && capacity)))
        return fail_null(reply_size ? "the buffer" : "the place for the size");
    int result = shmsync_queue_start(queue, &(shmsync_piece){data, size}, 1, timeout_ns, &call);
    if (UNLIKELY(result < 0))
        return result;

    *reply_size = 0;
    while ((result = shmsync_call_next(&call, time_left(deadline), &part)) >= 0) {
        *reply_size += part.size;
        if (UNLIKELY(*reply_size > capacity))
            result = spool_fail_capacity(&queue->handle, *reply_size, capacity);
        else if (part.size)
            memcpy((char *)reply + *reply_size - part.size, part.data, part.size);
        if (result != SHMSYNC_PART)
            break;
    }
    shmsync_call_close(&call);
    return result;
}
