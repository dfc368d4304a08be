#include "daemon/model/handle.h"

#include "daemon/config/quota.h"
#include "daemon/kinds/buffer.h"
#include "daemon/kinds/cascade.h"
#include "daemon/life/departure.h"
#include "daemon/life/lifetime.h"
#include "shm/barrier.h"
#include "shm/kinds.h"
#include "shm/lock.h"
#include "shm/once.h"

static bool is_signaler(const struct handle *handle)
{
    return handle->record->flags & HANDLE_SIGNALER;
}

static void handle_count(struct handle *handle, uint32_t step)
{
    struct object *object = handle->object;
    object->open_count += step;
    object->keeper_count += member_is_keeper(handle->member) ? step : 0;
    object->signaler_count += is_signaler(handle) ? step : 0;
}

void handle_index(struct handle *handle)
{
    struct object *object = handle->object;

    store_set_node(&object->space->store, &handle->record->record, handle);
    LIST_INSERT_HEAD(&handle->member->handles, handle, member_link);
    LIST_INSERT_HEAD(&object->handles, handle, object_link);
    quota_charge(handle->member->record->uid, QUOTA_HANDLES, 1);
    if (!handle_is_open(handle))
        return;

    handle_count(handle, 1);
    if (handle_is_rank(handle)) {
        struct barrier_cell *cell = object_cell(object);
        uint64_t unopened = RANK_UNOPENED;
        atomic_compare_exchange_strong(&cell->ranks[handle->record->rank], &unopened, RANK_OPENED);
    }
}

struct handle *handle_find(const struct member *member, uint32_t ref)
{
    struct handle *handle = store_node(&member->space->store, ref, RECORD_HANDLE);
    return handle && handle->member == member ? handle : NULL;
}

struct handle *handle_find_open(const struct member *member, uint32_t ref, uint32_t serial)
{
    struct handle *handle = handle_find(member, ref);
    return handle && handle_is_open(handle) && handle->record->record.serial == serial ? handle
                                                                                       : NULL;
}

/* A blame if the member died with the handle open, else 0. */
static uint64_t handle_death(const struct handle *handle)
{
    if (handle->member->record->fate != FATE_DIED ||
        atomic_load(&handle_cell(handle)->closure) != CLOSURE_NONE)
        return 0;
    return blame_make(member_id(handle->member), SHMSYNC_EPEERDIED);
}

/* The blame with which the end of this handle freezes its object, or 0 if it does not. */
static uint64_t handle_verdict(const struct handle *handle)
{
    const struct object_record *object = handle->object->record;
    bool watched = is_participant(object->kind, handle->record->flags) &&
                   !(is_signaler(handle) && object->size == SHMSYNC_ANYONE);

    if (object->blame || !watched)
        return 0;
    if (handle_death(handle))
        return handle_death(handle);

    bool last_signaler = is_signaler(handle) && object->arrived == object->size &&
                         handle->object->signaler_count == 1;
    if (last_signaler || object->kind == KIND_BARRIER)
        return blame_make(member_id(handle->member), SHMSYNC_ECLOSED);
    return 0;
}

/* Commits a step of the handle's, with whatever else is staged. */
static void handle_commit(struct handle *handle, uint32_t state)
{
    STORE_STAGE(&handle->object->space->store, handle->record->record.state, state);
    store_commit(&handle->object->space->store);
}

static void handle_commit_end(struct handle *handle, uint64_t blame)
{
    struct object *object = handle->object;

    if (blame)
        object_stage_blame(object, blame);
    handle_count(handle, (uint32_t)-1);
    lifetime_stage_close(handle);
    handle_commit(handle, HANDLE_ENDED);
    lifetime_review(object);
    if (blame)
        object_announce_blame(object);
}

static bool has_heir(const struct object *object)
{
    const struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (handle_is_open(handle) && atomic_load(&handle_cell(handle)->heirs))
            return true;
    }
    return false;
}

/*
 * Tells a once's consumers of its owner's death if nobody is waiting to take over. An heir that
 * gives up then looks at the state, and asks for another review if it may have been counted.
 */
static void once_review(struct object *object)
{
    if (!kind_is_once(object->record->kind))
        return;

    struct once_cell *cell = object_cell(object);
    uint64_t state = atomic_load(&cell->object.state);
    if (once_phase(state) == ONCE_ABANDONED && !has_heir(object) &&
        once_move(cell, state, ONCE_ORPHANED, 0))
        object_wake(object);
}

