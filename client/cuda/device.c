/* Making the handles that kernels take; include/shmsync_device.cuh uses them. */
#include "client/base/thread.h"
#include "client/core/wait.h"
#include "client/cuda/rescue.h"
#include "client/cuda/sem.h"
#include "shm/gpu.h"

/* Where a count lies in GPU memory. */
struct place {
    void *address;
    uint64_t name; /* the same in every process: the buffer's serial, and the word's index */
};

static int place_find(const struct handle *sem, shmsync_buffer *buffer, size_t offset,
                      uint32_t flags, struct place *place)
{
    const struct handle *handle = (const struct handle *)buffer;
    const shmsync_view *view;

    int result = shmsync_buffer_view(buffer, &view);
    if (result < 0)
        return result;
    if (handle->object->kind != KIND_GPU_BUFFER || handle->space != sem->space)
        return FAIL(SHMSYNC_EINVAL, "'%s' is not a GPU buffer of this member", handle_name(handle));

    size_t index = offset / sizeof(uint64_t);
    if (offset % sizeof(uint64_t) || index >= view->size / sizeof(uint64_t) || index > UINT32_MAX)
        return FAIL(SHMSYNC_EINVAL, "offset %zu is not that of an aligned 8 bytes in buffer '%s'",
                    offset, handle_name(handle));
    if ((flags & SHMSYNC_DEVICE_SIGNALS) && !(handle->flags & SHMSYNC_WRITABLE))
        return FAIL(SHMSYNC_EPERM, "to signal in buffer '%s', open it with SHMSYNC_WRITABLE",
                    handle_name(handle));

    place->address = (char *)view->data + offset;
    place->name = (uint64_t)handle->object->record.serial << 32 | index;
    return 0;
}

/* The first handle decides where the count is. A NULL `place` is host memory. */
static int place_agree(struct handle *handle, const struct place *place)
{
    struct semaphore_cell *cell = handle->cell;
    uint64_t found = atomic_load(&cell->placement);
    uint64_t wanted = place ? place->name : 0;

    bool used_on_host = counter_count(atomic_load(&cell->object.state)) ||
                        (atomic_load(&cell->object.tones) & TONES_MIRROR) ||
                        (atomic_load(&cell->gpu) & GPU_SIGNALLED);
    if (place && !found && !used_on_host && semaphore_choose_side(cell, SIDE_GPU) &&
        atomic_compare_exchange_strong(&cell->placement, &found, wanted))
        found = wanted;
    if (found != wanted && atomic_load(&cell->placement) != wanted)
        return FAIL(SHMSYNC_EMISMATCH,
                    "semaphore '%s' keeps its count elsewhere; name the same buffer and offset, or "
                    "none, in every process",
                    handle_name(handle));

    if (place) {
        atomic_fetch_or(&cell->gpu, GPU_RESIDENT);
        handle_wake(handle);
    }
    return 0;
}

/* Only a stream that is released can launch a kernel whose signal must not count. */
static bool signals_need_guard(struct gpu_sem *gpu_sem)
{
    struct gpu *gpu = atomic_load(&gpu_sem->sem->handle.space->gpu);
    const struct gpu_sem *other;
    LOCKED(&gpu->mutex);

    LIST_FOREACH(other, &gpu->sems, link) {
        if (other->for_streams)
            return true;
    }
    gpu_sem->unguarded = true;
    return false;
}

/* The daemon breaks what GPUs wait on when a space ends, but only what it finds there then. */
static int device_check_faults(struct gpu_sem *gpu_sem, bool signals)
{
    struct handle *handle = &gpu_sem->sem->handle;

    gpu_sem_start_waiting(gpu_sem);
    if (space_has_ended(handle->space))
        return space_fail_ended(handle->space);
    return signals ? gpu_sems_check_released(handle->space) : 0;
}

static int device_make(struct gpu_sem *gpu_sem, struct gpu_context *context,
                       const struct place *place, uint32_t flags, shmsync_device_sem *out)
{
    struct handle *handle = &gpu_sem->sem->handle;
    bool signals = flags & SHMSYNC_DEVICE_SIGNALS;
    LOCKED(&gpu_sem->mutex);

    if (gpu_sem->counters)
        return FAIL(SHMSYNC_EBUSY, "this handle of '%s' has its device handle; open another",
                    handle_name(handle));

    int result = place_agree(handle, place);
    if (result == 0 && signals)
        result = gpu_sem_start_signalling(gpu_sem, context, SIGNALER_KERNEL);
    if (result == 0)
        result = device_check_faults(gpu_sem, signals);
    uint64_t counts[] = {gpu_sem->sem->cursor, gpu_sem->sent};
    struct gpu_counters *counters = NULL;
    if (result == 0)
        result = gpu_counters_take(context, counts, handle_name(handle), &counters);
    if (!counters)
        return result;
    atomic_store(&gpu_sem->counters, counters);

    if (place)
        flags |= SHMSYNC_DEVICE_RESIDENT;
    if (place && signals && signals_need_guard(gpu_sem))
        flags |= SHMSYNC_DEVICE_GUARDED;
    if (signals)
        rescue_expect_work(handle->space);
    *out = (shmsync_device_sem){
        .count = place ? place->address
                       : pointer_of(gpu_sem->cell + offsetof(struct object_cell, extra)),
        .state = pointer_of(gpu_sem->cell + offsetof(struct object_cell, state)),
        .local = pointer_of(counters->address),
        .flags = flags,
    };
    return 0;
}

static int device_open(shmsync_sem *sem, shmsync_buffer *buffer, size_t offset, uint32_t flags,
                       shmsync_device_sem *out)
{
    struct gpu_context *context;
    struct gpu_sem *gpu_sem;
    struct place place = {0};

    if (!out)
        return fail_null("the place for the result");
    if (flags & ~SHMSYNC_DEVICE_SIGNALS)
        return FAIL(SHMSYNC_EINVAL, "a device handle takes only the flag SHMSYNC_DEVICE_SIGNALS");

    int result = gpu_sem_get(sem, &context, &gpu_sem);
    if (result == 0 && buffer)
        result = place_find(&sem->handle, buffer, offset, flags, &place);
    return result < 0 ? result : device_make(gpu_sem, context, buffer ? &place : NULL, flags, out);
}

int shmsync_sem_device(shmsync_sem *sem, uint32_t flags, shmsync_device_sem *out)
{
    return device_open(sem, NULL, 0, flags, out);
}

int shmsync_sem_device_in(shmsync_sem *sem, shmsync_buffer *buffer, size_t offset, uint32_t flags,
                          shmsync_device_sem *out)
{
    return buffer ? device_open(sem, buffer, offset, flags, out) : fail_null("the buffer");
}
