#include "shm/lock.h"
#include "daemon/kinds/naming.h"

static uint32_t holder_of(const struct object *object, uint32_t permit)
{
    struct lock_cell *cell = object_cell(object);
    return permit_holder(atomic_load(&cell->permits[permit]));
}

static bool owns(const struct handle *handle)
{
    for (uint32_t permit = 0; permit < handle->object->record->size; permit++) {
        if (holder_of(handle->object, permit) == handle_ref(handle))
            return true;
    }
    return false;
}

/* A permit is taken without the daemon, so any handle may have one by now. */
static bool may_own(const struct handle *handle)
{
    (void)handle;
    return true;
}

static bool can_be_taken(const struct object *object)
{
    (void)object;
    return true;
}

static bool has_news(const struct object *object)
{
    struct lock_cell *cell = object_cell(object);
    return atomic_load(&cell->permits[0]);
}

/* The claim may be its own, and a release would count on it. A live waiter claims again. */
static void gone(struct handle *handle, uint64_t death)
{
    struct object_cell *cell = object_cell(handle->object);

    (void)death;
    if (atomic_load(&handle_cell(handle)->waiters))
        atomic_store(&cell->state, 0);
    handle_uncount_waits(handle);
}

static void describe(cJSON *entry, const struct object *object)
{
    uint32_t held = 0;

    json_put_count(entry, "permits", object->record->size);
    cJSON *holders = cJSON_AddArrayToObject(entry, "holders");
    for (uint32_t permit = 0; permit < object->record->size; permit++) {
        uint32_t ref = holder_of(object, permit);
        const struct handle *holder = handle_find_on(object, ref);
        held += ref != 0;
        if (!holder)
            continue;
        cJSON *held_by = holder_add(holders, holder);
        json_put_count(held_by, "permit", permit);
        describe_taker(held_by, holder, permit);
    }
    json_put_count(entry, "held", held);
}

static const char *cause(const struct object *object, uint32_t goal, uint64_t target)
{
    uint32_t permits = object->record->size;
    uint64_t word;

    (void)goal, (void)target;
    return lock_find_free(object_cell(object), permits, &word) < permits ? CAUSE_NOT_WOKEN
                                                                         : "holders";
}

static void stalls(cJSON *array, const struct object *object)
{
    cJSON *blockers = stall_add(array, (struct stall){.cause = "holders"});
    for (uint32_t permit = 0; permit < object->record->size; permit++)
        blocker_add(blockers, handle_find_on(object, holder_of(object, permit)));
}

const struct kind lock_kind = {
    .gone = gone,
    .owns = owns,
    .may_own = may_own,
    .can_be_taken = can_be_taken,
    .has_news = has_news,
    .describe = describe,
    .cause = cause,
    .stalls = stalls,
};
