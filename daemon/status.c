#include "daemon/status.h"

#include "daemon/handle.h"
#include "daemon/json.h"
#include "shm/gpu.h"
#include "shm/lock.h"
#include "shm/once.h"

static cJSON *entry_add(cJSON *array)
{
    return json_put(array, NULL, cJSON_CreateObject());
}

static void put_identity(cJSON *entry, const struct member *member)
{
    cJSON_AddStringToObject(entry, "label", member->record->label);
    cJSON_AddNumberToObject(entry, "pid", member->record->pid);
}

static void put_fault(cJSON *parent, const shmsync_fault *fault)
{
    char message[MESSAGE_SIZE] = "";
    cJSON *entry = cJSON_AddObjectToObject(parent, "fault");

    fault_describe(fault, message, sizeof(message));
    cJSON_AddStringToObject(entry, "cause",
                            fault->code == SHMSYNC_EPEERDIED  ? "died"
                            : fault->code == SHMSYNC_EABORTED ? "aborted"
                                                              : "closed");
    cJSON_AddStringToObject(entry, "message", message);
    cJSON_AddStringToObject(entry, "label", fault->label);
    cJSON_AddNumberToObject(entry, "pid", fault->pid);
    json_put_count(entry, "time_ns", (uint64_t)fault->time_ns);
}

static void put_member(cJSON *members, const struct member *member)
{
    cJSON *entry = entry_add(members);
    put_identity(entry, member);
    cJSON_AddNumberToObject(entry, "host_pid", member->record->host_pid);
    cJSON_AddBoolToObject(entry, "vital", (member->record->flags & SHMSYNC_VITAL) != 0);
    cJSON_AddBoolToObject(entry, "observer", !member_is_keeper(member));
}

static void put_device(cJSON *entry, const uint8_t device[UUID_SIZE])
{
    char text[UUID_TEXT_SIZE];
    uuid_format(device, text);
    cJSON_AddStringToObject(entry, "device", text);
}

/* For a buffer, or a once that shares GPU memory. */
static void put_memory(cJSON *entry, const struct object *object, uint64_t state)
{
    const struct object_record *record = object->record;
    bool ready = once_phase(state) == ONCE_READY;
    struct gpu_share share;

    if (kind_is_buffer(record->kind)) {
        uint64_t device[] = {record->device[0], record->device[1]};
        json_put_count(entry, "bytes", ready ? record->bytes : 0);
        if (ready && record->kind == KIND_GPU_BUFFER)
            put_device(entry, (const uint8_t *)device);
    } else if (gpu_share_read(object_cell(object), state, &share)) {
        json_put_count(entry, "bytes", share.size);
        put_device(entry, share.device);
    }

    /* This includes those who still map a value that was dropped, and so keep its memory. */
    cJSON *mappers = NULL;
    const struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (!handle_is_open(handle) || !atomic_load(&handle_cell(handle)->mapped))
            continue;
        if (!mappers)
            mappers = cJSON_AddArrayToObject(entry, "mapped_by");
        put_identity(entry_add(mappers), handle->member);
    }
}

static void put_once(cJSON *entry, const struct object *object, uint64_t state)
{
    static const char *const phases[1 << ONCE_PHASE_BITS] = {
        [ONCE_RUNNING] = "running",
        [ONCE_READY] = "ready",
        [ONCE_FAILED] = "failed",
        [ONCE_CLEANING] = "cleaning",
    };
    const char *phase = phases[once_phase(state)];

    cJSON_AddStringToObject(entry, "state", phase ? phase : "empty");
    json_put_count(entry, "attempt", once_attempt(state));
    put_memory(entry, object, state);
}

static void put_lock(cJSON *entry, const struct object *object)
{
    struct lock_cell *cell = object_cell(object);
    uint32_t held = 0;

    for (uint32_t permit = 0; permit < object->record->size; permit++)
        held += permit_holder(atomic_load(&cell->permits[permit])) != 0;
    json_put_count(entry, "permits", object->record->size);
    json_put_count(entry, "held", held);
}

static void put_contents(cJSON *entry, const struct object *object)
{
    struct object_cell *cell = object_cell(object);
    uint64_t state = atomic_load(&cell->state);
    uint32_t size = object->record->size;

    switch ((enum object_kind)object->record->kind) {
    case KIND_SEMAPHORE:
        json_put_count(entry, "value", semaphore_peek(object_cell(object)));
        break;
    case KIND_ATOMIC:
        json_put_count(entry, "value", state);
        break;
    case KIND_ONCE:
    case KIND_BUFFER:
    case KIND_GPU_BUFFER:
        put_once(entry, object, state);
        break;
    case KIND_LOCK:
        put_lock(entry, object);
        break;
    case KIND_BARRIER:
        json_put_count(entry, "ranks", size);
        json_put_count(entry, "rounds", counter_count(state) / MAX(size, 1));
        break;
    }
}

