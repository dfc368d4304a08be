/* The bridge's own space: finding it, and reading its catalog. */
#include <string.h>

#include "client/cli/bridge/bridge.h"

#define RETRY_PAUSE (50 * MILLISECOND)
#define DAEMON_PATIENCE (5 * SECOND)

/* Under the mirror's lock. */
static char name[NAME_SIZE];
static cJSON *early_end; /* of a space that may have gone again before the bridge could attach */

/* By the references of their records. Only the pages that are written to take memory. */
static struct object **objects;

/* ---- Finding it ---- */

static bool is_the_jobs(const char *space)
{
    return strncmp(space, DOCTOR_LABEL, strlen(DOCTOR_LABEL)) != 0;
}

static void event_heed(const cJSON *event)
{
    static uint64_t warned_at; /* each subscription brings the past again */
    const char *space = json_text(event, "space");
    bool is_new = json_is(event, "event", "space_created") && is_the_jobs(space);

    if (!name[0] && is_new)
        text_clean(name, NAME_SIZE, space);
    if (strcmp(name, space) != 0 && is_new && json_number(event, "time_ns") > warned_at) {
        warned_at = json_number(event, "time_ns");
        complain("space '%s' is not part of cluster '%s', whose space is '%s'; choose with --space",
                 space, bridge.cluster, name);
    }
    if (strcmp(name, space) == 0 && json_is(event, "event", "space_ended") && !early_end)
        early_end = cJSON_Duplicate(json_item(event, "fault"), true);
    bridge_wake();
}

static cJSON *status_read(void)
{
    AUTO_QUERY struct query query = query_make(bridge.arguments);
    AUTO_JSON cJSON *filters = cJSON_CreateObject();
    cJSON *status = NULL;

    json_add_text(filters, "name", BRIDGE_LABEL); /* no other object is of interest */
    if (name[0])
        json_add_text(filters, "space", name);
    query_call(&query, "status", filters, &status);
    return status;
}

/* A daemon that has been restarted has lost its events. */
static void name_find(void)
{
    AUTO_JSON cJSON *status = name[0] ? NULL : status_read();
    const cJSON *spaces = json_item(status, "spaces");
    const cJSON *space;

    cJSON_ArrayForEach(space, spaces) {
        if ((!name[0] && is_the_jobs(json_text(space, "name"))) || json_flag(space, "bridged"))
            text_clean(name, NAME_SIZE, json_text(space, "name"));
    }
    bridge_wake();
}

/* Returns the events so far, or NULL. */
static cJSON *events_subscribe(struct query *query)
{
    AUTO_JSON cJSON *filters = cJSON_CreateObject();
    cJSON *past = NULL;

    json_add_number(filters, "since_ns", 0);
    query_close(query);
    query_call(query, "subscribe", filters, &past);
    return past;
}

static void past_heed(const cJSON *past)
{
    const cJSON *event;

    name_find();
    cJSON_ArrayForEach(event, past)
        event_heed(event);
}

static bool events_start(struct query *query)
{
    AUTO_JSON cJSON *past = events_subscribe(query);

    LOCKED(&mirror_lock);
    past_heed(past);
    return past != NULL;
}

static void *events_follow(void *query)
{
    struct timespec pause = timespec_of(RETRY_PAUSE);

    for (cJSON *event;; nanosleep(&pause, NULL)) {
        if (!events_start(query))
            continue;
        for (; query_next_event(query, &event) == 0; cJSON_Delete(event)) {
            LOCKED(&mirror_lock);
            event_heed(event);
        }
    }
    return NULL;
}

/* A daemon that is asked for a status first catches up with any death. */
void local_catch_up(void)
{
    AUTO_QUERY struct query query = query_make(bridge.arguments);
    AUTO_JSON cJSON *status = status_read();

    if (!status)
        return;
    AUTO_JSON cJSON *past = events_subscribe(&query);
    past_heed(past);
}

