/* Opening a queue, and what its callers and workers have in common. */
#include "client/kinds/queue.h"

#include "client/kinds/kind.h"

/* ---- Opening ---- */

/* A process that opens a worker only to give it to its children must not count as one. */
static void duty_take_over(const struct handle *handle, uint32_t parent)
{
    const struct catalog_header *catalog = handle->space->catalog;
    const struct handle_record *record = catalog_find(catalog, parent, RECORD_HANDLE);
    uint64_t opened = DUTY_OPENED;

    if (parent != handle->ref && record && catalog_at(catalog, record->object) == handle->object &&
        record_has_cell(catalog, &record->record)) {
        struct handle_cell *note = arena_at(handle->arena, &record->record);
        atomic_compare_exchange_strong(&note->duty, &opened, DUTY_HANDED_ON);
    }
}

/* The jobs of a member that has failed are left to the daemon, which counts the attempt. */
static void close_queue(struct handle *handle)
{
    shmsync_queue *queue = (shmsync_queue *)handle;

    if (handle && !space_is_forked(handle->space)) {
        handle_retire(handle);
        if (!atomic_load(&handle->space->abandoned))
            queue_release(&queue->view, handle->ref,
                          blame_make(handle->space->member, SHMSYNC_ECLOSED));
    }
    if (handle)
        spool_close(&queue->spool, handle);
    handle_close(handle);
}

/* The `rank` of a worker that is a child's copy is the parent's handle. */
static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    shmsync_queue **place = out;

    int result = handle_open(space, open, sizeof(**place), place);
    if (result < 0)
        return result;

    shmsync_queue *queue = *place;
    struct handle *handle = &queue->handle;
    queue->view = queue_of(space->catalog, space->arena, handle->object);
    result = spool_fetch(&queue->spool, handle)
                 ?: spool_map(&queue->spool, handle,
                              queue_plan(queue->view.slots, handle->object->terms), true);
    queue->view.areas = queue->spool.data;
    if (result == 0 && open->rank)
        duty_take_over(handle, open->rank);
    if (result < 0) {
        close_queue(handle);
        *place = NULL;
    }
    return result;
}

static int open_in_role(shmsync_space *space, const char *name,
                        const shmsync_queue_options *options, uint32_t flags, uint32_t role,
                        shmsync_queue **out)
{
    options = options ? options : &(shmsync_queue_options){0};
    struct open_request open = {
        .kind = KIND_QUEUE,
        .name = name,
        .flags = flags,
        .role = role,
        .size = options->slots,
        .terms = {[TERM_LIMIT] = options->limit, [TERM_ATTEMPTS] = options->attempts},
    };

    if (options->grace_ns < SHMSYNC_NONE)
        return FAIL(SHMSYNC_EINVAL, "the grace is %ld; use 0 or more", options->grace_ns);
    int result = reserved_check(options->reserved) ?: open_as(space, &open, out);
    if (result == 0)
        (*out)->grace = MAX(options->grace_ns, 0);
    return result;
}

int shmsync_queue_open(shmsync_space *space, const char *name, const shmsync_queue_options *options,
                       uint32_t flags, shmsync_queue **out)
{
    return open_in_role(space, name, options, flags, 0, out);
}

int shmsync_queue_open_worker(shmsync_space *space, const char *name,
                              const shmsync_queue_options *options, uint32_t flags,
                              shmsync_queue **out)
{
    return open_in_role(space, name, options, flags, HANDLE_SIGNALER, out);
}

void shmsync_queue_close(shmsync_queue *queue)
{
    close_queue((struct handle *)queue);
}

int shmsync_queue_cancel(shmsync_queue *queue)
{
    return handle_cancel((struct handle *)queue, true);
}

int shmsync_queue_cancel_clear(shmsync_queue *queue)
{
    return handle_cancel((struct handle *)queue, false);
}

/* ---- A slot's memory ---- */

int slot_reserve_slowly(shmsync_queue *queue, struct slot *slot, size_t end)
{
    size_t area = (size_t)slot_number(&queue->view, slot) * AREA_SIZE;

    end = ROUND_UP(end, SPOOL_PAGE);
    int result = spool_reserve(&queue->spool, &queue->handle,
                               area + MIN(RELAXED_LOAD(&slot->reserved), end), area + end);
    if (result == 0)
        RELAXED_STORE(&slot->reserved, (uint32_t)end);
    return result;
}

