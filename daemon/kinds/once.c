#include "daemon/kinds/once.h"

#include "shm/gpu.h"

static bool is_finished(uint64_t state)
{
    return once_is_finished(state, once_attempt(state));
}

static bool has_heir(const struct object *object)
{
    const struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (handle_is_open(handle) && atomic_load(&handle_cell(handle)->heirs))
            return true;
    }
    return false;
}

/* Tells the consumers of the owner's death if nobody is waiting to take over. */
void once_reconcile(struct object *object)
{
    uint64_t state = once_load(object);

    if (once_phase(state) == ONCE_ABANDONED && !has_heir(object) &&
        once_move(object_cell(object), state, ONCE_ORPHANED, 0))
        object_wake(object);
}

/* A waiter that would have taken over asks for a review when it gives up. */
void once_review(struct handle *handle)
{
    once_reconcile(handle->object);
}

void once_ended(struct handle *handle, uint64_t death)
{
    if (once_release(object_cell(handle->object), handle_ref(handle), death, true))
        object_wake(handle->object);
}

bool once_owns(const struct handle *handle)
{
    return once_owner(once_load(handle->object)) == handle_ref(handle);
}

/*
 * The threads of a member that has ended may still begin an attempt. A live member is an observer
 * when this is asked, and one that merely could begin must not keep the once for the next job.
 */
bool once_may_own(const struct handle *handle)
{
    uint64_t state = once_load(handle->object);
    bool own = once_owner(state) == handle_ref(handle);

    return member_state(handle->member) == MEMBER_LIVE ? own && !is_finished(state)
                                                       : own || !is_finished(state);
}

bool once_is_empty(const struct object *object)
{
    return once_is_vacant(once_load(object));
}

/* ---- Status ---- */

void once_describe(cJSON *entry, const struct object *object, uint64_t state)
{
    static const char *const phases[1 << ONCE_PHASE_BITS] = {
        [ONCE_RUNNING] = "running",
        [ONCE_READY] = "ready",
        [ONCE_FAILED] = "failed",
        [ONCE_CLEANING] = "cleaning",
    };
    const char *phase = phases[once_phase(state)];
    const struct handle *owner = handle_find_on(object, once_owner(state));

    cJSON_AddStringToObject(entry, "state", phase ? phase : "empty");
    json_put_count(entry, "attempt", once_attempt(state));
    if (!owner)
        return;
    cJSON *owned_by = cJSON_AddObjectToObject(entry, "owner");
    describe_identity(owned_by, "member", owner->member);
    if (once_phase(state) == ONCE_RUNNING)
        describe_taker(owned_by, owner, 0);
}

void once_describe_memory(cJSON *entry, uint64_t bytes, const uint8_t *device)
{
    char uuid[UUID_TEXT_SIZE];

    json_put_count(entry, "bytes", bytes);
    if (device) {
        uuid_format(device, uuid);
        cJSON_AddStringToObject(entry, "device", uuid);
    }
}

/* This includes those who still map a value that was dropped, and so keep its memory. */
void once_describe_mappers(cJSON *entry, const struct object *object, bool ended)
{
    const struct handle *handle;
    cJSON *mappers = NULL;
    size_t listed = 0;

    LIST_FOREACH(handle, &object->handles, object_link) {
        if (!atomic_load(&handle_cell(handle)->mapped) || !(ended || handle_is_open(handle)))
            continue;
        if (!mappers)
            mappers = cJSON_AddArrayToObject(entry, "mapped_by");
        holder_add(mappers, handle);
        if (++listed == LISTED_MAX)
            break;
    }
}

static void describe(cJSON *entry, const struct object *object)
{
    uint64_t state = once_load(object);
    struct gpu_share_value value;
    size_t unused;

    once_describe(entry, object, state);
    if (gpu_share_read(object_cell(object), state, &value, &unused))
        once_describe_memory(entry, value.share.size, value.share.device);
    once_describe_mappers(entry, object, true);
}

const char *once_cause(const struct object *object, uint32_t goal, uint64_t target)
{
    uint64_t state = once_load(object);

    if (goal == GOAL_DROP)
        return once_is_finished(state, target) ? "owner" : CAUSE_NOT_WOKEN;
    if (once_is_vacant(state))
        return goal == GOAL_BEGIN ? CAUSE_NOT_WOKEN : "no_initialiser";
    return is_finished(state) ? CAUSE_NOT_WOKEN : "owner";
}

void once_stalls(cJSON *array, const struct object *object)
{
    uint64_t state = once_load(object);
    const struct handle *owner = handle_find_on(object, once_owner(state));
    bool anyone_may_reset = once_phase(state) == ONCE_READY;

    blocker_add(stall_add(array, (struct stall){"owner", .open = !owner || anyone_may_reset}),
                owner);
}

const struct kind once_kind = {ONCE_HOOKS, .reconcile = once_reconcile, .describe = describe};
