#include "daemon/life/lifetime.h"

#include "shm/lock.h"
#include "shm/once.h"

/*
 * Taking a permit or an attempt does not involve the daemon. So a handle counts as an owner while
 * it can still take one, unless its member has detached. A live member's handle on a once is the
 * exception: only an observer can have one by now, and that must not keep a value for the next job.
 */
static bool may_own(const struct handle *handle)
{
    uint32_t kind = handle->object->record->kind;

    if (atomic_load(&handle_cell(handle)->closure) != CLOSURE_NONE)
        return false;
    if (atomic_load(&member_cell(handle->member)->detached))
        return handle_owns_anything(handle);
    if (!kind_is_once(kind))
        return kind == KIND_LOCK;

    struct once_cell *cell = object_cell(handle->object);
    uint64_t state = atomic_load(&cell->object.state);
    bool finished = once_phase(state) == ONCE_READY || once_phase(state) == ONCE_FAILED;
    bool own = once_owner(state) == handle_ref(handle);
    return member_state(handle->member) == MEMBER_LIVE ? own && !finished : own || !finished;
}

static bool may_have_owner(const struct object *object)
{
    const struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (may_own(handle))
            return true;
    }
    return false;
}

void lifetime_stage_close(const struct handle *handle)
{
    const struct object *object = handle->object;

    if ((object->record->flags & SHMSYNC_TRANSIENT) && object_is_named(object) &&
        (!object->open_count || (member_is_keeper(handle->member) && !object->keeper_count)))
        STORE_STAGE(&object->space->store, object->record->overdue, OBJECT_UNLINKED);
}

void lifetime_end_epoch(struct object *object)
{
    if (object_persists(object))
        return;
    if (!object_is_named(object) || !may_have_owner(object)) {
        object_remove(object, OBJECT_EXPIRED, NULL);
        return;
    }
    STORE_STAGE(&object->space->store, object->record->overdue, OBJECT_EXPIRED);
    store_commit(&object->space->store);
}

/* A lock that nobody asked to be transient stays until its next holder has heard of a death. */
static bool keeps_news(const struct object *object)
{
    const struct object_record *record = object->record;
    struct lock_cell *cell = object_cell(object);

    return record->kind == KIND_LOCK && record->tentative && record->overdue == OBJECT_UNLINKED &&
           atomic_load(&cell->permits[0]);
}

void lifetime_review(struct object *object)
{
    uint32_t overdue = object->record->overdue;

    if (overdue && object_is_named(object) && !object_persists(object) && !may_have_owner(object) &&
        !keeps_news(object))
        object_remove(object, overdue == OBJECT_EXPIRED ? OBJECT_EXPIRED : OBJECT_UNLINKED, NULL);
    else
        object_collect(object);
}

bool lifetime_is_over(const struct object *object)
{
    struct object_cell *cell = object_cell(object);
    uint32_t kind = object->record->kind;

    return !object_is_named(object) && object->record->overdue &&
           (kind == KIND_LOCK || (kind_is_once(kind) && once_is_vacant(atomic_load(&cell->state))));
}
