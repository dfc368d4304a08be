#include "daemon/kinds/buffer.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/base/loop.h"
#include "daemon/base/service.h"
#include "daemon/config/quota.h"
#include "shm/once.h"

struct store_name {
    char text[48];
};

static struct store_name store_name(const struct object *object, uint64_t generation)
{
    struct store_name name;
    snprintf(name.text, sizeof(name.text), STORED_PREFIX "%lx-%x-%lx", object->space->store.id,
             object->record->record.serial, generation);
    return name;
}

/* The record has the size and the depositor of this memory, until it is let go. */
static void buffer_keep(struct object *object, uint64_t generation, int fd)
{
    object->buffer_fd = fd;
    object->buffer_generation = generation;
    quota_charge(object->record->depositor, QUOTA_BUFFERS, 1);
    quota_charge(object->record->depositor, QUOTA_BUFFER_BYTES, object->record->bytes);
}

void buffer_let_go(struct object *object)
{
    if (object->buffer_fd < 0)
        return;

    service_unstore(store_name(object, object->buffer_generation).text);
    quota_refund(object->record->depositor, QUOTA_BUFFERS, 1);
    quota_refund(object->record->depositor, QUOTA_BUFFER_BYTES, object->record->bytes);
    fd_close_later(&object->buffer_fd);
    object->buffer_generation = 0;
}

void buffer_adopt(struct object *object)
{
    if (!kind_is_buffer(object->record->kind))
        return;

    uint64_t generation = object->record->deposited;
    int fd = service_take_stored(store_name(object, generation).text);
    if (fd >= 0)
        buffer_keep(object, generation, fd);
}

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

    if (!is_current(state, object->buffer_generation))
        buffer_let_go(object);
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

/* A GPU's descriptor is opaque, so its sender is believed. */
static int buffer_measure(const struct object *object, const struct wire_request *request, int fd,
                          uint64_t *bytes, struct failure *failure)
{
    struct stat status;

    *bytes = MIN(request->bytes, INT64_MAX);
    if (object->record->kind != KIND_BUFFER && fstat(fd, &status) == 0 && !S_ISSOCK(status.st_mode))
        return 0;

    /* Memory that could shrink would raise SIGBUS, and memory that could grow outgrow its quota. */
    int seals = fcntl(fd, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || !(seals & F_SEAL_GROW) || fstat(fd, &status) < 0)
        return failure_set(failure, SHMSYNC_EPROTO, "buffer '%s' must be a size-sealed memfd",
                           object->name);
    *bytes = (uint64_t)status.st_size;
    return 0;
}

/* Memory that comes back after a restart was admitted before, and is not refused now. */
static int buffer_admit(struct handle *handle, const struct wire_request *request, int fd,
                        struct failure *failure)
{
    struct object *object = handle->object;
    struct object_record *record = object->record;
    struct store *store = &object->space->store;
    uint32_t uid = handle->member->record->uid;
    uint64_t device[2];
    uint64_t bytes;

    buffer_let_go(object);
    int result = buffer_measure(object, request, fd, &bytes, failure);
    if (result < 0 || (record->deposited == request->generation &&
                       (record->kind != KIND_BUFFER || record->bytes == bytes)))
        return result;

    result = quota_check(uid, QUOTA_BUFFERS, 1, failure);
    if (result == 0)
        result = quota_check(uid, QUOTA_BUFFER_BYTES, bytes, failure);
    if (result < 0)
        return result;

    memcpy(device, request->device, sizeof(device));
    STORE_STAGE(store, record->bytes, bytes);
    STORE_STAGE(store, record->device[0], device[0]);
    STORE_STAGE(store, record->device[1], device[1]);
    STORE_STAGE(store, record->depositor, uid);
    STORE_STAGE(store, record->deposited, request->generation);
    return 0;
}

int buffer_deposit(struct handle *handle, const struct wire_request *request, int *fd,
                   struct failure *failure)
{
    struct object *object = handle->object;
    struct once_cell *cell = object_cell(object);
    uint64_t generation = request->generation;

    if (*fd < 0 || !generation || !is_current(atomic_load(&cell->object.state), generation)) {
        handle_set_generation(handle, 0);
        buffer_review(object);
        return 0;
    }

    bool lacking = object->buffer_fd < 0 || object->buffer_generation != generation;
    int result = lacking ? buffer_admit(handle, request, *fd, failure) : 0;
    if (result < 0)
        return result;
    handle_set_generation(handle, generation);
    if (lacking) {
        service_store(store_name(object, generation).text, *fd);
        buffer_keep(object, generation, fd_take(fd));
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
