#include "client/kinds/buffer.h"

#include <string.h>

#include "client/base/thread.h"

/* A buffer that is published is not late: the wait that starts its fetch may overrun by this. */
#define FETCH_ALLOWANCE (250 * MILLISECOND)

static struct handle *handle_of(shmsync_buffer *buffer)
{
    return (struct handle *)buffer;
}

static bool is_writable(shmsync_buffer *buffer)
{
    return handle_of(buffer)->flags & SHMSYNC_WRITABLE;
}

int buffer_open(shmsync_space *space, const struct open_request *open,
                const struct memory_type *memory, void *out)
{
    shmsync_buffer *buffer = NULL;

    int result = handle_open(space, open, sizeof(*buffer), out ? &buffer : NULL);
    if (out)
        *(shmsync_buffer **)out = buffer;
    if (!buffer)
        return result;

    struct handle *handle = handle_of(buffer);
    pthread_mutex_init(&buffer->mutex, NULL);
    buffer->memory = memory;
    buffer->draft_fd = -1;
    buffer->backup.ref = handle->ref;
    buffer->backup.serial = handle->serial;
    buffer->backup.cell = handle->cell;
    buffer->backup.fd = -1;
    buffer->backup.connection = atomic_load(&space->link.connections);
    backup_add(handle->space, &buffer->backup);
    return 0;
}

static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    return buffer_open(space, open, &host_memory, out);
}

int shmsync_buffer_open(shmsync_space *space, const char *name, uint32_t flags,
                        shmsync_buffer **out)
{
    struct open_request open = {.kind = KIND_BUFFER, .name = name, .flags = flags};
    return open_as(space, &open, out);
}

void shmsync_buffer_close(shmsync_buffer *buffer)
{
    if (!buffer)
        return;

    shmsync_space *space = handle_of(buffer)->space;
    bool forked = space_is_forked(space);
    if (!forked)
        pollers_forget(handle_of(buffer));
    /* In a child, the address of a draft may be something else's by now. */
    if (!forked || (atomic_load(&buffer->ready) && buffer->memory->survives_fork))
        buffer->memory->unmap(&buffer->mapping);
    fd_close(&buffer->draft_fd);
    backup_remove(space, &buffer->backup);
    if (buffer->memory != &host_memory)
        space_tidy_gpu(space);
    handle_close(handle_of(buffer));
}

void buffer_close(struct handle *handle)
{
    shmsync_buffer_close((shmsync_buffer *)handle);
}

static void buffer_set_ready(shmsync_buffer *buffer, uint64_t generation, size_t metadata_size)
{
    buffer->view = (shmsync_view){
        .data = buffer->mapping.data,
        .size = buffer->mapping.size,
        .metadata = buffer->metadata,
        .metadata_size = metadata_size,
        .generation = generation,
        .fd = buffer->backup.fd,
    };
    memcpy(buffer->view.device, buffer->mapping.device, UUID_SIZE);
    atomic_store(&handle_of(buffer)->note->mapped, generation);
    atomic_store(&buffer->ready, true);
}

int shmsync_buffer_view(shmsync_buffer *buffer, const shmsync_view **view)
{
    int result = view ? handle_check(handle_of(buffer)) : fail_null("the place for the view");
    if (result < 0)
        return result;
    if (!atomic_load(&buffer->ready))
        return FAIL(SHMSYNC_EAGAIN, "buffer '%s' is not mapped yet; begin it, or wait for it",
                    handle_name(handle_of(buffer)));
    *view = &buffer->view;
    return 0;
}

/* ---- Waiting ---- */

static int buffer_map(shmsync_buffer *buffer, uint64_t state)
{
    struct handle *handle = handle_of(buffer);
    size_t size;
    LOCKED(&buffer->mutex);

    if (atomic_load(&buffer->ready))
        return 0;

    uint64_t device[] = {handle->object->device[0], handle->object->device[1]};
    buffer->mapping.size = handle->object->bytes;
    memcpy(buffer->mapping.device, device, UUID_SIZE);
    if (!once_read(handle->cell, state, buffer->metadata, sizeof(buffer->metadata), &size))
        return WAIT_PENDING;

    int result = buffer->memory->map(handle->space, handle_name(handle), buffer->backup.fd,
                                     is_writable(buffer), &buffer->mapping);
    if (result == MEMORY_LOST) {
        backup_report_lost(handle->space, &buffer->backup);
        return WAIT_PENDING;
    }
    if (result == 0)
        buffer_set_ready(buffer, once_attempt(state), size);
    return result;
}

static int step(struct wait *wait)
{
    shmsync_buffer *buffer = (shmsync_buffer *)wait->handle;
    struct once_cell *cell = wait->handle->cell;
    uint64_t state;

    if (atomic_load(&buffer->ready))
        return 0;
    int result = attempt_step(wait, &state);
    if (result != 0)
        return result;

    /* After a restart the daemon lacks the buffer until a member that has it has reconnected. */
    bool kept = atomic_load(&cell->kept) == once_attempt(state);
    result = backup_obtain(wait->handle->space, &buffer->backup, once_attempt(state), kept);
    if (result < 0 || (result > 0 && (result = buffer_map(buffer, state)) != WAIT_PENDING))
        return result;
    if (kept)
        wait->allowed_until = atomic_load(&buffer->backup.wanted_since) + FETCH_ALLOWANCE;
    return WAIT_PENDING;
}

