/* Taking jobs from a queue. */
#include "client/core/poller.h"
#include "client/kinds/queue.h"

static COLD int duty_begin(shmsync_queue *queue)
{
    struct handle *handle = &queue->handle;

    if (!(handle->flags & HANDLE_SIGNALER))
        return FAIL(
            SHMSYNC_EPERM,
            "this handle is no worker of queue '%s'; open it with shmsync_queue_open_worker",
            handle_name(handle));
    atomic_store(&handle->note->duty, DUTY_WORKING);
    if (atomic_load(&handle->note->closure) == CLOSURE_NONE &&
        atomic_exchange(&queue->view.cell->object.state, 0))
        cell_wake(queue->view.catalog, queue->view.arena, handle->object);
    return 0;
}

static ALWAYS_INLINE int worker_check(shmsync_queue *queue)
{
    int result = handle_check_cancellable((struct handle *)queue);
    return result == 0 && UNLIKELY(RELAXED_LOAD(&queue->handle.note->duty) != DUTY_WORKING)
               ? duty_begin(queue)
               : result;
}

int shmsync_job_owner_died(const shmsync_job *job)
{
    if (!job || !job->queue)
        return fail_null("the job");
    return job->opaque[OPAQUE_BLAME]
               ? handle_check(&job->queue->handle)
                     ?: handle_tell_owner_died(&job->queue->handle, job->opaque[OPAQUE_BLAME])
               : 0;
}

/* Returns as shmsync_queue_take(), or WAIT_PENDING. */
static ALWAYS_INLINE int job_take(shmsync_queue *queue, shmsync_job *job)
{
    uint64_t word;
    struct slot *slot = queue_find_job(&queue->view, queue->handle.ref, &word);
    if (!slot)
        return WAIT_PENDING;

    uint64_t parcel = RELAXED_LOAD(&slot->parcel);
    *job = (shmsync_job){.id = word >> 16,
                         .queue = queue,
                         .attempt = job_attempt(word),
                         .opaque = {[OPAQUE_SLOT] = slot_number(&queue->view, slot) + 1,
                                    [OPAQUE_FORM] = parcel_form(parcel),
                                    [OPAQUE_BLAME] = RELAXED_LOAD(&slot->blame)}};
    int64_t now = clock_tick();
    if (UNLIKELY(recorder_admits(recording_of(queue->handle.arena), now))) {
        now = clock_now();
        job->opaque[OPAQUE_SPAN] = queue_record(queue, SPAN_JOB, job->id, now, 0, 0);
    }
    RELAXED_STORE(&slot->moved_at, now);
    if (queue->depth)
        wake_notify(queue->view.catalog, queue->view.arena, &queue->view.cell->room);

    if (UNLIKELY(spool_find(&queue->spool, &queue->handle, parcel, HEAP_OF_REQUESTS,
                            slot_area(queue, slot) + AREA_TEXT_SIZE, AREA_MESSAGE_MOST,
                            &job->message) < 0)) {
        shmsync_job_fail(job, shmsync_last_error());
        return spool_fail_damaged(&queue->handle);
    }
    return UNLIKELY(job->opaque[OPAQUE_BLAME])
               ? handle_tell_owner_died(&queue->handle, job->opaque[OPAQUE_BLAME])
               : 0;
}

/* ---- Waiting ---- */

struct job_wait {
    struct wait wait;
    shmsync_job *job; /* of a blocking wait that is to take one; `memo` says so */
};

static bool has_job(shmsync_queue *queue)
{
    return queue_find_job(&queue->view, 0, &(uint64_t){0});
}

static int step(struct wait *wait)
{
    shmsync_queue *queue = (shmsync_queue *)wait->handle;
    int result = WAIT_PENDING;

    wait_arm_line(wait);
    if (wait->memo)
        result = job_take(queue, ((struct job_wait *)wait)->job);
    else if (has_job(queue))
        result = wait->peeking ? WAIT_OFFER : 0;

    /* A poll takes nothing, and must not be one of the few who are woken to. */
    wait->in_line = result == WAIT_PENDING && wait->memo && wait_may_join_line(wait);
    return result;
}

static void explain(struct wait *wait, char *message)
{
    (void)wait;
    text_append(message, MESSAGE_SIZE, ", which has no job");
}

static void pass_wake_on(struct wait *wait)
{
    queue_pass_wake_on(wait, has_job);
}

static const struct wait_type wait_for_job = {
    .goal = GOAL_JOB, .step = step, .explain = explain, .pass_wake_on = pass_wake_on};

static NOINLINE int job_wait(shmsync_queue *queue, int64_t timeout, shmsync_job *job)
{
    struct job_wait wait = {{.type = &wait_for_job, .handle = &queue->handle, .memo = job != NULL},
                            job};
    return wait_run(&wait.wait, timeout);
}

int shmsync_queue_poll_job(shmsync_queue *queue, int64_t timeout_ns)
{
    return worker_check(queue) ?: job_wait(queue, timeout_ns, NULL);
}

int queue_start_job(struct handle *handle, uint64_t unused, shmsync_poller *poller, uint64_t tag)
{
    struct wait wait = {.type = &wait_for_job, .handle = handle};
    (void)unused;
    return worker_check((shmsync_queue *)handle) ?: poller_start(poller, &wait, tag);
}

int shmsync_queue_poll_job_async(shmsync_queue *queue, shmsync_poller *poller, uint64_t tag)
{
    return queue_start_job((struct handle *)queue, 0, poller, tag);
}

/* ---- Taking ---- */

int shmsync_queue_take(shmsync_queue *queue, int64_t timeout_ns, shmsync_job *job)
{
    if (UNLIKELY(!job))
        return fail_null("the place for the job");
    job->opaque[OPAQUE_SLOT] = 0;

    int result = worker_check(queue);
    if (UNLIKELY(result < 0))
        return result;
    return GLANCE(&queue->handle, timeout_ns, (result = job_take(queue, job)) != WAIT_PENDING)
               ? result
               : job_wait(queue, timeout_ns, job);
}

/* Whatever ends the lingering, the jobs that were taken are the caller's. */
int shmsync_queue_take_batch(shmsync_queue *queue, shmsync_job *jobs, size_t most, size_t *count,
                             int64_t linger_ns, int64_t timeout_ns)
{
    if (!count)
        return fail_null("the place for the count");
    *count = 0;
    if (!most || linger_ns < 0)
        return FAIL(SHMSYNC_EINVAL, "a batch needs room for a job, and a linger of 0 or more");

    int result = shmsync_queue_take(queue, timeout_ns, jobs);
    if (result < 0)
        return result;
    int64_t deadline = deadline_of(linger_ns);
    while (++*count < most && shmsync_queue_take(queue, time_left(deadline), jobs + *count) >= 0)
        continue;
    return 0;
}

int shmsync_queue_get(shmsync_queue *queue, void *buffer, size_t capacity, size_t *size,
                      int64_t timeout_ns)
{
    shmsync_job job;

    if (!size || (!buffer && capacity))
        return fail_null(size ? "the buffer" : "the place for the size");
    int result = shmsync_queue_take(queue, timeout_ns, &job);
    if (result < 0)
        return result;

    *size = job.message.size;
    if (job.message.size > capacity) {
        job_give_back(&job);
        return spool_fail_capacity(&queue->handle, *size, capacity);
    }
    if (buffer)
        pieces_copy(buffer, &job.message, 1);
    return shmsync_job_finish(&job) ?: result;
}
