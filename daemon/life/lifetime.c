#include "daemon/life/lifetime.h"

#include "daemon/kinds/kind.h"
#include "daemon/model/notice.h"
#include "shm/cluster.h"

void object_unname_or_free(struct object *object, enum object_state state,
                           const struct receipt *receipt)
{
    bool named = object_is_named(object);

    STORE_STAGE(&object->space->store, object->record->record.state, state);
    receipt_stage(receipt, 0);
    store_commit(&object->space->store);
    if (named)
        object_unindex_name(object);
    if (named && state == OBJECT_UNLINKED)
        notice_of_object(NOTICE_OBJECT_UNLINKED, object, NULL);
    if (state == OBJECT_EXPIRED)
        object_wake_all(object);
    object_free_if_unused(object);
}

/*
 * Taking a permit or an attempt does not involve the daemon. So a handle counts as an owner while
 * it can still take one, which ends when it is closed or its member detaches.
 */
static bool may_own(const struct handle *handle)
{
    if (atomic_load(&handle_cell(handle)->closure) != CLOSURE_NONE)
        return false;
    return atomic_load(&member_cell(handle->member)->detached)
               ? KIND_ASK(handle->object, owns, handle)
               : KIND_ASK(handle->object, may_own, handle);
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

int object_unlink_or_free(struct object *object, const struct receipt *receipt,
                          struct failure *failure)
{
    if (kind_spans_hosts(object->record->kind))
        return failure_set(failure, SHMSYNC_EINVAL,
                           "'%s' lasts as long as its cluster; reset or renew it instead",
                           object->name);
    object_unname_or_free(object, OBJECT_UNLINKED, receipt);
    return 0;
}

void lifetime_stage_close(const struct handle *handle)
{
    const struct object *object = handle->object;

    if ((object->record->flags & SHMSYNC_TRANSIENT) && object_is_named(object) &&
        (!object->open_count || (member_is_keeper(handle->member) && !object->keeper_count)))
        STORE_STAGE(&object->space->store, object->record->overdue, OBJECT_UNLINKED);
}

void lifetime_end_epoch_or_free(struct object *object)
{
    if (object_persists(object))
        return;
    if (!object_is_named(object) || !may_have_owner(object)) {
        object_unname_or_free(object, OBJECT_EXPIRED, NULL);
        return;
    }
    STORE_STAGE(&object->space->store, object->record->overdue, OBJECT_EXPIRED);
    store_commit(&object->space->store);
}

/* What nobody asked to be transient stays until its next owner has heard of a death. */
static bool keeps_news(const struct object *object)
{
    return object->record->tentative && object->record->overdue == OBJECT_UNLINKED &&
           KIND_ASK(object, has_news, object);
}

void lifetime_apply_or_free(struct object *object)
{
    uint32_t overdue = object->record->overdue;

    if (overdue && object_is_named(object) && !object_persists(object) && !may_have_owner(object) &&
        !keeps_news(object))
        object_unname_or_free(object, overdue == OBJECT_EXPIRED ? OBJECT_EXPIRED : OBJECT_UNLINKED,
                              NULL);
    else
        object_free_if_unused(object);
}

bool lifetime_is_over(const struct object *object)
{
    return !object_is_named(object) && object->record->overdue &&
           KIND_ASK(object, can_be_taken, object);
}
