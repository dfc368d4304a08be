/* Sending jobs to a queue. */
#include "client/core/poller.h"
#include "client/kinds/queue.h"

/* ---- Waiting for room ---- */

static bool has_free_slot(shmsync_queue *queue)
{
    return queue_find_free(&queue->view, 0);
}

/* Whether there is room for all but the slot. */
static bool has_other_room(shmsync_queue *queue, size_t size)
{
    return (!queue->depth ||
            !queue_is_deep(&queue->view, queue_next_ticket(&queue->view), queue->depth)) &&
           (size <= AREA_MESSAGE_MOST ||
            spool_has_room(&queue->spool, &queue->view.cell->heaps[HEAP_OF_REQUESTS], size));
}

/* Takes a slot and its memory for `call`, or returns WAIT_PENDING. */
static ALWAYS_INLINE int room_take(shmsync_queue *queue, size_t size, shmsync_call *call)
{
    struct slot *slot = queue_find_free(&queue->view, queue->handle.ref);
    bool large = size > AREA_MESSAGE_MOST;
    uint32_t chunk = NO_CHUNK;
    if (UNLIKELY(!slot))
        return WAIT_PENDING;

    int result = slot_reserve(queue, slot, AREA_TEXT_SIZE + (large ? 0 : size));
    if (UNLIKELY(large) && result == 0) {
        result = slot_take_chunks(queue, slot, HEAP_OF_REQUESTS, size, &chunk);
        result = result > 0 ? 0 : result ?: WAIT_PENDING;
    }
    if (UNLIKELY(result != 0)) {
        queue_free(&queue->view, slot);
        return result;
    }
    call->opaque[OPAQUE_SLOT] = slot_number(&queue->view, slot) + 1;
    call->opaque[OPAQUE_PARCEL] = parcel_make(size, 0, chunk);
    return 0;
}

struct room_wait {
    struct wait wait;
    shmsync_call *call; /* of a blocking wait that is to take the room; `memo` says so */
};

/* Only the lack of a slot is the same for everyone, so only that is waited out in the line. */
static int step_room(struct wait *wait)
{
    shmsync_queue *queue = (shmsync_queue *)wait->handle;
    uint64_t vacancy = queue_vacancy(queue);
    int result = WAIT_PENDING;

    wait_arm_line(wait);
    if (!has_free_slot(queue))
        wait->in_line =
            wait->target <= AREA_MESSAGE_MOST && !queue->depth && wait_may_join_line(wait);
    else if (has_other_room(queue, wait->target))
        result = wait->memo      ? room_take(queue, wait->target, ((struct room_wait *)wait)->call)
                 : wait->peeking ? WAIT_OFFER
                                 : 0;
    return result == WAIT_PENDING ? queue_heed_vacancy(wait, vacancy) : result;
}

static void explain_room(struct wait *wait, char *message)
{
    shmsync_queue *queue = (shmsync_queue *)wait->handle;

    if (has_free_slot(queue) && wait->target > AREA_MESSAGE_MOST)
        text_append(message, MESSAGE_SIZE,
                    ", whose limit leaves no room for %lu bytes, in chunks of %lu", wait->target,
                    queue->spool.plan.chunk_size);
    else
        text_append(message, MESSAGE_SIZE, ", which is full");
    queue_explain_workers(queue, message);
}

static void pass_wake_on(struct wait *wait)
{
    queue_pass_wake_on(wait, has_free_slot);
}

static const struct wait_type wait_for_room = {.goal = GOAL_ROOM,
                                               .step = step_room,
                                               .explain = explain_room,
                                               .pass_wake_on = pass_wake_on,
                                               .backoff = 7};

static ALWAYS_INLINE int send_check(shmsync_queue *queue, size_t size)
{
    return handle_check_cancellable((struct handle *)queue)
               ?: spool_check_size(&queue->spool, &queue->handle, size);
}

