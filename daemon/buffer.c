#include "daemon/buffer.h"

#include <fcntl.h>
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
    if (object->record->kind != KIND_BUFFER)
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

int buffer_deposit(struct handle *handle, uint64_t generation, int *fd, struct failure *failure)
{
    struct object *object = handle->object;
    struct once_cell *cell = object_cell(object);

    if (*fd < 0 || !is_current(atomic_load(&cell->object.state), generation)) {
        handle_set_generation(handle, 0);
        buffer_review(object);
        return 0;
    }

    /* Memory that could shrink would raise SIGBUS in those who map it. */
    struct stat status;
    int seals = fcntl(*fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(*fd, &status) < 0)
        return failure_set(failure, SHMSYNC_EPROTO, "buffer '%s' must be a size-sealed memfd",
                           object->name);

    STORE_STAGE(&object->space->store, object->record->bytes, (uint64_t)status.st_size);
    handle_set_generation(handle, generation);
    if (object->buffer_generation != generation) {
        fd_close_later(&object->buffer_fd);
        object->buffer_fd = fd_take(fd);
        object->buffer_generation = generation;
    }
    buffer_review(object);
    return 0;
}

int buffer_fetch(struct handle *handle, uint64_t generation, int *fd, struct failure *failure)
{
    struct object *object = handle->object;

    if (object->buffer_fd < 0 || object->buffer_generation != generation) {
        buffer_review(object);
        return failure_set(failure, SHMSYNC_EAGAIN, "the daemon does not have buffer '%s' yet",
                           object->name);
    }
    handle_set_generation(handle, generation);
    *fd = object->buffer_fd;
    return 0;
}
