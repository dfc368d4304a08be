#include "daemon/model/object.h"

#include <search.h>
#include <string.h>

#include "daemon/config/quota.h"
#include "daemon/model/deposit.h"
#include "daemon/model/handle.h"
#include "daemon/model/notice.h"
#include "daemon/store/fence.h"
#include "shm/patrol.h"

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

void object_unindex_name(struct object *object)
{
    tdelete(object, &object->space->names, name_compare);
}

static bool needs_fence(const struct object_record *record)
{
    return kind_rules(record->kind)->feature;
}

int object_new(struct space *space, struct object_record *record, struct object **out,
               struct failure *failure)
{
    struct object *object = malloc(sizeof(*object));
    if (!object)
        return failure_set_errno(failure, ENOMEM, "the daemon cannot add '%s'", record->name);
    int result = needs_fence(record) ? fence_hold(failure) : 0;
    if (result < 0) {
        free(object);
        return result;
    }

    *object =
        (struct object){.name = record->name, .space = space, .record = record, .deposit_fd = -1};
    store_set_node(&space->store, &record->record, object);
    LIST_INSERT_HEAD(&space->objects, object, link);
    quota_charge(record->creator, QUOTA_OBJECTS, 1);
    *out = object;
    return 0;
}

int object_allocate(struct space *space, const struct wire_request *request, uint32_t creator,
                    struct object **out, struct failure *failure)
{
    struct record *record;
    int result = store_allocate(&space->store, RECORD_OBJECT,
                                cell_size(request->kind, request->size), &record, failure);
    if (result < 0)
        return result;

    struct object_record *fields = (struct object_record *)record;
    fields->creator = creator;
    fields->kind = request->kind;
    fields->size = request->size;
    for (size_t i = 0; i < TERM_COUNT; i++)
        fields->terms[i] = request->terms[i];
    text_clean(fields->name, NAME_SIZE, request->name);
    result = object_new(space, fields, out, failure);
    if (result < 0)
        store_release(&space->store, record);
    return result;
}

void object_free(struct object *object)
{
    LIST_REMOVE(object, link);
    deposit_drop(object);
    if (needs_fence(object->record))
        fence_drop();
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
        LIST_EACH_SAFE(handle, &object->handles, object_link)
            handle_free_node(handle);
        object_free(object);
    }
}

void object_free_if_unused(struct object *object)
{
    struct space *space = object->space;
    if (object_is_named(object) || !LIST_EMPTY(&object->handles))
        return;

    STORE_STAGE(&space->store, object->record->record.state, RECORD_FREE);
    store_commit(&space->store);
    member_unblame(space, object->record->blame);
    object_free(object);
}

/* What the members were told while no daemon ran, or would have been if they had asked; or 0. */
static uint64_t blame_told(const struct object *object)
{
    const struct store *store = &object->space->store;
    struct object_cell *cell = object_cell(object);
    uint64_t told = atomic_load(&cell->blame);
    struct member_record closer;

    if (mention_tag(told) == -SHMSYNC_EPEERDIED)
        return patrol_confirms(store->catalog, store->arena, told) ? told : 0;
    if (mention_tag(told) == -SHMSYNC_ECLOSED && patrol_is_out(&store->arena->patrol) &&
        catalog_read_member(store->catalog, told, &closer))
        return told;
    return patrol_find_death(store->catalog, store->arena, atomic_load(&cell->suspect),
                             object->record);
}

void object_stage_blame(struct object *object, uint64_t blame)
{
    blame = blame_told(object) ?: blame;
    STORE_STAGE(&object->space->store, object->record->blamed_at, (uint64_t)clock_wall());
    STORE_STAGE(&object->space->store, object->record->blame, blame);
    member_blame(object->space, blame);
}

void object_announce_blame(const struct object *object)
{
    const struct object_record *record = object->record;
    shmsync_fault fault;

    catalog_read_break(object->space->store.catalog, record, record->blame, &fault);
    notice_of_object(fault.code == SHMSYNC_ECLOSED ? NOTICE_OBJECT_CLOSED : NOTICE_OBJECT_BROKEN,
                     object, &fault);
}

void object_break(struct object *object, uint64_t blame)
{
    if (object->record->blame)
        return;
    object_stage_blame(object, blame);
    store_commit(&object->space->store);
    object_announce_blame(object);
}