static struct wait wait_to_send(shmsync_queue *queue, size_t size)
{
    return (struct wait){.type = &wait_for_room,
                         .handle = &queue->handle,
                         .target = size,
                         .bed = &queue->view.cell->room};
}

static NOINLINE int room_wait(shmsync_queue *queue, size_t size, int64_t timeout,
                              shmsync_call *call)
{
    struct room_wait room = {wait_to_send(queue, size), call};
    room.wait.memo = call != NULL;
    return wait_run(&room.wait, timeout);
}

int shmsync_queue_poll_room(shmsync_queue *queue, size_t size, int64_t timeout_ns)
{
    return send_check(queue, size) ?: room_wait(queue, size, timeout_ns, NULL);
}

int queue_start_room(struct handle *handle, uint64_t size, shmsync_poller *poller, uint64_t tag)
{
    int result = send_check((shmsync_queue *)handle, size);
    if (result < 0)
        return result;
    struct wait wait = wait_to_send((shmsync_queue *)handle, size);
    return poller_start(poller, &wait, tag);
}

int shmsync_queue_poll_room_async(shmsync_queue *queue, size_t size, shmsync_poller *poller,
                                  uint64_t tag)
{
    return queue_start_room((struct handle *)queue, size, poller, tag);
}

/* ---- Sending ---- */

int shmsync_queue_reserve(shmsync_queue *queue, size_t size, int64_t timeout_ns, shmsync_call *call,
                          void **data)
{
    if (UNLIKELY(!call || !data))
        return fail_null(call ? "the place for the address" : "the call");
    *call = (shmsync_call){.queue = queue};

    int result = send_check(queue, size) ?: timeout_check(timeout_ns);
    if (LIKELY(result == 0))
        result = size <= AREA_MESSAGE_MOST && !queue->depth ? room_take(queue, size, call)
                                                            : WAIT_PENDING;
    if (UNLIKELY(result == WAIT_PENDING))
        result = room_wait(queue, size, timeout_ns, call);
    if (UNLIKELY(result < 0))
        return result;

    uint32_t chunk = parcel_chunk(call->opaque[OPAQUE_PARCEL]);
    *data = chunk == NO_CHUNK
                ? slot_area(queue, slot_at(queue, call->opaque[OPAQUE_SLOT])) + AREA_TEXT_SIZE
                : spool_chunk(&queue->spool, HEAP_OF_REQUESTS, chunk);
    return 0;
}

/* In a burst the job gets the last send's date, and the clock is read once it is on its way. */
static ALWAYS_INLINE uint64_t send_dated(shmsync_queue *queue, struct slot *slot, uint64_t flags)
{
    struct recording *recording = recording_of(queue->handle.arena);
    bool burst = RELAXED_LOAD(&recording->head.admitted) >= ADMITTED_PER_TICK;
    int64_t date = LIKELY(burst) ? RELAXED_LOAD(&recording->head.tick) : clock_now();

    RELAXED_STORE(&slot->moved_at, date);
    uint64_t ticket = queue_send(&queue->view, slot, flags, queue->depth);
    int64_t tick = clock_tick();
    if (UNLIKELY(recorder_admits(recording, tick)) && ticket && !burst)
        queue_record(queue, SPAN_SEND, ticket, date, date, 0);
    if (UNLIKELY(tick > date))
        atomic_compare_exchange_strong(&slot->moved_at, &date, tick);
    return ticket;
}

