#include "daemon/model/deposit.h"

#include <stdio.h>

#include "daemon/base/loop.h"
#include "daemon/base/service.h"
#include "daemon/config/quota.h"

struct stored_name {
    char text[48];
};

static struct stored_name stored_name(const struct object *object)
{
    struct stored_name name;
    snprintf(name.text, sizeof(name.text), STORED_PREFIX "%lx-%x-%lx", object->space->store.id,
             object->record->record.serial, object->record->deposited);
    return name;
}

static void deposit_charge(struct object *object, int fd)
{
    object->deposit_fd = fd;
    quota_charge(object->record->depositor, QUOTA_BUFFERS, 1);
    quota_charge(object->record->depositor, QUOTA_BUFFER_BYTES, object->record->bytes);
}

void deposit_keep(struct object *object, int fd)
{
    service_store(stored_name(object).text, fd);
    deposit_charge(object, fd);
}

void deposit_adopt(struct object *object)
{
    int fd = object->record->deposited ? service_take_stored(stored_name(object).text) : -1;
    if (fd >= 0)
        deposit_charge(object, fd);
}

void deposit_drop(struct object *object)
{
    if (object->deposit_fd < 0)
        return;

    service_unstore(stored_name(object).text);
    quota_refund(object->record->depositor, QUOTA_BUFFERS, 1);
    quota_refund(object->record->depositor, QUOTA_BUFFER_BYTES, object->record->bytes);
    fd_close_later(&object->deposit_fd);
}

void deposit_note_backup(struct handle *handle, uint64_t generation)
{
    struct store *store = &handle->object->space->store;
    STORE_STAGE(store, handle->record->generation, generation);
    store_commit(store);
}

bool deposit_has_backup(const struct object *object, uint64_t generation)
{
    const struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (handle_is_open(handle) && handle->record->generation == generation)
            return true;
    }
    return false;
}
