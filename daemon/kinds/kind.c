#include "daemon/kinds/kind.h"

#include "shm/wake.h"

#define ROW(NAME, name) [KIND_##NAME] = &name##_kind,
static const struct kind *const kinds[KIND_LIMIT] = {KINDS(ROW)};

const struct kind *kind_numbered(enum object_kind number)
{
    return kinds[number];
}

static uint32_t roles_of(const struct kind *kind, uint32_t flags, uint32_t size)
{
    return kind->roles ? kind->roles(flags, size) : 0;
}

uint32_t open_roles(const struct wire_request *open)
{
    return roles_of(kinds[open->kind], open->flags, open->size);
}

uint32_t handle_roles(const struct handle *handle)
{
    return roles_of(kind_of(handle->object), handle->record->flags, handle->object->record->size);
}

void object_wake(struct object *object)
{
    KIND_TELL(object, show_blame, object);
    wake_notify(object->space->store.arena, object_cell(object));
}