int call_send(shmsync_call *call, size_t size, uint8_t form, uint64_t flags)
{
    if (UNLIKELY(!call || !call->opaque[OPAQUE_SLOT] || call->id))
        return FAIL(SHMSYNC_EINVAL, "this call has no room that is reserved and not yet sent");

    shmsync_queue *queue = call->queue;
    uint64_t parcel = call->opaque[OPAQUE_PARCEL];
    int result = handle_check(&queue->handle);
    if (UNLIKELY(result < 0))
        return result;
    if (UNLIKELY(size > parcel_size(parcel)))
        return FAIL(SHMSYNC_EINVAL, "%zu bytes cannot be sent where %lu were reserved", size,
                    parcel_size(parcel));

    struct slot *slot = slot_at(queue, call->opaque[OPAQUE_SLOT]);
    RELAXED_STORE(&slot->parcel, parcel_make(size, form, parcel_chunk(parcel)));
    call->id = send_dated(queue, slot, flags);
    if (UNLIKELY(!call->id))
        return queue->depth ? WAIT_PENDING
                            : FAIL(SHMSYNC_ERANGE, "queue '%s' has had its 2^48 jobs; unlink it",
                                   handle_name(&queue->handle));
    if (!(flags & JOB_CALLED))
        call->opaque[OPAQUE_SLOT] = 0;
    return 0;
}

int shmsync_call_start(shmsync_call *call, size_t size)
{
    return call_send(call, size, 0, JOB_CALLED);
}

int shmsync_call_put(shmsync_call *call, size_t size)
{
    return call_send(call, size, 0, 0);
}

static ALWAYS_INLINE int send_pieces(shmsync_queue *queue, const shmsync_piece *pieces,
                                     size_t count, int64_t timeout, shmsync_call *call,
                                     uint64_t flags)
{
    size_t size;
    void *data;

    int result = pieces_measure(pieces, count, &size)
                     ?: shmsync_queue_reserve(queue, size, timeout, call, &data);
    if (UNLIKELY(result != 0))
        return result;
    pieces_copy(data, pieces, count);
    if (UNLIKELY((result = call_send(call, size, 0, flags)) < 0))
        shmsync_call_close(call);
    return result;
}

int shmsync_queue_start(shmsync_queue *queue, const shmsync_piece *pieces, size_t count,
                        int64_t timeout_ns, shmsync_call *call)
{
    if (call)
        call->opaque[OPAQUE_SLOT] = 0;
    return send_pieces(queue, pieces, count, timeout_ns, call, JOB_CALLED);
}

int shmsync_queue_putv(shmsync_queue *queue, const shmsync_piece *pieces, size_t count,
                       int64_t timeout_ns)
{
    shmsync_call call;
    return send_pieces(queue, pieces, count, timeout_ns, &call, 0);
}

int shmsync_queue_put(shmsync_queue *queue, const void *data, size_t size, int64_t timeout_ns)
{
    return shmsync_queue_putv(queue, &(shmsync_piece){data, size}, 1, timeout_ns);
}

/* ---- Waiting until every job is over ---- */

/* A job may send another before it ends, so the look counts only if none was sent meanwhile. */
static int step_empty(struct wait *wait)
{
    shmsync_queue *queue = (shmsync_queue *)wait->handle;
    uint64_t vacancy = queue_vacancy(queue);

    for (uint64_t before = 0, now; (now = queue_next_ticket(&queue->view)) != before;
         before = now) {
        if (queue_next_used(&queue->view, NULL))
            return queue_heed_vacancy(wait, vacancy);
    }
    return 0;
}

static void explain_empty(struct wait *wait, char *message)
{
    queue_explain_workers((shmsync_queue *)wait->handle, message);
}

static struct wait wait_to_be_empty(shmsync_queue *queue)
{
    static const struct wait_type type = {
        .goal = GOAL_EMPTY, .step = step_empty, .explain = explain_empty, .backoff = 15};
    return (struct wait){.type = &type, .handle = &queue->handle, .bed = &queue->view.cell->room};
}

int queue_wait_empty(shmsync_queue *queue, int64_t timeout)
{
    struct wait wait = wait_to_be_empty(queue);
    return handle_check_cancellable(&queue->handle) ?: wait_run(&wait, timeout);
}

int queue_start_empty(struct handle *handle, uint64_t unused, shmsync_poller *poller, uint64_t tag)
{
    struct wait wait = wait_to_be_empty((shmsync_queue *)handle);
    (void)unused;
    return handle_check_cancellable(handle) ?: poller_start(poller, &wait, tag);
}