static void put_object(cJSON *objects, const struct object *object)
{
    const struct object_record *record = object->record;
    cJSON *entry = entry_add(objects);

    cJSON_AddStringToObject(entry, "name", object->name);
    cJSON_AddStringToObject(entry, "kind", kind_name(record->kind));
    cJSON_AddStringToObject(entry, "lifetime",
                            object_persists(object) ? "persistent"
                            : record->flags         ? "transient"
                                                    : "space");
    json_put_count(entry, "handles", object->open_count);
    put_contents(entry, object);

    if (record->blame) {
        shmsync_fault fault;
        catalog_read_break(object->space->store.catalog, record, record->blame, &fault);
        put_fault(entry, &fault);
    }
}

static void put_wait(cJSON *waits, const struct handle *handle, const char *goal, uint64_t target,
                     int64_t since)
{
    int64_t now = clock_now();
    cJSON *entry = entry_add(waits);

    put_identity(entry, handle->member);
    cJSON_AddStringToObject(entry, "object", handle->object->name);
    cJSON_AddStringToObject(entry, "for", goal);
    json_put_count(entry, "target", target);
    json_put_count(entry, "waited_ns", since > 0 && since < now ? (uint64_t)(now - since) : 0);
    cJSON_AddBoolToObject(entry, "idle", (handle->record->flags & SHMSYNC_IDLE) != 0);
}

static void put_waits(cJSON *waits, const struct handle *handle)
{
    static const char *const goals[] = {
        [GOAL_COUNT] = "count", [GOAL_BEGIN] = "begin",   [GOAL_VALUE] = "value",
        [GOAL_DROP] = "drop",   [GOAL_PERMIT] = "permit", [GOAL_ROUND] = "round",
    };
    const struct object *object = handle->object;
    struct handle_cell *note = handle_cell(handle);
    uint32_t goal = atomic_load(&note->goal);
    uint64_t parked = atomic_load(&note->parked);

    if (!handle_is_open(handle))
        return;
    if (atomic_load(&note->waiters) && goal >= GOAL_COUNT && goal < COUNT_OF(goals))
        put_wait(waits, handle, goals[goal], atomic_load(&note->target), atomic_load(&note->since));
    if (object->record->kind == KIND_SEMAPHORE && !object->record->blame &&
        parked > semaphore_peek(object_cell(object)))
        put_wait(waits, handle, "stream", parked, atomic_load(&note->parked_since));
}

static void put_space(cJSON *array, struct space *space)
{
    cJSON *entry = entry_add(array);
    cJSON_AddStringToObject(entry, "name", space_name(space));
    json_put_count(entry, "uid", space->store.catalog->uid);
    if (space_fault(space))
        put_fault(entry, space_fault(space));

    cJSON *members = cJSON_AddArrayToObject(entry, "members");
    cJSON *expected = cJSON_AddArrayToObject(entry, "expected");
    cJSON *objects = cJSON_AddArrayToObject(entry, "objects");
    cJSON *waits = cJSON_AddArrayToObject(entry, "waits");

    struct member *member;
    TAILQ_FOREACH(member, &space->members, link) {
        handles_review(member); /* so that a handle which the caller has closed is not shown */
        if (member_state(member) == MEMBER_LIVE)
            put_member(members, member);
        const struct handle *handle;
        LIST_FOREACH(handle, &member->handles, member_link)
            put_waits(waits, handle);
    }
    TAILQ_FOREACH(member, &space->expected, link)
        put_identity(entry_add(expected), member);

    const struct object *object;
    LIST_FOREACH(object, &space->objects, link) {
        if (object_is_named(object))
            put_object(objects, object);
    }
}

cJSON *status_build(uid_t caller)
{
    cJSON *status = cJSON_CreateObject();
    cJSON *daemon = cJSON_AddObjectToObject(status, "daemon");
    cJSON *array = cJSON_AddArrayToObject(status, "spaces");

    cJSON_AddStringToObject(daemon, "version", SHMSYNC_VERSION);
    cJSON_AddNumberToObject(daemon, "pid", getpid());

    spaces_settle();
    struct space *space;
    LIST_FOREACH(space, &spaces, link) {
        if (caller == 0 || caller == geteuid() || caller == space->store.catalog->uid)
            put_space(array, space);
    }
    return status;
}
