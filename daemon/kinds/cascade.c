#include "daemon/kinds/cascade.h"

#include "shm/gpu.h"

static uint32_t gpu_roles(const struct handle *handle)
{
    if (handle->object->record->kind != KIND_SEMAPHORE)
        return 0;
    return atomic_load(&handle_cell(handle)->gpu_roles);
}

/* Fixes the last count of a semaphore that has a blame. */
static void semaphore_freeze(struct object *object)
{
    mirror_import(object_cell(object));
    counter_freeze(object_cell(object), object->record->blame);
}

/* Each semaphore enters the list once, so what members write cannot make this loop for ever. */
static struct object **cascade_add(struct object **end, struct object *object)
{
    object->in_cascade = true;
    object->cascade_next = NULL;
    *end = object;
    return &object->cascade_next;
}

/* Downstream, a close that cut a stream off must not pass for the clean end of the signals. */
static uint64_t blame_downstream(uint64_t blame)
{
    bool closed = mention_tag(blame) == -SHMSYNC_ECLOSED;
    return closed ? blame_make(mention_member(blame), SHMSYNC_EABORTED) : blame;
}

/* Freezes the semaphore, and adds to the list what the streams that it will release may signal. */
static struct object **cascade_freeze(struct object *object, struct object **end)
{
    struct semaphore_cell *cell = object_cell(object);
    struct handle *waiter;

    /* Those who waited have been dealt with, and may have started afresh since. */
    if (atomic_load(&cell->gpu) & GPU_RELEASED)
        return end;

    semaphore_freeze(object);
    uint64_t last_valid = mirror_import(cell);

    LIST_FOREACH(waiter, &object->handles, object_link) {
        if (atomic_load(&handle_cell(waiter)->parked) <= last_valid)
            continue;
        struct handle *sibling;
        LIST_FOREACH(sibling, &waiter->member->handles, member_link) {
            if (!(gpu_roles(sibling) & GPU_SIGNALS) || sibling->object->in_cascade)
                continue;
            object_break(sibling->object, blame_downstream(object->record->blame));
            end = cascade_add(end, sibling->object);
        }
    }
    return end;
}

static void cascade_release(struct object *object)
{
    struct arena_header *arena = object->space->store.arena;
    const struct handle *handle;
    uint32_t tones = 0;

    mirror_release(object_cell(object));
    store_wake(&object->space->store, object_cell(object));
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (gpu_roles(handle) & GPU_WAITS)
            tones |= 1U << member_tone(member_id(handle->member));
    }
    if (tones)
        bell_ring(&arena->bell, tones);
}

static void cascade_run(struct object *root)
{
    struct object *first;
    struct object **end = cascade_add(&first, root);

    for (struct object *object = first; object; object = object->cascade_next)
        end = cascade_freeze(object, end);
    for (struct object *object = first; object; object = object->cascade_next) {
        cascade_release(object);
        object->in_cascade = false;
    }
}

static bool is_stranded(const struct object *object, const struct handle *handle)
{
    return handle_is_open(handle) && (gpu_roles(handle) & GPU_WAITS) &&
           (object->record->record.state == OBJECT_EXPIRED ||
            object->space->store.catalog->ended_epoch >= handle->member->record->epoch);
}

void cascade_show_blame(struct object *object)
{
    /* The freeze comes first: a stream that the rest does not see will itself see that. */
    if (object->record->blame)
        semaphore_freeze(object);
    if (!semaphore_has_gpu(object_cell(object)))
        return;

    const struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (is_stranded(object, handle))
            object_break(object, blame_make(member_id(handle->member), SHMSYNC_EABORTED));
    }
    if (object->record->blame)
        cascade_run(object);
}

void cascade_review(struct handle *handle)
{
    if (!handle_is_open(handle) || handle->object->record->blame ||
        !(gpu_roles(handle) & GPU_GAVE_UP))
        return;
    object_break(handle->object, blame_make(member_id(handle->member), SHMSYNC_EABORTED));
    object_wake(handle->object);
}
