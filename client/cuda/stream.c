/* Signalling and waiting in stream order. */
#include "client/base/thread.h"
#include "client/core/wait.h"
#include "client/cuda/rescue.h"
#include "client/cuda/sem.h"
#include "shm/gpu.h"

/* A stream, and the handle that is about to give it work. */
struct submission {
    struct handle *handle;
    struct gpu_sem *gpu_sem;
    struct gpu_context *context;
    cu_stream stream;
    unsigned long long stream_id;
};

int shmsync_sem_register(shmsync_sem *sem)
{
    struct gpu_context *context;
    struct gpu_sem *gpu_sem;

    int result = gpu_sem_get(sem, &context, &gpu_sem);
    if (result < 0)
        return result;

    struct gpu *gpu = atomic_load(&sem->handle.space->gpu);
    const struct gpu_sem *other;
    LOCKED(&gpu->mutex);
    LIST_FOREACH(other, &gpu->sems, link) {
        if (other->unguarded)
            return FAIL(SHMSYNC_EINVAL,
                        "register '%s' before making the device handle of '%s', whose signals must "
                        "know that a stream can be released",
                        handle_name(&sem->handle), handle_name(&other->sem->handle));
    }
    gpu_sem->for_streams = true;
    return 0;
}

static int submission_prepare(struct submission *submission, shmsync_sem *sem, cu_stream stream)
{
    struct handle *handle = (struct handle *)sem;
    *submission = (struct submission){.handle = handle, .stream = stream};

    int result = handle_check(handle);
    if (result == 0)
        result = gpu_context_of(handle->space, stream, &submission->context);
    if (result < 0)
        return result;

    struct semaphore_cell *cell = handle->cell;
    submission->gpu_sem = atomic_load(&sem->gpu);
    if (!submission->gpu_sem || !submission->gpu_sem->for_streams)
        return FAIL(SHMSYNC_EINVAL, "call shmsync_sem_register on semaphore '%s' first",
                    handle_name(handle));
    if (atomic_load(&cell->gpu) & GPU_RESIDENT)
        return FAIL(SHMSYNC_EINVAL, "semaphore '%s' counts in GPU memory, for kernels alone",
                    handle_name(handle));

    IN_CONTEXT(submission->context);
    int capture = CU_NOT_CAPTURING;
    int error = cu.StreamIsCapturing(stream, &capture);
    if (!error && capture != CU_NOT_CAPTURING)
        return FAIL(SHMSYNC_EINVAL,
                    "a graph would replay one fixed count of semaphore '%s'; wait and signal "
                    "outside the capture, or in a kernel",
                    handle_name(handle));
    if (!error)
        error = cu.StreamGetId(stream, &submission->stream_id);
    return gpu_check(submission->context, error, "give a stream work on", handle_name(handle));
}

static bool lane_serves(const struct lane *lane, const struct submission *submission)
{
    return atomic_load(&lane->context) == submission->context &&
           lane->stream_id == submission->stream_id;
}

static int lane_choose(const struct submission *submission, struct lane **out)
{
    struct lane *lanes = submission->gpu_sem->lanes;

    for (*out = lanes; *out < lanes + LANES; ++*out) {
        if (lane_serves(*out, submission))
            return 0;
    }
    for (*out = lanes; *out < lanes + LANES; ++*out) {
        const struct gpu_context *last = atomic_load(&(*out)->context);
        if (lane_is_idle(submission->gpu_sem, *out) && !(last && atomic_load(&last->ruined))) {
            (*out)->stream_id = submission->stream_id;
            atomic_store(&(*out)->context, submission->context);
            return 0;
        }
    }
    return FAIL(SHMSYNC_EBUSY, "%d streams have work on this handle of '%s'; open another", LANES,
                handle_name(submission->handle));
}

/* Queues the operation and the lane's next number in one call, so that neither comes alone. */
static int lane_submit(const struct submission *submission, struct lane *lane, int operation,
                       uint64_t value)
{
    struct gpu_sem *gpu_sem = submission->gpu_sem;
    size_t index = (size_t)(lane - gpu_sem->lanes);
    cu_operation operations[] = {
        {
            .operation = operation,
            .address = gpu_sem->cell + offsetof(struct object_cell, extra),
            .value = value,
            .flags = CU_WAIT_AT_LEAST, /* for a write, the default: a fence comes first */
        },
        {
            .operation = CU_OP_WRITE,
            .address =
                gpu_sem->note + offsetof(struct handle_cell, lanes) + index * sizeof(uint64_t),
            .value = atomic_load(&lane->issued),
        },
    };

    IN_CONTEXT(submission->context);
    int error = cu.StreamBatchMemOp(submission->stream, COUNT_OF(operations), operations, 0);
    int result = gpu_check(submission->context, error, "give a stream work on",
                           handle_name(submission->handle));
    if (result < 0)
        gpu_explain(submission->context, CU_HAS_STREAM_OPS, "64-bit stream operations");
    else
        rescue_expect_work(submission->handle->space);
    return result;
}

/* ---- Signalling ---- */

