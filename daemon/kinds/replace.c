#include "daemon/kinds/replace.h"

#include <fcntl.h>

#include "daemon/kinds/kind.h"
#include "shm/once.h"

/* Starts the attempt after `generation`, or finds it begun by a daemon that was killed. */
static bool replacement_begin(struct once_cell *cell, uint32_t handle, uint64_t generation)
{
    uint64_t state = atomic_load(&cell->object.state);

    if (state == once_state(ONCE_RUNNING, handle, generation + 1))
        return once_is_being_replaced(cell, state);
    if (!once_is_finished(state, generation))
        return false;

    atomic_store(&cell->kept, generation + 1);
    if (once_take(cell, state, handle))
        return true;
    atomic_store(&cell->kept, 0);
    return false;
}

int replace_value(const struct receipt *receipt, const struct wire_request *request, int fd,
                  uint32_t *ref, struct failure *failure)
{
    struct handle *handle = handle_find_open(receipt->member, request->ref, request->serial);
    char value[SHMSYNC_VALUE_MAX];

    if (!handle || handle->object->record->kind != KIND_ONCE)
        return failure_set(failure, SHMSYNC_ECLOSED, "the once has been closed");
    /* Only a file in memory has seals, and reading any other could block. */
    if (request->bytes > sizeof(value) || fcntl(fd, F_GET_SEALS) < 0 ||
        pread(fd, value, request->bytes, 0) != (ssize_t)request->bytes)
        return failure_set(failure, SHMSYNC_EINVAL, "the value did not come in a memfd");

    struct once_cell *cell = object_cell(handle->object);
    if (replacement_begin(cell, request->ref, request->generation)) {
        once_write(cell, value, request->bytes);
        receipt_stage(receipt, 0); /* a result would be taken for a handle that it opened */
        store_commit(&handle->object->space->store);
        once_move(cell, once_state(ONCE_RUNNING, request->ref, request->generation + 1), ONCE_READY,
                  0);
        object_wake(handle->object);
    }
    *ref = receipt->member->record->request == receipt->number ? request->ref : 0;
    return 0;
}

void replace_abandon(const struct member *member, bool committed)
{
    const struct handle *handle;

    LIST_FOREACH(handle, &member->handles, member_link) {
        if (handle->object->record->kind != KIND_ONCE)
            continue;
        struct once_cell *cell = object_cell(handle->object);
        uint64_t state = atomic_load(&cell->object.state);
        if (once_owner(state) == handle_ref(handle) && once_is_being_replaced(cell, state)) {
            once_move(cell, state, committed ? ONCE_READY : ONCE_EMPTY, 0);
            object_wake(handle->object);
        }
    }
}
