/* Any reference that comes from the arena may be nonsense, and is looked up before it is used. */
#include "daemon/control/describe.h"

#include "daemon/base/json.h"
#include "shm/barrier.h"
#include "shm/gpu.h"
#include "shm/lock.h"

#define LISTED_MAX 1024 /* an object is written in one step, however many handles it has */

static const struct handle *holder_find(const struct object *object, uint32_t ref)
{
    const struct handle *handle = store_node(&object->space->store, ref, RECORD_HANDLE);
    return handle && handle->object == object ? handle : NULL;
}

static cJSON *holder_add(cJSON *array, const struct handle *handle)
{
    cJSON *entry = json_add_entry(array);
    describe_identity(entry, "member", handle->member);
    return entry;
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
    struct gpu_share_value value;
    size_t unused;

    if (kind_is_buffer(record->kind)) {
        uint64_t device[] = {record->device[0], record->device[1]};
        json_put_count(entry, "bytes", ready ? record->bytes : 0);
        if (ready && record->kind == KIND_GPU_BUFFER)
            put_device(entry, (const uint8_t *)device);
    } else if (gpu_share_read(object_cell(object), state, &value, &unused)) {
        json_put_count(entry, "bytes", value.share.size);
        put_device(entry, value.share.device);
    }

    /* This includes those who still map a value that was dropped, and so keep its memory. */
    cJSON *mappers = NULL;
    size_t listed = 0;
    const struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (!atomic_load(&handle_cell(handle)->mapped) ||
            (!handle_is_open(handle) && record->kind != KIND_ONCE))
            continue;
        if (!mappers)
            mappers = cJSON_AddArrayToObject(entry, "mapped_by");
        holder_add(mappers, handle);
        if (++listed == LISTED_MAX)
            break;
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
    const struct handle *owner = holder_find(object, once_owner(state));
    if (owner)
        describe_identity(cJSON_AddObjectToObject(entry, "owner"), "member", owner->member);
    put_memory(entry, object, state);
}

static void put_semaphore(cJSON *entry, const struct object *object)
{
    uint32_t declared = object->record->size;
    const struct handle *handle;

    json_put_count(entry, "value", semaphore_peek(object_cell(object)));
    json_put_count_or_null(entry, "declared", declared != SHMSYNC_ANYONE, declared);
    json_put_count(entry, "opened", object->record->arrived);
    cJSON *signalers = cJSON_AddArrayToObject(entry, "signalers");
    size_t unlisted = MIN(object->signaler_count, LISTED_MAX);
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (!unlisted)
            break;
        if (handle_is_open(handle) && (handle->record->flags & HANDLE_SIGNALER)) {
            holder_add(signalers, handle);
            unlisted--;
        }
    }
}

static void put_lock(cJSON *entry, const struct object *object)
{
    struct lock_cell *cell = object_cell(object);
    uint32_t held = 0;

    json_put_count(entry, "permits", object->record->size);
    cJSON *holders = cJSON_AddArrayToObject(entry, "holders");
    for (uint32_t permit = 0; permit < object->record->size; permit++) {
        uint32_t ref = permit_holder(atomic_load(&cell->permits[permit]));
        const struct handle *holder = holder_find(object, ref);
        held += ref != 0;
        if (holder)
            json_put_count(holder_add(holders, holder), "permit", permit);
    }
    json_put_count(entry, "held", held);
}

static void put_barrier(cJSON *entry, const struct object *object, uint64_t state)
{
    struct barrier_cell *cell = object_cell(object);
    uint64_t rounds = counter_count(state) / MAX(object->record->size, 1);
    const struct handle *handle;

    json_put_count(entry, "parties", object->record->size);
    json_put_count(entry, "rounds", rounds);
    cJSON *holders = cJSON_AddArrayToObject(entry, "holders");
    LIST_FOREACH(handle, &object->handles, object_link) {
        if (!handle_is_open(handle) || !handle_is_rank(handle))
            continue;
        uint32_t rank = handle->record->rank;
        cJSON *holder = holder_add(holders, handle);
        json_put_count(holder, "rank", rank);
        cJSON_AddBoolToObject(holder, "arrived",
                              barrier_has_arrived(atomic_load(&cell->ranks[rank]), rounds + 1));
    }
}

static void put_contents(cJSON *entry, const struct object *object)
{
    struct object_cell *cell = object_cell(object);
    uint64_t state = atomic_load(&cell->state);

    switch (object->record->kind) {
    case KIND_SEMAPHORE:
        put_semaphore(entry, object);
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
        put_barrier(entry, object, state);
        break;
    }
}

void describe_object(cJSON *entry, const struct object *object)
{
    const struct object_record *record = object->record;

    cJSON_AddStringToObject(entry, "name", object->name);
    cJSON_AddStringToObject(entry, "kind", kind_name(record->kind));
    cJSON_AddStringToObject(entry, "lifetime",
                            object_persists(object) ? "persistent"
                            : record->flags         ? "transient"
                                                    : "space");
    json_put_count(entry, "id", record->record.serial);
    cJSON_AddBoolToObject(entry, "unlinked", !object_is_named(object));
    json_put_count(entry, "handles", object->open_count);
    put_contents(entry, object);

    if (record->blame) {
        shmsync_fault fault;
        catalog_read_break(object->space->store.catalog, record, record->blame, &fault);
        describe_fault(cJSON_AddObjectToObject(entry, "fault"), &fault);
    }
}