static void explain(struct wait *wait, char *message)
{
    struct once_cell *cell = wait->handle->cell;

    if (once_phase(atomic_load(&cell->object.state)) == ONCE_READY)
        text_append(message, MESSAGE_SIZE,
                    ", which is published; the daemon is down, or waits for a member that has it");
    else
        attempt_explain(wait, message);
}

static const struct wait_type wait_to_begin = {
    .goal = GOAL_BEGIN, .step = step, .give_up = attempt_give_up, .explain = explain};
static const struct wait_type wait_for_value = {
    .goal = GOAL_VALUE, .step = step, .explain = explain, .heed_patrol = attempt_heed_patrol};

int shmsync_buffer_begin(shmsync_buffer *buffer, int64_t timeout_ns)
{
    return attempt_wait((shmsync_once *)buffer, timeout_ns, &wait_to_begin, 0);
}

int shmsync_buffer_wait(shmsync_buffer *buffer, int64_t timeout_ns)
{
    return attempt_wait((shmsync_once *)buffer, timeout_ns, &wait_for_value, 0);
}

int buffer_start_begin(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    return attempt_start((shmsync_once *)handle, &wait_to_begin, target, poller, tag);
}

int buffer_start_value(struct handle *handle, uint64_t target, shmsync_poller *poller, uint64_t tag)
{
    return attempt_start((shmsync_once *)handle, &wait_for_value, target, poller, tag);
}

int shmsync_buffer_begin_async(shmsync_buffer *buffer, shmsync_poller *poller, uint64_t tag)
{
    return buffer_start_begin(handle_of(buffer), 0, poller, tag);
}

int shmsync_buffer_wait_async(shmsync_buffer *buffer, shmsync_poller *poller, uint64_t tag)
{
    return buffer_start_value(handle_of(buffer), 0, poller, tag);
}

/* ---- Filling ---- */

int shmsync_buffer_allocate(shmsync_buffer *buffer, size_t size, void **data)
{
    struct handle *handle = handle_of(buffer);
    uint64_t state;

    int result = data ? handle_check(handle) : fail_null("the place for the address");
    if (result < 0)
        return result;
    if (!size)
        return FAIL(SHMSYNC_EINVAL, "buffer '%s' needs at least 1 byte", handle_name(handle));

    LOCKED(&buffer->mutex);
    result = attempt_check_owner(handle, &state);
    if (result < 0)
        return result;
    if (buffer->mapping.data)
        return FAIL(SHMSYNC_EINVAL, "buffer '%s' is allocated already; publish it, or fail it",
                    handle_name(handle));

    result = buffer->memory->create(handle->space, handle_name(handle), size, &buffer->draft_fd,
                                    &buffer->mapping);
    *data = buffer->mapping.data;
    return result;
}

/* The daemon has the sealed memory before the state says so: nobody can map it half filled. */
int shmsync_buffer_publish(shmsync_buffer *buffer, const void *metadata, size_t size)
{
    struct handle *handle = handle_of(buffer);
    uint64_t state;

    int result = handle_check(handle);
    if (result == 0)
        result = value_check(metadata, size);
    if (result < 0)
        return result;

    LOCKED(&buffer->mutex);
    result = attempt_check_owner(handle, &state);
    if (result == 0 && buffer->draft_fd < 0)
        result = FAIL(SHMSYNC_EINVAL, "buffer '%s' has no memory; call shmsync_buffer_allocate",
                      handle_name(handle));
    if (result == 0)
        result = buffer->memory->seal(buffer->draft_fd, is_writable(buffer), &buffer->mapping);
    if (result == 0)
        result = backup_send(handle->space, &buffer->backup, once_attempt(state),
                             buffer->mapping.size, buffer->mapping.device, &buffer->draft_fd);
    if (result == 0)
        result = attempt_finish(handle, ONCE_READY, false, metadata, size);
    if (result < 0)
        return result;

    if (size)
        memcpy(buffer->metadata, metadata, size);
    buffer_set_ready(buffer, once_attempt(state), size);
    return 0;
}

/* The memory goes first, so that the next attempt does not need room for two. */
static int draft_discard(shmsync_buffer *buffer)
{
    uint64_t state;

    int result = handle_check(handle_of(buffer));
    if (result < 0)
        return result;

    LOCKED(&buffer->mutex);
    result = attempt_check_owner(handle_of(buffer), &state);
    if (result == 0) {
        buffer->memory->unmap(&buffer->mapping);
        fd_close(&buffer->draft_fd);
        if (buffer->memory != &host_memory)
            space_tidy_gpu(handle_of(buffer)->space);
    }
    return result;
}

int shmsync_buffer_fail(shmsync_buffer *buffer)
{
    int result = draft_discard(buffer);
    return result < 0 ? result : attempt_finish(handle_of(buffer), ONCE_EMPTY, false, NULL, 0);
}

int shmsync_buffer_fail_for_good(shmsync_buffer *buffer, const char *message)
{
    int result = draft_discard(buffer);
    return result < 0 ? result : attempt_fail_for_good(handle_of(buffer), message);
}

const struct kind_calls buffer_calls = {
    .open = open_as,
    .close = buffer_close,
    .start = {[GOAL_BEGIN] = buffer_start_begin, [GOAL_VALUE] = buffer_start_value},
};