void handle_abort(struct handle *handle, const char *reason)
{
    struct object *object = handle->object;
    if (object->record->blame)
        return;

    struct member *twin = reason[0] ? member_stage_double(handle->member, reason) : NULL;
    object_break(object, blame_make(member_id(twin ? twin : handle->member), BLAME_ABORT));
    object_wake(object);
}

/* A member can ask through the handle's cell for its object to be broken. */
static void handle_review_abort(struct handle *handle)
{
    if (handle_is_open(handle) && atomic_load(&handle_cell(handle)->aborted) &&
        handle_may_abort(handle))
        handle_abort(handle, "");
    gpu_review_handle(handle);
}

void handle_end(struct handle *handle)
{
    struct object *object = handle->object;

    handle_review_abort(handle);
    if (handle_is_open(handle))
        handle_commit_end(handle, handle_verdict(handle));
    if (kind_is_once(object->record->kind))
        once_release(object_cell(object), handle_ref(handle), handle_death(handle), true);
    once_review(object);
    buffer_review(object);
    object_wake(object);
}

void handle_free(struct handle *handle)
{
    struct object *object = handle->object;
    struct store *store = &object->space->store;

    if (handle_is_open(handle))
        handle_end(handle);
    cell_release(store->arena, object->record, handle_ref(handle), handle_death(handle));
    once_review(object);
    buffer_review(object);

    handle_commit(handle, RECORD_FREE);
    LIST_REMOVE(handle, member_link);
    LIST_REMOVE(handle, object_link);
    quota_refund(handle->member->record->uid, QUOTA_HANDLES, 1);
    store_release(store, &handle->record->record);
    free(handle);
    lifetime_review(object);
}

void handle_withdraw(struct handle *handle)
{
    struct object_record *object = handle->object->record;
    struct store *store = &handle->object->space->store;
    struct object_cell *first_line = object_cell(handle->object);

    bool unused = handle->object->open_count == 1 && !atomic_load(&first_line->state);
    if ((handle->record->flags & HANDLE_CREATOR) && unused && object_is_named(handle->object))
        object_remove(handle->object, OBJECT_UNLINKED, NULL);

    if (is_signaler(handle) && object->size != SHMSYNC_ANYONE) {
        STORE_STAGE(store, object->size, object->arrived > 1 ? object->size : 0);
        STORE_STAGE(store, object->arrived, object->arrived - 1);
    }
    if (handle_is_rank(handle)) {
        struct barrier_cell *cell = object_cell(handle->object);
        atomic_store(&cell->ranks[handle->record->rank], RANK_UNOPENED);
    }
    handle_commit_end(handle, 0);
    handle_free(handle);
}

void handle_review(struct handle *handle)
{
    uint32_t closure = atomic_load(&handle_cell(handle)->closure);

    handle_review_abort(handle);
    if (closure == CLOSURE_DONE)
        handle_free(handle);
    else if (closure != CLOSURE_NONE && handle_is_open(handle))
        handle_end(handle);
    else
        once_review(handle->object);
}

void handles_review(struct member *member)
{
    LIST_EACH_SAFE(handle, &member->handles, member_link)
        handle_review(handle);
}

bool handle_owns_anything(const struct handle *handle)
{
    const struct object_record *object = handle->object->record;
    struct lock_cell *cell = object_cell(handle->object);

    if (kind_is_once(object->kind))
        return once_owner(atomic_load(&cell->object.state)) == handle_ref(handle);
    for (uint32_t permit = 0; object->kind == KIND_LOCK && permit < object->size; permit++) {
        if (atomic_load(&cell->permits[permit]) == handle_ref(handle))
            return true;
    }
    return false;
}

bool handles_own_anything(const struct member *member)
{
    const struct handle *handle;
    LIST_FOREACH(handle, &member->handles, member_link) {
        if (handle_owns_anything(handle))
            return true;
    }
    return false;
}

void handle_settle(struct handle *handle)
{
    member_settle(handle->member);
    handle_review_abort(handle);
    if (handle_is_open(handle) && atomic_load(&handle_cell(handle)->closure) != CLOSURE_NONE)
        handle_end(handle);
}
