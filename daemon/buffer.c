#include "daemon/buffer.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/loop.h"
#include "shm/once.h"

static bool is_current(uint64_t state, uint64_t generation)
{
    return once_holds(state, generation) ||
           (once_phase(state) == ONCE_RUNNING && once_attempt(state) == generation);
}

static bool someone_has(const struct object *object, uint64_t generation)
{
    const struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (handle_is_open(handle) && handle->record->generation == generation)
            return true;
    }
    return false;
}

void buffer_review(struct object *object)
{
    if (!kind_is_buffer(object->record->kind))
        return;

    struct once_cell *cell = object_cell(object);
    uint64_t state = atomic_load(&cell->object.state);

    if (!is_current(state, object->buffer_generation)) {
        fd_close_later(&object->buffer_fd);
        object->buffer_generation = 0;
    }
    atomic_store(&cell->kept, object->buffer_generation);

    if (object->buffer_fd < 0 && once_phase(state) == ONCE_READY &&
        !someone_has(object, once_attempt(state)))
        once_move(cell, state, ONCE_EMPTY, 0);
    object_wake(object);
}

static void handle_set_generation(struct handle *handle, uint64_t generation)
{
    struct store *store = &handle->object->space->store;
    STORE_STAGE(store, handle->record->generation, generation);
    store_commit(store);
}

/* Stages what is known of the memory. A GPU's descriptor is opaque, so its sender is believed. */
static int buffer_stage_shape(struct object *object, const struct wire_request *request, int fd,
                              struct failure *failure)
{
    struct store *store = &object->space->store;
    uint64_t device[2];
    struct stat status = {.st_size = (off_t)request->bytes};

    /* Host memory that could shrink would raise SIGBUS in those who map it. */
    int seals = fcntl(fd, F_GET_SEALS);
    if (object->record->kind == KIND_BUFFER &&
        (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) < 0))
        return failure_set(failure, SHMSYNC_EPROTO, "buffer '%s' must be a size-sealed memfd",
                           object->name);
    if (!request->bytes)
        return 0; /* a descriptor that comes back after a restart */

    memcpy(device, request->device, sizeof(device));
    STORE_STAGE(store, object->record->bytes, (uint64_t)status.st_size);
    STORE_STAGE(store, object->record->device[0], device[0]);
    STORE_STAGE(store, object->record->device[1], device[1]);
    return 0;
}

int buffer_deposit(struct handle *handle, const struct wire_request *request, int *fd,
                   struct failure *failure)
{
    struct object *object = handle->object;
    struct once_cell *cell = object_cell(object);
    uint64_t generation = request->generation;

    if (*fd < 0 || !is_current(atomic_load(&cell->object.state), generation)) {
        handle_set_generation(handle, 0);
        buffer_review(object);
        return 0;
    }

    int result = buffer_stage_shape(object, request, *fd, failure);
    if (result < 0)
        return result;
    handle_set_generation(handle, generation);
    if (object->buffer_generation != generation) {
        fd_close_later(&object->buffer_fd);
        object->buffer_fd = fd_take(fd);
        object->buffer_generation = generation;
    }
    buffer_review(object);
    return 0;
}

/* A reset leaves no mapping. If one is left, the trouble is the importer's and not the buffer's. */
static int buffer_drop_lost(struct handle *reporter, uint64_t generation, struct failure *failure)
{
    struct object *object = reporter->object;
    struct once_cell *cell = object_cell(object);
    struct handle *handle;

    handle_set_generation(reporter, 0);
    LIST_FOREACH(handle, &object->handles, object_link) {
        handle_settle(handle);
        if (handle_is_open(handle) && atomic_load(&handle_cell(handle)->mapped) == generation)
            return failure_set(failure, SHMSYNC_EGPU,
                               "the driver will not import GPU buffer '%s' here, although %s (pid "
                               "%d) has it mapped; see whether both use one GPU instance",
                               object->name, handle->member->record->label,
                               handle->member->record->pid);
    }
    once_move(cell, once_state(ONCE_READY, 0, generation), ONCE_EMPTY, 0);
    buffer_review(object);
    return 0;
}

int buffer_fetch(struct handle *handle, const struct wire_request *request, int *fd,
                 struct failure *failure)
{
    struct object *object = handle->object;
    uint64_t generation = request->generation;

    if (request->flags & WIRE_FETCH_LOST) {
        int result = buffer_drop_lost(handle, generation, failure);
        if (result < 0)
            return result;
    }
    if (object->buffer_fd < 0 || object->buffer_generation != generation) {
        buffer_review(object);
        return failure_set(failure, SHMSYNC_EAGAIN, "the daemon does not have buffer '%s' yet",
                           object->name);
    }
    handle_set_generation(handle, generation);
    *fd = object->buffer_fd;
    return 0;
}
