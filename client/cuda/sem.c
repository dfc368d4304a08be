#include "client/cuda/sem.h"

#include "client/base/thread.h"
#include "client/cuda/rescue.h"
#include "client/kinds/kind.h"
#include "shm/gpu.h"

#define DRAIN_POLL (100 * MICROSECOND)

static struct gpu *gpu_of(const shmsync_sem *sem)
{
    return atomic_load(&sem->handle.space->gpu);
}

static int gpu_sem_add(shmsync_sem *sem, const struct gpu_sem *model, struct gpu_sem **out)
{
    struct gpu *gpu = gpu_of(sem);
    LOCKED(&gpu->mutex);

    *out = atomic_load(&sem->gpu);
    if (*out)
        return 0;
    int result = rescue_start(sem->handle.space);
    if (result < 0)
        return result;

    *out = malloc(sizeof(**out));
    if (!*out)
        return FAIL_ERRNO(ENOMEM, "cannot register '%s'", handle_name(&sem->handle));
    **out = *model;
    LIST_INSERT_HEAD(&gpu->sems, *out, link);
    atomic_store(&sem->gpu, *out);
    return 0;
}

int gpu_sem_get(shmsync_sem *sem, struct gpu_context **context, struct gpu_sem **out)
{
    struct handle *handle = (struct handle *)sem;
    struct gpu_sem model = {.sem = sem, .mutex = PTHREAD_MUTEX_INITIALIZER};

    int result = handle_check(handle);
    if (result == 0)
        result = gpu_context_current(handle->space, context);
    if (result == 0)
        result = gpu_address_of(*context, handle->cell, handle_name(handle), &model.cell);
    if (result == 0)
        result = gpu_address_of(*context, handle->note, handle_name(handle), &model.note);
    return result < 0 ? result : gpu_sem_add(sem, &model, out);
}

void gpu_sem_start_waiting(struct gpu_sem *gpu_sem)
{
    struct handle *handle = &gpu_sem->sem->handle;
    struct object_cell *cell = handle->cell;

    if (atomic_load(&handle->note->gpu_roles) & GPU_WAITS)
        return;
    atomic_fetch_or(&cell->tones, TONES_MIRROR);
    mirror_export(cell);
    atomic_fetch_or(&handle->note->gpu_roles, GPU_WAITS);
}

int gpu_sem_start_signalling(struct gpu_sem *gpu_sem, struct gpu_context *context,
                             enum gpu_signaler signaler)
{
    struct handle *handle = &gpu_sem->sem->handle;
    struct semaphore_cell *cell = handle->cell;

    if (gpu_sem->signaler == signaler)
        return 0;
    int result = sem_check_signaler(handle);
    if (result < 0)
        return result;
    if (handle->size != 1)
        return FAIL(SHMSYNC_EINVAL,
                    "a GPU can only store a count, so semaphore '%s' must declare 1 signaler",
                    handle_name(handle));
    if (gpu_sem->signaler != SIGNALER_HOST)
        return FAIL(SHMSYNC_EPERM, "semaphore '%s' cannot be signalled by both streams and kernels",
                    handle_name(handle));

    RELAXED_STORE(&gpu_sem->sem->last_raised, COUNTER_FROZEN);
    gpu_sem->signaler = signaler;
    gpu_sem->sent = mirror_import(cell);
    atomic_store(&gpu_sem->signalling_in, context);
    atomic_fetch_or(&handle->note->gpu_roles, GPU_SIGNALS);
    atomic_fetch_or(&cell->gpu, GPU_SIGNALLED);
    handle_wake(handle); /* those who sleep must poll from now on */
    return 0;
}

bool gpu_sem_is_parked(const struct gpu_sem *gpu_sem)
{
    const struct handle *handle = &gpu_sem->sem->handle;
    uint64_t parked = atomic_load(&handle->note->parked);
    return parked && parked > mirror_import(handle->cell);
}

int gpu_sems_check_released(shmsync_space *space)
{
    struct gpu *gpu = atomic_load(&space->gpu);
    const struct gpu_sem *gpu_sem;
    LOCKED(&gpu->mutex);

    LIST_FOREACH(gpu_sem, &gpu->sems, link) {
        if (handle_is_frozen(&gpu_sem->sem->handle) && gpu_sem_is_parked(gpu_sem))
            return handle_fail_frozen(&gpu_sem->sem->handle);
    }
    return 0;
}

int gpu_sems_finish(struct gpu_context *context, const char *doing, const char *name)
{
    IN_CONTEXT(context);
    return gpu_check(context, cu.CtxSynchronize(), doing, name)
               ?: gpu_sems_check_released(context->space);
}

static bool gpu_sem_holds_up(const struct gpu_sem *gpu_sem, unsigned long long context_id)
{
    const struct semaphore_cell *cell = gpu_sem->sem->handle.cell;

    if (gpu_sem->counters && gpu_sem->counters->context->id == context_id &&
        gpu_sem->signaler != SIGNALER_KERNEL && !handle_is_frozen(&gpu_sem->sem->handle))
        return true;
    if (!gpu_sem_is_parked(gpu_sem) || (atomic_load(&cell->gpu) & GPU_RELEASED))
        return false;
    for (const struct lane *lane = gpu_sem->lanes; lane < gpu_sem->lanes + LANES; lane++) {
        if (!lane_is_idle(gpu_sem, lane) && atomic_load(&lane->context)->id == context_id)
            return true;
    }
    return false;
}

