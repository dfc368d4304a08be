#include "daemon/kinds/queue.h"

#include "daemon/kinds/spool.h"
#include "daemon/kinds/trim.h"
#include "daemon/model/deposit.h"
#include "daemon/model/notice.h"

static struct queue_cell *cell_of(const struct object *object)
{
    return object_cell(object);
}

static struct spool_plan plan_of(const struct object *object)
{
    return queue_plan(queue_view(object).slots, object->record->terms);
}

/* ---- The vacancy ---- */

static bool is_worker(const struct handle *handle)
{
    return handle_is_open(handle) && atomic_load(&handle_cell(handle)->closure) == CLOSURE_NONE &&
           queue_is_worker(handle->record, handle_cell(handle));
}

const struct handle *queue_next_worker(const struct object *object, const struct handle *handle)
{
    handle = handle ? LIST_NEXT(handle, object_link) : LIST_FIRST(&object->handles);
    while (handle && !is_worker(handle))
        handle = LIST_NEXT(handle, object_link);
    return handle;
}

static bool enter(struct handle *handle)
{
    if (is_worker(handle) && atomic_exchange(&cell_of(handle->object)->object.state, 0))
        object_wake(handle->object);
    return handle->object->record->size;
}

/* A handle that starts to work clears the vacancy itself, so this looks again after it stores. */
static void ended(struct handle *handle, uint64_t death)
{
    struct object *object = handle->object;
    _Atomic uint64_t *vacancy = &cell_of(object)->object.state;

    if (!queue_is_worker(handle->record, handle_cell(handle)) || atomic_load(vacancy) ||
        queue_next_worker(object, NULL))
        return;
    atomic_store(vacancy, death ?: blame_make(member_id(handle->member), SHMSYNC_ECLOSED));
    if (queue_next_worker(object, NULL))
        atomic_store(vacancy, 0);
    object_wake(object);
}

/* ---- Jobs that nobody will finish ---- */

struct dropped {
    uint64_t count;
    uint64_t ticket; /* of one of them */
};

/* It comes before the drop, so that a daemon which is killed in between tells it twice. */
static void dropped_announce(const struct object *object, struct dropped dropped,
                             shmsync_fault fault, const char *why)
{
    if (!dropped.count)
        return;
    fault.time_ns = clock_wall();
    fault.reason[0] = '\0';
    text_append(fault.reason, NAME_SIZE,
                dropped.count == 1 ? "job %lu was dropped" : "job %lu and %lu more were dropped",
                dropped.ticket, dropped.count - 1);
    text_append(fault.reason, NAME_SIZE, ", %s", why);
    notice_of_object(NOTICE_JOBS_DROPPED, object, &fault);
    atomic_fetch_add(&cell_of(object)->dropped, dropped.count);
}

static void gone(struct handle *handle, uint64_t death)
{
    struct queue queue = queue_view(handle->object);
    struct handle_cell *note = handle_cell(handle);
    bool died = handle->member->record->fate == FATE_DIED;
    uint64_t blame =
        blame_make(member_id(handle->member), died ? SHMSYNC_EPEERDIED : SHMSYNC_ECLOSED);
    struct dropped dropped = {0};
    shmsync_fault fault;

    for (struct slot *slot = NULL; (slot = queue_next_used(&queue, slot));) {
        uint64_t word = atomic_load(&slot->word);
        if (job_phase(word) == JOB_TAKEN && job_handle(word) == handle_ref(handle) &&
            !(word & JOB_CALLED) && !queue_would_retry(&queue, word, blame))
            dropped = (struct dropped){dropped.count + 1, atomic_load(&slot->ticket)};
    }
    catalog_read_blame(queue.catalog, blame, &fault);
    dropped_announce(handle->object, dropped, fault, "having had every attempt");

    ended(handle, death);
    queue_release(&queue, handle_ref(handle), blame);
    if (atomic_load(&note->goal) == GOAL_JOB)
        handle_uncount_waits(handle);
}

static void jobs_drop_lost(struct object *object)
{
    struct queue queue = queue_view(object);
    struct dropped dropped = {0};

    for (struct slot *slot = NULL; (slot = queue_next_used(&queue, slot));) {
        uint64_t word = atomic_load(&slot->word);
        if (job_is_waiting(word) && !(word & JOB_CALLED))
            dropped = (struct dropped){dropped.count + 1, word >> 16};
    }
    dropped_announce(object, dropped, fault_of_abort(0, "", ""),
                     "because the daemon restarted while nobody had the queue open");

    for (struct slot *slot = queue.cell->slots; slot < queue.cell->slots + queue.slots; slot++) {
        uint64_t word = atomic_load(&slot->word);
        atomic_store(&slot->reserved, 0);
        if (job_is_waiting(word) && !(word & JOB_CALLED))
            queue_free(&queue, slot);
    }
    for (size_t i = 0; i < (size_t)QUEUE_HEAPS * HEAP_CHUNKS; i++)
        atomic_store(&queue.cell->heaps[i / HEAP_CHUNKS].chunks[i % HEAP_CHUNKS], 0);
    spool_forget(object);
}

/* ---- The spool ---- */

static int afford(uid_t uid, const struct object *object, const struct wire_request *open,
                  struct failure *failure)
{
    return spool_afford(uid, object, queue_plan(open->size, open->terms), failure);
}

/* A handle that has ended may still give a job back, so a loss waits until those are gone. */
static bool has_ended_holder(const struct object *object)
{
    const struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (!handle_is_open(handle) && handle->record->generation)
            return true;
    }
    return false;
}

static void reconcile(struct object *object)
{
    if (spool_is_lost(object) && !has_ended_holder(object))
        jobs_drop_lost(object);
    trim_consider(object, cell_of(object)->heaps, plan_of(object), NULL);
}

static void review(struct handle *handle)
{
    if (atomic_load(&handle_cell(handle)->closure) != CLOSURE_NONE)
        ended(handle, 0);
    trim_consider(handle->object, cell_of(handle->object)->heaps, plan_of(handle->object), NULL);
}

static int deposit(struct handle *handle, const struct wire_request *request, int *fd,
                   struct failure *failure)
{
    int result = spool_deposit(handle, request, fd, failure);
    reconcile(handle->object);
    return result;
}

static int fetch(struct handle *handle, const struct wire_request *request, int *fd,
                 struct failure *failure)
{
    struct object *object = handle->object;
    struct spool_plan plan = plan_of(object);

    (void)request;
    deposit_note_backup(handle, 0);
    reconcile(object);
    if (spool_is_lost(object))
        return failure_set(failure, SHMSYNC_EAGAIN,
                           "queue '%s' lost its memory in a restart of the daemon, and gets more "
                           "when those who had it open have gone",
                           object->name);
    return spool_fetch(handle, spool_size(&plan), fd, failure);
}

static uint64_t retries(const struct object *object)
{
    return atomic_load(&cell_of(object)->retried);
}

const struct kind queue_kind = {
    .afford = afford,
    .enter = enter,
    .review = review,
    .ended = ended,
    .gone = gone,
    .reconcile = reconcile,
    .deposit = deposit,
    .fetch = fetch,
    .describe = queue_describe,
    .target = queue_target,
    .cause = queue_cause,
    .job = queue_job,
    .retries = retries,
    .stalls = queue_stalls,
};