cJSON *local_last_fault(uint64_t since_ns)
{
    AUTO_JSON cJSON *status = status_read();
    const cJSON *faults = json_item(status, "faults");
    const cJSON *last = NULL;
    const cJSON *fault;

    cJSON_ArrayForEach(fault, faults) {
        if (json_number(fault, "time_ns") >= since_ns &&
            (json_is(fault, "what", "space") || !json_is(last, "what", "space")))
            last = fault;
    }
    return cJSON_Duplicate(last, true);
}

static int attach(void)
{
    shmsync_options options = {
        .dir = bridge.arguments->texts[OPTION_DIR], .label = BRIDGE_LABEL, .flags = MEMBER_HIDDEN};
    shmsync_space *space;

    int result = shmsync_attach(name, &options, &space);
    if (result == SHMSYNC_EINVAL)
        return FAIL(result,
                    "the daemon is too old for a bridge; upgrade shmsyncd to " SHMSYNC_VERSION
                    " or later");
    if (result < 0)
        return result;
    if (atomic_load(&space->arena->bridge.one_host))
        return FAIL(SHMSYNC_EINVAL,
                    "this daemon is a cluster of one host; give shmsync run --etcd instead");
    objects = memory_check(calloc(CATALOG_LIMIT / RECORD_ALIGN, sizeof(void *)));
    atomic_store(&bridge.space, space);
    return 0;
}

int local_start(void)
{
    const char *given = bridge.arguments->texts[OPTION_SPACE] ?: environment_get("SHMSYNC_SPACE");
    bool under_run = option_given(bridge.arguments, OPTION_LIFELINE);
    static struct query query;

    text_clean(name, NAME_SIZE, given ?: under_run ? "" : "default");
    if (!under_run)
        return attach();

    /* What has happened so far must be known in the first turn. */
    query = query_make(bridge.arguments);
    query.connect_timeout = DAEMON_PATIENCE;
    if (!events_start(&query))
        return FAIL(SHMSYNC_ENODAEMON, "%s", query.failure.message);
    int result = name[0] ? attach() : 0;
    thread_run(events_follow, &query);
    return result;
}

/* The catalog lacks the fault if the space had gone, and the bridge's attaching made it anew. */
cJSON *local_end(void)
{
    if (bridge.space && shmsync_check(bridge.space) < 0 && shmsync_last_fault())
        return fault_export(shmsync_last_fault());
    if (!early_end)
        return NULL;
    shmsync_fault fault = fault_import(early_end);
    return fault_export(&fault);
}

/* ---- Members ---- */

/* One that has died counts until it is gone, since only then does it give up its attempts. */
static void members_count(const shmsync_space *space)
{
    bridge.members = 0;
    for (uint32_t ref = atomic_load(&space->catalog->first_member); ref;) {
        const struct member_record *member = catalog_at(space->catalog, ref);
        uint32_t state = atomic_load(&member->record.state);

        if (state >= MEMBER_LIVE && atomic_load(&member->epoch) == space->epoch &&
            !(member->flags & (MEMBER_HIDDEN | SHMSYNC_OBSERVER))) {
            bridge.served = true;
            bridge.vital |= member->flags & SHMSYNC_VITAL;
            bridge.members += state == MEMBER_LIVE ||
                              (state == MEMBER_ENDED && atomic_load(&member->fate) == FATE_DIED);
        }
        ref = member->record.next_member;
    }
}

/* ---- Objects ---- */

const struct handle_record *object_handle(const struct object *object, size_t index)
{
    const struct handle_record *record = object->handles.items[index];
    bool same =
        catalog_at(object->handle->space->catalog, record->object) == object->handle->object;
    return same && atomic_load(&record->record.state) == HANDLE_OPEN ? record : NULL;
}

static const struct handle_cell *object_note(const struct object *object, size_t index)
{
    const struct handle_record *record = object_handle(object, index);
    return record ? arena_at(object->handle->arena, &record->record) : NULL;
}

uint32_t object_heirs(const struct object *object)
{
    uint32_t heirs = 0;

    for (size_t i = 0; i < object->handles.count; i++) {
        const struct handle_cell *note = object_note(object, i);
        heirs += note ? atomic_load(&note->heirs) : 0;
    }
    return heirs;
}