static int signal_check(const struct submission *submission, const struct lane *lane)
{
    struct handle *handle = submission->handle;
    struct gpu_sem *gpu_sem = submission->gpu_sem;

    if (atomic_load(&gpu_sem->signal_lane) != lane && gpu_sem_has_queued_signals(gpu_sem))
        return FAIL(SHMSYNC_EBUSY,
                    "another stream has yet to signal '%s', and the count could go backwards; use "
                    "one stream, or synchronise that one first",
                    handle_name(handle));
    if (handle_is_frozen(handle))
        return handle_fail_frozen(handle);
    return gpu_sems_check_released(handle->space);
}

static int stream_signal(shmsync_sem *sem, const uint64_t *value, cu_stream stream)
{
    struct submission submission;
    struct lane *lane;

    int result = submission_prepare(&submission, sem, stream);
    if (result < 0)
        return result;

    struct gpu_sem *gpu_sem = submission.gpu_sem;
    LOCKED(&gpu_sem->mutex);
    result = gpu_sem_start_signalling(gpu_sem, submission.context, SIGNALER_STREAM);
    uint64_t count = value ? MAX(*value, gpu_sem->sent) : gpu_sem->sent + 1;
    if (result == 0)
        result = count_check("the count to signal", count);
    if (result == 0)
        result = lane_choose(&submission, &lane);
    if (result == 0)
        result = signal_check(&submission, lane);
    if (result != 0)
        return result;

    atomic_store(&gpu_sem->signalling_in, submission.context);
    uint64_t number = atomic_fetch_add(&lane->issued, 1) + 1;
    result = lane_submit(&submission, lane, CU_OP_WRITE, count);
    if (result < 0) {
        atomic_fetch_sub(&lane->issued, 1);
        return result;
    }
    gpu_sem->sent = count;
    atomic_store(&gpu_sem->signal_number, number);
    atomic_store(&gpu_sem->signal_lane, lane);
    return 0;
}

int shmsync_sem_signal_stream(shmsync_sem *sem, shmsync_stream stream)
{
    return stream_signal(sem, NULL, stream);
}

int shmsync_sem_advance_stream(shmsync_sem *sem, uint64_t value, shmsync_stream stream)
{
    return stream_signal(sem, &value, stream);
}

/* ---- Waiting ---- */

static int step_reached(struct wait *wait)
{
    return sem_step_importing(wait->handle, wait->target);
}

/* Returns 0 if `target` has come, WAIT_PENDING if it still can, or why it cannot. */
static int target_look(struct handle *handle, uint64_t target, uint32_t cancels)
{
    static const struct wait_type reached = {.goal = GOAL_COUNT, .step = step_reached};
    return wait_step_checked(&(struct wait){.type = &reached, .handle = handle, .target = target},
                             cancels);
}

static int stream_park(const struct submission *submission, uint64_t target)
{
    struct handle *handle = submission->handle;
    struct gpu_sem *gpu_sem = submission->gpu_sem;
    uint32_t cancels = atomic_load(&handle->space->cancels);
    struct lane *lane;
    LOCKED(&gpu_sem->mutex);

    /* A count that the host has seen is ordered before whatever it queues next. */
    int result = target_look(handle, target, cancels);
    if (result != WAIT_PENDING)
        return result;
    result = lane_choose(submission, &lane);
    if (result < 0)
        return result;

    gpu_sem_start_waiting(gpu_sem);
    gpu_sem_apply_cancel(gpu_sem);
    atomic_store(&gpu_sem->cancels, cancels);
    if (!gpu_sem_is_parked(gpu_sem))
        atomic_store(&handle->note->parked_since, clock_now());

    /* Announce the wait and look again: whoever ends it from here on knows of it. */
    uint64_t parked = atomic_load(&handle->note->parked);
    atomic_fetch_add(&lane->issued, 1);
    atomic_store(&handle->note->parked, MAX(parked, target));
    result = target_look(handle, target, cancels);
    if (result == WAIT_PENDING && (result = lane_submit(submission, lane, CU_OP_WAIT, target)) == 0)
        return 0;

    atomic_store(&handle->note->parked, parked);
    atomic_fetch_sub(&lane->issued, 1);
    return result;
}

int shmsync_sem_wait_value_stream(shmsync_sem *sem, uint64_t value, shmsync_stream stream)
{
    struct submission submission;

    int result = submission_prepare(&submission, sem, stream);
    if (result == 0)
        result = count_check("the value to wait for", value);
    return result < 0 ? result : stream_park(&submission, value);
}

int shmsync_sem_wait_stream(shmsync_sem *sem, shmsync_stream stream)
{
    int result =
        sem ? shmsync_sem_wait_value_stream(sem, sem->cursor + 1, stream) : fail_null("the handle");
    if (result == 0)
        sem->cursor++;
    return result;
}

int shmsync_sem_check_stream(shmsync_sem *sem)
{
    struct handle *handle = (struct handle *)sem;

    int result = handle_check(handle);
    if (result == 0 && !atomic_load(&handle->space->gpu))
        result = shmsync_gpu_probe();
    if (result < 0)
        return result;

    uint64_t parked = atomic_load(&handle->note->parked);
    result = sem_step_importing(handle, parked);
    if (result != WAIT_PENDING)
        return result;
    return FAIL(SHMSYNC_EAGAIN, "a stream still waits for semaphore '%s' to reach %lu",
                handle_name(handle), parked);
}
