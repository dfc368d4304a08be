/*
 * Host and GPU buffers: onces whose memory the daemon keeps (model/deposit.h).
 *
 * The catalog notes which handles have a copy of the descriptor, and their libraries send it again
 * after a restart. A buffer is dropped, and so made again, only when neither the daemon nor any
 * open handle has it.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/config/quota.h"
#include "daemon/kinds/once.h"
#include "daemon/model/deposit.h"

static bool is_current(uint64_t state, uint64_t generation)
{
    return once_holds(state, generation) ||
           (once_phase(state) == ONCE_RUNNING && once_attempt(state) == generation);
}

/* Frees memory that was never published, and drops a buffer whose memory is lost. */
static void reconcile(struct object *object)
{
    struct once_cell *cell = object_cell(object);

    once_reconcile(object);
    uint64_t state = once_load(object);
    if (!is_current(state, deposit_generation(object)))
        deposit_drop(object);
    bool news =
        atomic_exchange(&cell->kept, deposit_generation(object)) != deposit_generation(object);

    if (object->deposit_fd < 0 && once_phase(state) == ONCE_READY &&
        !deposit_has_backup(object, once_attempt(state)))
        news |= once_move(cell, state, ONCE_EMPTY, 0);
    if (news)
        object_wake(object);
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

    deposit_drop(object);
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

/* With -1 for `*fd`, the handle says that it has no copy. */
static int deposit(struct handle *handle, const struct wire_request *request, int *fd,
                   struct failure *failure)
{
    struct object *object = handle->object;
    struct once_cell *cell = object_cell(object);
    uint64_t generation = request->generation;

    if (*fd < 0 || !generation || !is_current(atomic_load(&cell->object.state), generation)) {
        deposit_note_backup(handle, 0);
        reconcile(object);
        return 0;
    }

    bool lacking = deposit_generation(object) != generation;
    int result = lacking ? buffer_admit(handle, request, *fd, failure) : 0;
    if (result < 0)
        return result;
    deposit_note_backup(handle, generation);
    if (lacking)
        deposit_keep(object, fd_take(fd));
    reconcile(object);
    return 0;
}

/* A reset of the GPU leaves no mapping. If one is left, the trouble is the importer's alone. */
static int buffer_drop_lost(struct handle *reporter, uint64_t generation, struct failure *failure)
{
    struct object *object = reporter->object;
    struct once_cell *cell = object_cell(object);
    struct handle *handle;

    deposit_note_backup(reporter, 0);
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (handle_is_open(handle) && atomic_load(&handle_cell(handle)->mapped) == generation)
            return failure_set(failure, SHMSYNC_EGPU,
                               "the driver will not import GPU buffer '%s' here, although %s (pid "
                               "%d) has it mapped; see whether both use one GPU instance",
                               object->name, handle->member->record->label,
                               handle->member->record->pid);
    }
    once_move(cell, once_state(ONCE_READY, 0, generation), ONCE_EMPTY, 0);
    reconcile(object);
    return 0;
}

static int fetch(struct handle *handle, const struct wire_request *request, int *fd,
                 struct failure *failure)
{
    struct object *object = handle->object;
    uint64_t generation = request->generation;

    if (request->flags & WIRE_FETCH_LOST) {
        int result = buffer_drop_lost(handle, generation, failure);
        if (result < 0)
            return result;
    }
    if (!generation || deposit_generation(object) != generation) {
        reconcile(object);
        return failure_set(failure, SHMSYNC_EAGAIN, "the daemon does not have buffer '%s' yet",
                           object->name);
    }
    deposit_note_backup(handle, generation);
    *fd = object->deposit_fd;
    return 0;
}

static void describe(cJSON *entry, const struct object *object)
{
    const struct object_record *record = object->record;
    uint64_t device[] = {record->device[0], record->device[1]};
    uint64_t state = once_load(object);
    bool ready = once_phase(state) == ONCE_READY;

    once_describe(entry, object, state);
    once_describe_memory(entry, ready ? record->bytes : 0,
                         ready && record->kind == KIND_GPU_BUFFER ? (const uint8_t *)device : NULL);
    once_describe_mappers(entry, object, false);
}

#define BUFFER_HOOKS                                                                     \
    ONCE_HOOKS, .is_missing = once_is_empty, .reconcile = reconcile, .deposit = deposit, \
                .fetch = fetch, .describe = describe

const struct kind buffer_kind = {BUFFER_HOOKS};
const struct kind gpu_buffer_kind = {BUFFER_HOOKS};
