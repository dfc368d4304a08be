#include "daemon/life/close.h"

#include "daemon/kinds/kind.h"
#include "daemon/life/departure.h"
#include "daemon/life/lifetime.h"
#include "shm/line.h"

/* A blame if the member died with the handle open, else 0. */
static uint64_t handle_death(const struct handle *handle)
{
    if (handle->member->record->fate != FATE_DIED ||
        atomic_load(&handle_cell(handle)->closure) != CLOSURE_NONE)
        return 0;
    return blame_make(member_id(handle->member), SHMSYNC_EPEERDIED);
}

/* The blame with which the end of this handle breaks or closes its object, or 0 if it does not. */
static uint64_t handle_verdict(const struct handle *handle)
{
    if (handle->object->record->blame || !(handle_roles(handle) & ROLE_WATCHED))
        return 0;
    if (handle_death(handle))
        return handle_death(handle);
    return KIND_ASK(handle->object, closes, handle)
               ? blame_make(member_id(handle->member), SHMSYNC_ECLOSED)
               : 0;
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
    handle_uncount(handle);
    lifetime_stage_close(handle);
    handle_commit(handle, HANDLE_ENDED);
    lifetime_apply_or_free(object); /* this handle keeps it from being freed */
    if (blame)
        object_announce_blame(object);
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

/* Does what the handle's cell asks for, other than a close. */
static void handle_heed_cell(struct handle *handle)
{
    if (handle_is_open(handle) && atomic_load(&handle_cell(handle)->aborted) &&
        (handle_roles(handle) & ROLE_PARTICIPANT))
        handle_abort(handle, "");
    KIND_TELL(handle->object, review, handle);
}

/*
 * A thread that was `cut_off` may have been between a change and its wake. Otherwise it has woken
 * its peers itself, and a crowd that leaves one by one must not wake the rest each time.
 */
static void handle_wake_peers(struct handle *handle, bool cut_off)
{
    const struct object_record *object = handle->object->record;

    if (object->blame || (cut_off && !kind_is_passive(object->kind, handle->record->flags)))
        object_wake(handle->object);
}

void handle_end(struct handle *handle)
{
    struct object *object = handle->object;

    handle_heed_cell(handle);
    if (handle_is_open(handle))
        handle_commit_end(handle, handle_verdict(handle));
    KIND_TELL(object, ended, handle, handle_death(handle));
    KIND_TELL(object, reconcile, object);
    handle_wake_peers(handle, handle->member->record->fate == FATE_DIED);
}

void handle_catch_up(struct handle *handle)
{
    member_catch_up(handle->member);
    handle_heed_cell(handle);
    if (handle_is_open(handle) && atomic_load(&handle_cell(handle)->closure) != CLOSURE_NONE)
        handle_end(handle);
}

void handle_free(struct handle *handle)
{
    struct object *object = handle->object;
    bool cut_off = atomic_load(&handle_cell(handle)->closure) != CLOSURE_DONE;

    if (handle_is_open(handle))
        handle_end(handle);
    if (cut_off)
        KIND_TELL(object, gone, handle, handle_death(handle));
    wake_unsubscribe(object_cell(object), handle_ref(handle));
    cell_release(object->space->store.catalog, object->space->store.arena, object->record,
                 handle_ref(handle), handle_death(handle));
    KIND_TELL(object, reconcile, object);
    handle_wake_peers(handle, cut_off);
    if (cut_off)
        line_wake_two(object_cell(object));
    object_tally(object);
    handle_commit(handle, RECORD_FREE);
    handle_free_node(handle);
    lifetime_apply_or_free(object);
}

void handle_free_unseen(struct handle *handle)
{
    struct object *object = handle->object;
    struct object_cell *cell = object_cell(object);

    bool unused = object->open_count == 1 && !atomic_load(&cell->state);
    if ((handle->record->flags & HANDLE_CREATOR) && unused && object_is_named(object))
        object_unname_or_free(object, OBJECT_UNLINKED, NULL);

    KIND_TELL(object, undo_open, handle);
    handle_commit_end(handle, 0);
    handle_free(handle);
}

void handle_review_or_free(struct handle *handle)
{
    uint32_t closure = atomic_load(&handle_cell(handle)->closure);

    handle_heed_cell(handle);
    if (closure == CLOSURE_DONE)
        handle_free(handle);
    else if (closure != CLOSURE_NONE && handle_is_open(handle))
        handle_end(handle);
}

void handles_review(struct member *member)
{
    LIST_EACH_SAFE(handle, &member->handles, member_link)
        handle_review_or_free(handle);
}
