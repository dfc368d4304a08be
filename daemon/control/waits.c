#include "daemon/control/waits.h"

#include <string.h>

#include "daemon/kinds/naming.h"

static const char *wait_cause(const struct object *object, uint32_t goal, uint64_t target)
{
    if (object->record->blame || space_fault(object->space) || !kind_of(object)->cause)
        return CAUSE_NOT_WOKEN;
    return kind_of(object)->cause(object, goal, target);
}

const char *goal_name(uint32_t goal)
{
#define GOAL_NAME(NAME, name) [GOAL_##NAME] = #name,
    static const char *const names[GOAL_LIMIT] = {GOALS(GOAL_NAME)};
    return goal < GOAL_LIMIT ? names[goal] : NULL;
}

static uint64_t time_since(int64_t since)
{
    int64_t now = clock_now();
    return since > 0 && since < now ? (uint64_t)(now - since) : 0;
}

struct wait {
    const char *name;
    uint32_t goal;
    uint64_t target;
    int64_t since;
    bool idle;
};

static void wait_fill(cJSON *entry, const struct handle *handle, struct wait wait)
{
    cJSON_AddStringToObject(entry, "for", wait.name);
    json_put_count(entry, "target", wait.target);
    json_put_count(entry, "waited_ns", time_since(wait.since));
    cJSON_AddBoolToObject(entry, "idle",
                          wait.idle || wait_is_idle(handle->record->flags, wait.goal));
    cJSON_AddStringToObject(entry, "cause", wait_cause(handle->object, wait.goal, wait.target));
}

static cJSON *wait_new(const struct handle *handle, struct wait wait)
{
    cJSON *entry = cJSON_CreateObject();

    describe_identity(entry, "member", handle->member);
    json_put_count(entry, "object_id", handle->object->record->record.serial);
    cJSON_AddStringToObject(entry, "object", handle->object->name);
    wait_fill(entry, handle, wait);
    return entry;
}

static uint64_t target_of(const struct handle *handle, uint32_t goal, uint64_t noted)
{
    const struct kind *kind = kind_of(handle->object);
    return kind->target ? kind->target(handle, goal, noted) : noted;
}

cJSON *describe_thread_wait(const struct handle *handle, struct open_spans *open)
{
    struct handle_cell *note = handle_cell(handle);
    uint32_t waiters = atomic_load(&note->waiters);
    uint32_t goal = atomic_load(&note->goal);
    uint32_t listed = 0;
    uint32_t idle = 0;

    if (!waiters || !goal_name(goal) || member_is_hidden(handle->member))
        return NULL;
    cJSON *strands = cJSON_CreateArray();
    recording_read_open(handle->member, open);
    for (size_t i = 0; i < open->count; i++) {
        const struct span *span = &open->rows[i].row.span;
        if (span->type != SPAN_WAIT || span->handle != handle_ref(handle) || !goal_name(span->goal))
            continue;
        uint64_t target =
            span->goal == GOAL_REPLY ? span->target : target_of(handle, span->goal, span->target);
        cJSON *strand = json_add_entry(strands);
        describe_strand(strand, span->thread, span->strand);
        wait_fill(strand, handle,
                  (struct wait){goal_name(span->goal), span->goal, target, span->since,
                                span->flags & SPAN_IDLE});
        listed++;
        idle += (span->flags & SPAN_IDLE) != 0;
    }

    uint64_t target = target_of(handle, goal, atomic_load(&note->target));
    cJSON *entry = wait_new(handle, (struct wait){goal_name(goal), goal, target,
                                                  atomic_load(&note->since), idle >= waiters});
    json_put(entry, "strands", strands);
    json_put_count(entry, "unlisted", waiters - MIN(listed, waiters));
    return entry;
}

void describe_doing(cJSON *array, const struct open_spans *open)
{
    for (const struct open_row *each = open->rows; each < open->rows + open->count; each++) {
        const struct span *span = &each->row.span;
        if (span->type != SPAN_DOING)
            continue;

        cJSON *entry = json_add_entry(array);
        cJSON_AddStringToObject(entry, "what", span->text);
        describe_strand(entry, span->thread, span->strand);
        json_put_count(entry, "lasted_ns", time_since(span->start));
        cJSON *peers = cJSON_AddArrayToObject(entry, "waits_for");
        for (const char *peer = each->peers; *peer; peer += strlen(peer) + 1) {
            char label[PEERS_SIZE];
            text_clean(label, sizeof(label), peer);
            json_put(peers, NULL, cJSON_CreateString(label));
        }
    }
}

/* Nothing clears `parked`: a stream waits for as long as that count is not reached. */
static bool has_stream_wait(const struct handle *handle, uint64_t parked)
{
    return parked && strcmp(wait_cause(handle->object, GOAL_COUNT, parked), CAUSE_NOT_WOKEN) != 0;
}

cJSON *describe_stream_wait(const struct handle *handle)
{
    struct handle_cell *note = handle_cell(handle);
    uint64_t parked = atomic_load(&note->parked);

    if (!has_stream_wait(handle, parked))
        return NULL;
    return wait_new(handle, (struct wait){"stream", GOAL_COUNT, parked,
                                          atomic_load(&note->parked_since), false});
}

bool object_is_waited_for(const struct object *object)
{
    const struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        struct handle_cell *note = handle_cell(handle);
        if (handle_is_open(handle) &&
            (atomic_load(&note->waiters) || has_stream_wait(handle, atomic_load(&note->parked))))
            return true;
    }
    return false;
}
