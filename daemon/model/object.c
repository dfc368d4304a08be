#include "daemon/model/object.h"

#include <search.h>
#include <string.h>

#include "daemon/config/quota.h"
#include "daemon/control/events.h"
#include "daemon/kinds/buffer.h"
#include "daemon/kinds/cascade.h"
#include "daemon/model/handle.h"
#include "daemon/model/member.h"
#include "daemon/store/history.h"
#include "shm/gpu.h"
#include "shm/kinds.h"

static int name_compare(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

struct object *object_find(struct space *space, const char *name)
{
    struct object **found = tfind(&name, &space->names, name_compare);
    return found ? *found : NULL;
}

bool object_index_name(struct object *object)
{
    struct object **entry = tsearch(object, &object->space->names, name_compare);
    if (!entry)
        return false;
    *entry = object;
    return true;
}

struct object *object_new(struct space *space, struct object_record *record)
{
    struct object *object = malloc(sizeof(*object));
    if (!object)
        return NULL;

    *object =
        (struct object){.name = record->name, .space = space, .record = record, .buffer_fd = -1};
    store_set_node(&space->store, &record->record, object);
    LIST_INSERT_HEAD(&space->objects, object, link);
    quota_charge(record->creator, QUOTA_OBJECTS, 1);
    return object;
}

int object_allocate(struct space *space, const struct wire_request *request, uint32_t creator,
                    struct object **out, struct failure *failure)
{
    struct record *record;
    int result = store_allocate(&space->store, RECORD_OBJECT,
                                cell_size(request->kind, request->size), &record, failure);
    if (result < 0)
        return result;

    ((struct object_record *)record)->creator = creator;
    *out = object_new(space, (struct object_record *)record);
    if (!*out) {
        store_release(&space->store, record);
        return failure_set_errno(failure, ENOMEM, "the daemon cannot add '%s'", request->name);
    }
    (*out)->record->kind = request->kind;
    (*out)->record->size = request->size;
    text_clean((*out)->record->name, NAME_SIZE, request->name);
    return 0;
}

void object_discard(struct object *object)
{
    LIST_REMOVE(object, link);
    buffer_let_go(object);
    quota_refund(object->record->creator, QUOTA_OBJECTS, 1);
    store_release(&object->space->store, &object->record->record);
    free(object);
}

static void keep_node(void *node)
{
    (void)node;
}

void objects_free(struct space *space)
{
    tdestroy(space->names, keep_node);
    LIST_EACH_SAFE(object, &space->objects, link) {
        LIST_EACH_SAFE(handle, &object->handles, object_link) {
            quota_refund(handle->member->record->uid, QUOTA_HANDLES, 1);
            free(handle);
        }
        object_discard(object);
    }
}

void object_collect(struct object *object)
{
    struct space *space = object->space;
    if (object_is_named(object) || !LIST_EMPTY(&object->handles))
        return;

    STORE_STAGE(&space->store, object->record->record.state, RECORD_FREE);
    store_commit(&space->store);
    member_unblame(space, object->record->blame);
    object_discard(object);
}

void object_remove(struct object *object, enum object_state state, const struct receipt *receipt)
{
    bool named = object_is_named(object);

    STORE_STAGE(&object->space->store, object->record->record.state, state);
    receipt_stage(receipt, 0);
    store_commit(&object->space->store);
    if (named)
        tdelete(object, &object->space->names, name_compare);
    if (named && state == OBJECT_UNLINKED)
        event_of_object("object_unlinked", object, NULL);
    if (state == OBJECT_EXPIRED)
        object_wake(object);
    object_collect(object);
}

void object_stage_blame(struct object *object, uint64_t blame)
{
    STORE_STAGE(&object->space->store, object->record->blamed_at, (uint64_t)clock_wall());
    STORE_STAGE(&object->space->store, object->record->blame, blame);
    member_blame(object->space, blame);
}

void object_announce_blame(const struct object *object)
{
    const struct object_record *record = object->record;
    shmsync_fault fault;

    catalog_read_break(object->space->store.catalog, record, record->blame, &fault);
    event_of_object(fault.code == SHMSYNC_ECLOSED ? "object_closed" : "object_broken", object,
                    &fault);
    if (fault.code == SHMSYNC_EABORTED)
        history_add(object->space, HISTORY_OBJECT, object->name, &fault);
}

void object_break(struct object *object, uint64_t blame)
{
    if (object->record->blame)
        return;
    object_stage_blame(object, blame);
    store_commit(&object->space->store);
    object_announce_blame(object);
}

void object_freeze(struct object *object)
{
    if (object->record->kind == KIND_SEMAPHORE)
        mirror_import(object_cell(object));
    counter_freeze(object_cell(object), object->record->blame);
}

void object_wake(struct object *object)
{
    /* In this order: a stream that has not been seen by the review will itself see the freeze. */
    if (object->record->blame)
        object_freeze(object);
    if (object->record->kind == KIND_SEMAPHORE)
        gpu_review_semaphore(object);
    wake_notify(object->space->store.arena, object_cell(object));
}