int slot_take_chunks(shmsync_queue *queue, struct slot *slot, uint32_t heap, size_t size,
                     uint32_t *chunk)
{
    atomic_fetch_or(&slot->heaps, 1U << heap);
    return spool_take(&queue->spool, &queue->handle, queue->view.cell->heaps, heap, size,
                      slot_number(&queue->view, slot) + 1, chunk);
}

void slot_free_part(shmsync_queue *queue, struct slot *slot, uint64_t parcel, size_t kept)
{
    uint32_t from = spool_chunks_for(&queue->spool.plan, kept);
    uint32_t to = spool_chunks_for(&queue->spool.plan, parcel_size(parcel));
    if (from == to)
        return;

    heap_free(&queue->view.cell->heaps[HEAP_OF_REPLIES], parcel_chunk(parcel) + from, to - from,
              slot_number(&queue->view, slot) + 1);
    queue_wake_repliers(&queue->view);
    spool_ask_trim(&queue->handle, queue->view.cell->heaps);
}

/* ---- The vacancy ---- */

uint64_t queue_vacancy(shmsync_queue *queue)
{
    uint64_t vacancy = atomic_load(&queue->view.cell->object.state);

    if (!vacancy && UNLIKELY(patrol_is_out(&queue->handle.arena->patrol)))
        vacancy = queue_find_vacancy(&queue->view, queue->handle.object);
    if (vacancy && !(queue->depth && mention_tag(vacancy) == -SHMSYNC_ECLOSED))
        return vacancy;
    if (UNLIKELY(RELAXED_LOAD(&queue->vacant_since)))
        atomic_store(&queue->vacant_since, 0);
    return 0;
}

/* A poller steps only the first of its like waits, so the handle keeps the time for the rest. */
int queue_heed_vacancy(struct wait *wait, uint64_t vacancy)
{
    struct handle *handle = wait->handle;
    shmsync_queue *queue = (shmsync_queue *)handle;
    int64_t since = 0;
    shmsync_fault fault;

    if (LIKELY(!vacancy)) {
        wait->retry_at = 0;
        return WAIT_PENDING;
    }
    int64_t now = clock_now();
    if (atomic_compare_exchange_strong(&queue->vacant_since, &since, now) || !wait->since)
        since = now;
    wait->retry_at = deadline_after(MAX(since, wait->began), queue->grace);
    if (now < wait->retry_at)
        return WAIT_PENDING;

    if (space_has_ended(handle->space))
        return space_fail_ended(handle->space);
    catalog_read_blame(handle->space->catalog, vacancy, &fault);
    return FAIL_FAULT(handle->space, &fault, "queue '%s' has lost its last worker",
                      handle_name(handle));
}

void queue_explain_workers(shmsync_queue *queue, char *message)
{
    uint64_t vacancy = queue_vacancy(queue);
    uint32_t waiting = queue_count_waiting(&queue->view);
    shmsync_fault fault;

    text_append(message, MESSAGE_SIZE, "; %u job%s for a worker", waiting,
                waiting == 1 ? " waits" : "s wait");
    if (vacancy) {
        catalog_read_blame(queue->view.catalog, vacancy, &fault);
        text_append(message, MESSAGE_SIZE, ", and there is none since ");
        fault_describe(&fault, message, MESSAGE_SIZE);
    } else if (!atomic_load(&queue->view.cell->head)) {
        text_append(message, MESSAGE_SIZE, ", and none has taken one yet");
    }
    handle_describe_peers(&queue->handle, peer_is_source, NULL, "; its workers: ", message);
}

const struct kind_calls queue_calls = {
    .open = open_as,
    .close = close_queue,
    .start = {[GOAL_ROOM] = queue_start_room,
              [GOAL_EMPTY] = queue_start_empty,
              [GOAL_REPLY] = queue_start_reply,
              [GOAL_JOB] = queue_start_job,
              [GOAL_CALLER] = queue_start_caller},
};

uint64_t queue_record(shmsync_queue *queue, enum span_type type, uint64_t job, int64_t start,
                      int64_t end, uint8_t flags)
{
    struct span span = {.target = job};

    handle_span_init(&queue->handle, &span, type, 0, start);
    span.flags = flags;
    return recorder_keep(recording_of(queue->handle.arena), &span, end);
}
