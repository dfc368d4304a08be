/* Opening handles that the rig closes at the end. */
#include "shmsync_cuda.h"
#include "tests/support/rig.h"

#define TRACKED_MAX 8192

static struct {
    void *handle;
    void (*close)(void *handle);
} tracked[TRACKED_MAX];
static _Atomic size_t tracked_count;
static size_t first_owned;

void *rig_track(void *handle, void (*close)(void *handle))
{
    size_t index = tracked_count++;
    CHECK(index < TRACKED_MAX);
    tracked[index].handle = handle;
    tracked[index].close = close;
    return handle;
}

static void close_at(size_t index)
{
    if (tracked[index].handle)
        tracked[index].close(tracked[index].handle);
    tracked[index].handle = NULL;
}

void rig_close(void *handle)
{
    size_t index = tracked_count;
    while (index && tracked[index - 1].handle != handle)
        index--;
    CHECK(index);
    close_at(index - 1);
}

void rig_close_all(void)
{
    while (tracked_count > first_owned)
        close_at(--tracked_count);
}

void rig_disown_all(void)
{
    first_owned = tracked_count;
}

#define CLOSER(kind, function)             \
    static void close_##kind(void *handle) \
    {                                      \
        function(handle);                  \
    }

CLOSER(space, shmsync_detach)
CLOSER(sem, shmsync_sem_close)
CLOSER(once, shmsync_once_close)
CLOSER(atomic, shmsync_atomic_close)
CLOSER(lock, shmsync_lock_close)
CLOSER(barrier, shmsync_barrier_close)
CLOSER(buffer, shmsync_buffer_close)
CLOSER(event_handle, shmsync_event_close)
CLOSER(channel, shmsync_channel_close)
CLOSER(queue, shmsync_queue_close)
CLOSER(poller, shmsync_poller_close)

#define RETURN_OPENED(kind, function, ...) \
    shmsync_##kind *handle;                \
    OK(function(__VA_ARGS__, &handle));    \
    return rig_track(handle, close_##kind)

shmsync_space *attach_with(const char *space, shmsync_options options)
{
    RETURN_OPENED(space, shmsync_attach, space, &options);
}

shmsync_space *attach(const char *label, uint32_t flags)
{
    /* Long enough that a slow machine is never taken for a missing daemon. */
    return attach_with(
        NULL, (shmsync_options){.label = label, .flags = flags, .connect_timeout_ns = 60 * SECOND});
}

shmsync_sem *open_waiter(shmsync_space *space, const char *name, uint32_t flags)
{
    RETURN_OPENED(sem, shmsync_sem_open, space, name, flags);
}

shmsync_sem *open_signaler(shmsync_space *space, const char *name, uint32_t count, uint32_t flags)
{
    RETURN_OPENED(sem, shmsync_sem_open_signaler, space, name, count, flags);
}

shmsync_once *open_once(shmsync_space *space, const char *name)
{
    RETURN_OPENED(once, shmsync_once_open, space, name, 0);
}

shmsync_atomic *open_atomic(shmsync_space *space, const char *name, uint32_t flags)
{
    RETURN_OPENED(atomic, shmsync_atomic_open, space, name, flags);
}

shmsync_lock *open_lock(shmsync_space *space, const char *name, uint32_t permits)
{
    RETURN_OPENED(lock, shmsync_lock_open, space, name, permits, 0);
}

shmsync_barrier *open_barrier(shmsync_space *space, const char *name, uint32_t parties,
                              uint32_t rank, uint32_t flags)
{
    RETURN_OPENED(barrier, shmsync_barrier_open, space, name, parties, rank, flags);
}

shmsync_buffer *open_buffer(shmsync_space *space, const char *name, uint32_t flags)
{
    RETURN_OPENED(buffer, shmsync_buffer_open, space, name, flags);
}

shmsync_buffer *open_gpu_buffer(shmsync_space *space, const char *name, uint32_t flags)
{
    RETURN_OPENED(buffer, shmsync_gpu_buffer_open, space, name, flags);
}

shmsync_event_handle *open_event(shmsync_space *space, const char *name, uint32_t flags)
{
    RETURN_OPENED(event_handle, shmsync_event_open, space, name, flags);
}

shmsync_channel *open_writer(shmsync_space *space, const char *name, uint32_t readers,
                             const shmsync_channel_options *options, uint32_t flags)
{
    RETURN_OPENED(channel, shmsync_channel_open_writer, space, name, readers, options, flags);
}

shmsync_channel *open_reader(shmsync_space *space, const char *name, uint32_t rank, uint32_t flags)
{
    RETURN_OPENED(channel, shmsync_channel_open_reader, space, name, rank, flags);
}

shmsync_queue *open_caller(shmsync_space *space, const char *name,
                           const shmsync_queue_options *options)
{
    RETURN_OPENED(queue, shmsync_queue_open, space, name, options, 0);
}

shmsync_queue *open_worker(shmsync_space *space, const char *name,
                           const shmsync_queue_options *options)
{
    RETURN_OPENED(queue, shmsync_queue_open_worker, space, name, options, 0);
}

shmsync_poller *open_poller(shmsync_space *space)
{
    RETURN_OPENED(poller, shmsync_poller_open, space);
}

uint64_t value_of(shmsync_sem *sem)
{
    uint64_t value;
    OK(shmsync_sem_value(sem, &value));
    return value;
}

uint64_t load(shmsync_atomic *atomic)
{
    uint64_t value;
    OK(shmsync_atomic_load(atomic, &value));
    return value;
}
