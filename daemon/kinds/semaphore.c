#include "daemon/kinds/cascade.h"
#include "daemon/kinds/naming.h"
#include "shm/gpu.h"

static bool is_counted(uint32_t flags, uint32_t signalers)
{
    return (flags & HANDLE_SIGNALER) && signalers != SHMSYNC_ANYONE;
}

/* The open signaler after `handle`, the first if that is NULL, or NULL at the end. */
static const struct handle *signaler_next(const struct object *object, const struct handle *handle)
{
    handle = handle ? LIST_NEXT(handle, object_link) : LIST_FIRST(&object->handles);
    while (handle && !(handle_is_open(handle) && (handle->record->flags & HANDLE_SIGNALER)))
        handle = LIST_NEXT(handle, object_link);
    return handle;
}

static uint32_t roles(uint32_t flags, uint32_t signalers)
{
    if (!(flags & HANDLE_SIGNALER))
        return flags & SHMSYNC_BOUND ? ROLE_PARTICIPANT : 0;
    return ROLE_PARTICIPANT | ROLE_SOURCE | (is_counted(flags, signalers) ? ROLE_RIVAL : 0);
}

static int admit(const struct member *member, const struct object *object,
                 const struct wire_request *open, struct failure *failure)
{
    bool full = is_counted(open->flags, open->size) && object->record->arrived >= open->size;
    const struct handle *signaler = full ? signaler_next(object, NULL) : NULL;

    if (!signaler)
        return 0;
    return failure_set(failure, SHMSYNC_EBUSY,
                       "semaphore '%s' already has the %u signaler(s) that it declared, among them "
                       "%s; declare more, or SHMSYNC_ANYONE",
                       object->name, open->size, member_words(signaler->member, member).text);
}

static void stage_open(struct object *object, const struct wire_request *open)
{
    if (is_counted(open->flags, open->size))
        STORE_STAGE(&object->space->store, object->record->arrived, object->record->arrived + 1);
}

static void undo_open(struct handle *handle)
{
    struct object_record *record = handle->object->record;
    struct store *store = &handle->object->space->store;

    if (is_counted(handle->record->flags, record->size)) {
        STORE_STAGE(store, record->size, record->arrived > 1 ? record->size : 0);
        STORE_STAGE(store, record->arrived, record->arrived - 1);
    }
}

static bool closes(const struct handle *handle)
{
    const struct object *object = handle->object;
    return (handle->record->flags & HANDLE_SIGNALER) &&
           object->record->arrived == object->record->size && object->signaler_count == 1;
}

static void describe(cJSON *entry, const struct object *object)
{
    uint32_t declared = object->record->size;
    const struct handle *signaler = NULL;

    json_put_count(entry, "value", semaphore_peek(object_cell(object)));
    json_put_count_or_null(entry, "declared", declared != SHMSYNC_ANYONE, declared);
    json_put_count(entry, "opened", object->record->arrived);
    cJSON *signalers = cJSON_AddArrayToObject(entry, "signalers");
    for (size_t left = MIN(object->signaler_count, LISTED_MAX); left; left--)
        holder_add(signalers, signaler = signaler_next(object, signaler));
}

static const char *cause(const struct object *object, uint32_t goal, uint64_t count)
{
    (void)goal;
    if (semaphore_peek(object_cell(object)) >= count)
        return CAUSE_NOT_WOKEN;
    return object->signaler_count ? "signalers" : "no_signaler";
}

static void stalls(cJSON *array, const struct object *object)
{
    uint32_t declared = object->record->size;
    uint32_t absent =
        declared == SHMSYNC_ANYONE ? 0 : declared - MIN(declared, object->record->arrived);
    bool open = absent || declared == SHMSYNC_ANYONE || object->signaler_count > LISTED_MAX;
    const struct handle *signaler = NULL;

    cJSON *blockers =
        stall_add(array, (struct stall){.cause = "signalers", .open = open, .absent = absent});
    for (size_t left = MIN(object->signaler_count, LISTED_MAX); left; left--)
        blocker_add(blockers, signaler = signaler_next(object, signaler));
}

const struct kind semaphore_kind = {
    .roles = roles,
    .decides_lifetime = HANDLE_SIGNALER,
    .admit = admit,
    .stage_open = stage_open,
    .undo_open = undo_open,
    .closes = closes,
    .review = cascade_review,
    .show_blame = cascade_show_blame,
    .describe = describe,
    .cause = cause,
    .stalls = stalls,
};