static bool any_is_awaited(const struct list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct object *object = list->items[i];
        for (size_t j = 0; j < object->handles.count; j++) {
            const struct handle_cell *note = object_note(object, j);
            if (note && atomic_load(&note->waiters))
                return true;
        }
    }
    return false;
}

bool local_has_waiter(void)
{
    return any_is_awaited(&bridge.barriers) || any_is_awaited(&bridge.onces);
}

static struct object **place_of(const shmsync_space *space, const struct object_record *record)
{
    return &objects[catalog_ref(space->catalog, &record->record)];
}

/* Returns false if the object has gone meanwhile, or if the daemon does not answer. */
static bool object_add(shmsync_space *space, const struct object_record *record)
{
    char copy[NAME_SIZE];
    struct handle *handle;

    text_clean(copy, NAME_SIZE, record->name);
    struct open_request open = {
        .kind = record->kind,
        .name = copy,
        .role = record->kind == KIND_CLUSTER_BARRIER ? HANDLE_ONLOOKER : 0,
        .size = atomic_load(&record->size),
        .object = mention_make(catalog_ref(space->catalog, &record->record),
                               atomic_load(&record->record.serial), 0),
    };
    if (handle_open(space, &open, sizeof(*handle), &handle) < 0)
        return false;

    struct object *object = memory_allocate(sizeof(*object));
    object->handle = handle;
    *place_of(space, handle->object) = object;
    list_add(handle->kind == KIND_CLUSTER_ONCE ? &bridge.onces : &bridge.barriers, object);
    bridge.took_part = true;
    return true;
}

void barrier_let_go(size_t place)
{
    void **items = bridge.barriers.items;
    struct object *object = items[place];

    memmove(items + place, items + place + 1, (--bridge.barriers.count - place) * sizeof(*items));
    *place_of(bridge.space, object->handle->object) = NULL;
    handle_close(object->handle);
    list_clear(&object->handles);
    free(object);
}

static bool needs_bridge(const shmsync_space *space, const struct object_record *record)
{
    struct object_cell *cell = arena_at(space->arena, &record->record);
    uint32_t state = atomic_load(&record->record.state);

    return (state == OBJECT_NAMED || state == OBJECT_UNLINKED) && kind_spans_hosts(record->kind) &&
           !(record->kind == KIND_CLUSTER_BARRIER && counter_frozen(atomic_load(&cell->extra)));
}

/* Returns whether it could open them all. */
static bool objects_list(shmsync_space *space)
{
    const struct catalog_header *catalog = space->catalog;
    bool whole = true;

    for (const struct record *record = NULL; (record = catalog_next(catalog, record));) {
        const struct object_record *object = (const struct object_record *)record;
        if (record->type != RECORD_OBJECT)
            continue;
        if (*place_of(space, object))
            (*place_of(space, object))->handles.count = 0;
        else if (whole && needs_bridge(space, object))
            whole = object_add(space, object);
    }

    for (const struct record *record = NULL; (record = catalog_next(catalog, record));) {
        const struct handle_record *handle = (const struct handle_record *)record;
        bool open = record->type == RECORD_HANDLE && atomic_load(&record->state) == HANDLE_OPEN;
        struct object *object = open ? objects[handle->object] : NULL;
        if (object && handle->member != mention_ref(space->member))
            list_add(&object->handles, handle);
    }
    return whole;
}

bool local_look(void)
{
    static uint64_t events_seen = UINT64_MAX;
    static uint64_t changes_seen = UINT64_MAX;

    if (!bridge.space && name[0] && attach() < 0)
        complain("%s", shmsync_last_error());
    shmsync_space *space = bridge.space;
    if (!space)
        return false;

    uint64_t events = atomic_load(&space->catalog->event_count);
    if (events != events_seen)
        members_count(space);
    events_seen = events;

    uint32_t changes = atomic_load(&space->arena->bridge.changes);
    if (changes != changes_seen && !objects_list(space))
        return false;
    changes_seen = changes;
    return true;
}
