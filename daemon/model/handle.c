#include "daemon/model/handle.h"

#include "daemon/config/quota.h"

static void handle_count(struct handle *handle, uint32_t step)
{
    struct object *object = handle->object;
    object->open_count += step;
    object->keeper_count += member_is_keeper(handle->member) ? step : 0;
    object->signaler_count += handle->record->flags & HANDLE_SIGNALER ? step : 0;
}

void handle_index(struct handle *handle)
{
    store_set_node(&handle->object->space->store, &handle->record->record, handle);
    LIST_INSERT_HEAD(&handle->member->handles, handle, member_link);
    LIST_INSERT_HEAD(&handle->object->handles, handle, object_link);
    quota_charge(handle->member->record->uid, QUOTA_HANDLES, 1);
    if (handle_is_open(handle))
        handle_count(handle, 1);
}

void handle_uncount(struct handle *handle)
{
    handle_count(handle, (uint32_t)-1);
}

void handle_free_node(struct handle *handle)
{
    LIST_REMOVE(handle, member_link);
    LIST_REMOVE(handle, object_link);
    quota_refund(handle->member->record->uid, QUOTA_HANDLES, 1);
    store_release(&handle->object->space->store, &handle->record->record);
    free(handle);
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

struct handle *handle_find_on(const struct object *object, uint32_t ref)
{
    struct handle *handle = store_node(&object->space->store, ref, RECORD_HANDLE);
    return handle && handle->object == object ? handle : NULL;
}
