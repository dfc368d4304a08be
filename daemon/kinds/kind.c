#include "daemon/kinds/kind.h"

#include "shm/line.h"

#define ROW(NAME, name) [KIND_##NAME] = &name##_kind,
static const struct kind *const kinds[KIND_LIMIT] = {KINDS(ROW)};

const struct kind *kind_numbered(enum object_kind number)
{
    return kinds[number];
}

static uint32_t roles_of(uint32_t kind, uint32_t flags, uint32_t size)
{
    return (kinds[kind]->roles ? kinds[kind]->roles(flags, size) : 0) |
           (kind_watches(kind, flags, size) ? ROLE_WATCHED : 0);
}

uint32_t open_roles(const struct wire_request *open)
{
    return roles_of(open->kind, open->flags, open->size);
}

uint32_t handle_roles(const struct handle *handle)
{
    const struct object_record *object = handle->object->record;
    return roles_of(object->kind, handle->record->flags, object->size);
}

void object_wake(struct object *object)
{
    KIND_TELL(object, show_blame, object);
    cell_wake(object->space->store.catalog, object->space->store.arena, object->record);
}

void object_wake_all(struct object *object)
{
    object_wake(object);
    line_wake_all(object_cell(object));
}

void handle_uncount_waits(const struct handle *handle)
{
    struct object_cell *cell = object_cell(handle->object);
    uint32_t waits = atomic_exchange(&handle_cell(handle)->waiters, 0);

    atomic_fetch_sub(&cell->waiting, MIN(waits, atomic_load(&cell->waiting)));
}

bool handle_enter(struct handle *handle)
{
    struct object_cell *cell = object_cell(handle->object);

    if (!(handle->record->flags & HANDLE_WAKES_FEW) && !atomic_exchange(&cell->plain, true)) {
        store_wake(&handle->object->space->store, cell);
        line_wake_all(cell);
    }
    return !kind_of(handle->object)->enter || kind_of(handle->object)->enter(handle);
}

void object_tally(struct object *object)
{
    if (kind_of(object)->retries)
        tally_catch_up(&object->space->tally.retries, &object->retries_tallied,
                       kind_of(object)->retries(object));
}
