#include "shm/barrier.h"
#include "daemon/kinds/naming.h"

static bool has_rank(const struct handle *handle)
{
    return handle_is_open(handle) && !(handle->record->flags & HANDLE_ONLOOKER);
}

static _Atomic uint64_t *rank_word(const struct handle *handle)
{
    struct barrier_cell *cell = object_cell(handle->object);
    return &cell->ranks[handle->record->rank];
}

static uint64_t rounds_completed(const struct object *object)
{
    return counter_read(object_cell(object), memory_order_acquire) / MAX(object->record->size, 1);
}

static uint32_t roles(uint32_t flags, uint32_t parties)
{
    (void)parties;
    return ROLE_PARTICIPANT | ROLE_RIVAL | (flags & HANDLE_ONLOOKER ? 0 : ROLE_SOURCE);
}

/* The ranks have met and left, so whoever comes now belongs to the next set. */
static bool has_served(const struct object *object, const struct wire_request *open)
{
    return (open->flags & HANDLE_NEXT_SET) &&
           mention_tag(object->record->blame) == -SHMSYNC_ECLOSED && rounds_completed(object);
}

static int admit(const struct member *member, const struct object *object,
                 const struct wire_request *open, struct failure *failure)
{
    const struct handle *handle;

    if (open->flags & HANDLE_ONLOOKER)
        return 0;
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (has_rank(handle) && handle->record->rank == open->rank)
            return failure_set(
                failure, SHMSYNC_EBUSY,
                "rank %u of barrier '%s' is taken by %s; give each process its own rank",
                open->rank, object->name, member_words(handle->member, member).text);
    }
    return 0;
}

static bool enter(struct handle *handle)
{
    uint64_t unopened = RANK_UNOPENED;

    if (handle->record->rank >= handle->object->record->size)
        return false;
    if (has_rank(handle))
        atomic_compare_exchange_strong(rank_word(handle), &unopened, RANK_OPENED);
    return true;
}

static void undo_open(struct handle *handle)
{
    if (has_rank(handle))
        atomic_store(rank_word(handle), RANK_UNOPENED);
}

static void show_blame(struct object *object)
{
    if (object->record->blame)
        counter_freeze(object_cell(object), object->record->blame);
}

static void describe(cJSON *entry, const struct object *object)
{
    uint64_t rounds = rounds_completed(object);
    const struct handle *handle;

    json_put_count(entry, "parties", object->record->size);
    json_put_count(entry, "rounds", rounds);
    cJSON *holders = cJSON_AddArrayToObject(entry, "holders");
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (!has_rank(handle))
            continue;
        cJSON *holder = holder_add(holders, handle);
        json_put_count(holder, "rank", handle->record->rank);
        cJSON_AddBoolToObject(holder, "arrived",
                              barrier_has_arrived(atomic_load(rank_word(handle)), rounds + 1));
    }
}

static const char *cause(const struct object *object, uint32_t goal, uint64_t round)
{
    (void)goal;
    return rounds_completed(object) >= round ? CAUSE_NOT_WOKEN : "ranks";
}

static void stalls(cJSON *array, const struct object *object)
{
    struct stall stall = {.cause = "ranks", .all = true, .absent = object->record->size};
    uint64_t round = rounds_completed(object) + 1;
    const struct handle *handle;

    LIST_FOREACH(handle, &object->handles, object_link)
        stall.absent -= has_rank(handle) && stall.absent;
    cJSON *blockers = stall_add(array, stall);
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (has_rank(handle) && !barrier_has_arrived(atomic_load(rank_word(handle)), round))
            blocker_add(blockers, handle);
    }
}

const struct kind barrier_kind = {
    .roles = roles,
    .has_served = has_served,
    .admit = admit,
    .undo_open = undo_open,
    .enter = enter,
    .closes = has_rank,
    .show_blame = show_blame,
    .describe = describe,
    .cause = cause,
    .stalls = stalls,
};