bool gpu_sems_hold_up(struct gpu *gpu, unsigned long long context_id)
{
    const struct gpu_sem *gpu_sem;
    LOCKED(&gpu->mutex);

    LIST_FOREACH(gpu_sem, &gpu->sems, link) {
        if (gpu_sem_holds_up(gpu_sem, context_id))
            return true;
    }
    return false;
}

static bool lane_has_passed(const struct gpu_sem *gpu_sem, const struct lane *lane, uint64_t number)
{
    _Atomic uint64_t *passed = &gpu_sem->sem->handle.note->lanes[lane - gpu_sem->lanes];
    return atomic_load(passed) >= number || atomic_load(&atomic_load(&lane->context)->ruined);
}

bool lane_is_idle(const struct gpu_sem *gpu_sem, const struct lane *lane)
{
    return lane_has_passed(gpu_sem, lane, atomic_load(&lane->issued));
}

bool gpu_sem_is_drained(const struct gpu_sem *gpu_sem)
{
    for (const struct lane *lane = gpu_sem->lanes; lane < gpu_sem->lanes + LANES; lane++) {
        if (!lane_is_idle(gpu_sem, lane))
            return false;
    }
    return true;
}

bool gpu_sem_has_queued_signals(const struct gpu_sem *gpu_sem)
{
    const struct lane *lane = atomic_load(&gpu_sem->signal_lane);
    return lane && !lane_has_passed(gpu_sem, lane, atomic_load(&gpu_sem->signal_number));
}

void gpu_sem_give_up(struct gpu_sem *gpu_sem)
{
    struct handle *handle = &gpu_sem->sem->handle;
    if (!(atomic_fetch_or(&handle->note->gpu_roles, GPU_GAVE_UP) & GPU_GAVE_UP))
        space_ask_review(handle->space, handle->ref);
}

void gpu_sem_apply_cancel(struct gpu_sem *gpu_sem)
{
    if (gpu_sem_is_parked(gpu_sem) &&
        atomic_load(&gpu_sem->cancels) != atomic_load(&gpu_sem->sem->handle.space->cancels))
        gpu_sem_give_up(gpu_sem);
}

void gpu_sem_apply_ruin(struct gpu_sem *gpu_sem)
{
    const struct gpu_context *context = atomic_load(&gpu_sem->signalling_in);
    if (context && atomic_load(&context->ruined))
        gpu_sem_give_up(gpu_sem);
}

void gpu_sem_free(struct gpu_sem *gpu_sem)
{
    gpu_sem_apply_ruin(gpu_sem); /* or signals that never ran would look like a clean close */
    if (gpu_sem->counters)
        atomic_store(&gpu_sem->counters->taken, false);
    atomic_store(&gpu_sem->sem->gpu, NULL);
    LIST_REMOVE(gpu_sem, link);
    free(gpu_sem);
}

int gpu_sem_unregister(shmsync_sem *sem)
{
    struct gpu_sem *gpu_sem = atomic_load(&sem->gpu);
    if (!gpu_sem)
        return 0;

    LOCKED(&gpu_of(sem)->mutex);
    if (!gpu_sem_is_drained(gpu_sem))
        return FAIL(SHMSYNC_EBUSY, "streams still have work on semaphore '%s'; synchronise first",
                    handle_name(&sem->handle));
    gpu_sem_free(gpu_sem);
    return 0;
}

bool gpu_sem_defer_close(shmsync_sem *sem)
{
    struct gpu_sem *gpu_sem = atomic_load(&sem->gpu);
    if (!gpu_sem || space_is_forked(sem->handle.space))
        return false;

    /* A kernel that failed leaves no trace but in its context. */
    if (gpu_sem->signaler != SIGNALER_HOST)
        rescue_probe(gpu_of(sem));
    pollers_forget(&sem->handle);

    LOCKED(&gpu_of(sem)->mutex);
    if (gpu_sem_is_drained(gpu_sem)) {
        gpu_sem_free(gpu_sem);
        return false;
    }
    if (gpu_sem_is_parked(gpu_sem))
        gpu_sem_give_up(gpu_sem);
    gpu_sem->closing = true;
    rescue_alert(sem->handle.space);
    return true;
}

/*
 * Returns false while there are signals to wait for, unless they may be behind a parked stream. It
 * also lets the rescuer finish its closes, so that a caller who has synchronised gets the last
 * release, and can destroy the context afterwards.
 */
static bool gpu_sems_try_leave(struct gpu *gpu)
{
    struct gpu_sem *gpu_sem;
    bool parked = false;
    bool queued = false;
    LOCKED(&gpu->mutex);
    bool closing = atomic_load(&gpu->rescuer_is_closing);

    LIST_FOREACH(gpu_sem, &gpu->sems, link) {
        parked |= !gpu_sem_is_drained(gpu_sem) && gpu_sem_is_parked(gpu_sem);
        queued |= gpu_sem_has_queued_signals(gpu_sem);
        closing |= gpu_sem->closing && gpu_sem_is_drained(gpu_sem);
    }
    if ((queued && !parked) || closing)
        return false;

    LIST_FOREACH(gpu_sem, &gpu->sems, link) {
        gpu_sem_apply_ruin(gpu_sem);
        if (gpu_sem_has_queued_signals(gpu_sem) ||
            (!gpu_sem_is_drained(gpu_sem) && gpu_sem_is_parked(gpu_sem)))
            gpu_sem_give_up(gpu_sem);
    }
    return true;
}

void gpu_sems_leave(shmsync_space *space)
{
    struct gpu *gpu = atomic_load(&space->gpu);
    struct timespec pause = timespec_of(DRAIN_POLL);

    if (!gpu)
        return;
    rescue_probe(gpu);
    while (!gpu_sems_try_leave(gpu))
        nanosleep(&pause, NULL);
}
