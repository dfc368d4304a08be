#include "daemon/control/trace.h"

#include "daemon/control/describe.h"
#include "daemon/control/waits.h"
#include "daemon/life/ending.h"

#define SPANS_PER_PART 128
#define VISITS_PER_PART 1024

static const char *type_name(uint32_t type)
{
#define SPAN_NAME(NAME, name) [SPAN_##NAME] = #name,
    static const char *const names[SPAN_LIMIT] = {SPAN_TYPES(SPAN_NAME)};
    return type < SPAN_LIMIT ? names[type] : NULL;
}

static cJSON *span_describe(struct span *span)
{
    cJSON *entry = cJSON_CreateObject();

    span_clean(span);
    cJSON_AddStringToObject(entry, "type", type_name(span->type));
    describe_strand(entry, span->thread, span->strand);
    json_put_count(entry, "start_ns", (uint64_t)span->start);
    json_put_count(entry, "end_ns", (uint64_t)span->end);
    cJSON_AddBoolToObject(entry, "open", (span->flags & SPAN_OPEN) != 0);
    if (span->type == SPAN_WAIT || span->type == SPAN_WAKE)
        json_put_count(entry, "bed", span->bed);
    if (span->type == SPAN_DOING)
        cJSON_AddStringToObject(entry, "what", span->text);
    if (span->type == SPAN_DOING || span->type == SPAN_WAKE)
        return entry;

    cJSON_AddStringToObject(entry, "object", span->text);
    json_put_count(entry, "object_id", span->object);
    cJSON_AddStringToObject(entry, "kind", kind_name(span->kind) ?: "");
    json_put_count(entry, "target", span->target);
    cJSON_AddBoolToObject(entry, "failed", (span->flags & SPAN_FAILED) != 0);
    if (span->type == SPAN_WAIT) {
        cJSON_AddStringToObject(entry, "for", goal_name(span->goal) ?: "");
        cJSON_AddBoolToObject(entry, "idle", (span->flags & SPAN_IDLE) != 0);
    }
    return entry;
}

static void spans_write(struct trace *trace, struct output *output)
{
    for (size_t left = SPANS_PER_PART; left && trace->written < trace->count; left--) {
        output_add_text(output, trace->written ? "," : "");
        output_add_json(output, span_describe(&trace->spans[trace->written++]));
    }
    trace->in_member = trace->written < trace->count;
    output_add_text(output, trace->in_member ? "" : "]}");
}

/* Takes `entry`, which says who has the first `count` spans. `end` is NULL for a live member. */
static void member_enter(struct trace *trace, struct output *output, cJSON *entry,
                         const shmsync_fault *end, size_t count)
{
    trace->count = trace->written = 0;
    for (const struct span *span = trace->spans; span < trace->spans + count; span++) {
        if (type_name(span->type) && span->end >= trace->filter.since)
            trace->spans[trace->count++] = *span;
    }
    if (end)
        describe_fault(cJSON_AddObjectToObject(entry, "end"), end);
    output_add_text(output, trace->member_written ? "," : "");
    output_open_json(output, entry);
    output_add_text(output, ",\"spans\":[");
    trace->member_written = trace->in_member = true;
}

static void present_enter(struct trace *trace, struct output *output, const struct member *member)
{
    const struct catalog_header *catalog = member->space->store.catalog;
    enum member_fate fate = member->record->fate;
    int code = fate == FATE_DIED ? SHMSYNC_EPEERDIED : SHMSYNC_ECLOSED;
    cJSON *entry = cJSON_CreateObject();
    shmsync_fault end;

    describe_place(entry, "space", catalog->name, catalog->owner, catalog->creator);
    describe_identity(entry, "id", member);
    catalog_read_blame(catalog, blame_make(member_id(member), code), &end);
    member_enter(trace, output, entry, fate ? &end : NULL,
                 recording_read_all(member, trace->spans));
}

static void present_step(struct trace *trace, struct output *output)
{
    struct space *space = trace->ref ? space_find_by_id(trace->space) : NULL;

    if (space) {
        const struct member *member = store_node(&space->store, trace->ref, RECORD_MEMBER);
        trace->ref =
            ((const struct record *)catalog_at(space->store.catalog, trace->ref))->next_member;
        if (member && (member_state(member) == MEMBER_LIVE || member->record->fate) &&
            member_state(member) != MEMBER_GONE)
            present_enter(trace, output, member);
    } else if ((space = space_after(trace->space, trace->number))) {
        const struct catalog_header *catalog = space->store.catalog;
        trace->space = space->store.id;
        trace->number = space->number;
        trace->ref = filter_passes_space(&trace->filter, catalog->owner, catalog->name)
                         ? catalog->first_member
                         : 0;
    } else {
        trace->in_archive = true;
    }
}

/* Returns false when there is none left. */
static bool archive_step(struct trace *trace, struct output *output)
{
    const struct history_entry *past = history_next_archived(trace->sequence);
    if (!past)
        return false;

    trace->sequence = past->sequence;
    if (past->fault.time_ns >= trace->filter.since &&
        filter_passes_space(&trace->filter, past->owner, past->space)) {
        cJSON *entry = cJSON_CreateObject();
        describe_place(entry, "space", past->space, past->owner, past->creator);
        json_put_count(entry, "id", past->member);
        cJSON_AddStringToObject(entry, "label", past->fault.label);
        cJSON_AddNumberToObject(entry, "pid", past->fault.pid);
        member_enter(trace, output, entry, &past->fault,
                     history_read_spans(past, trace->spans, RECORDING_SPANS));
    }
    return true;
}

bool trace_write(struct trace *trace, struct output *output)
{
    if (!trace->spans) {
        spaces_catch_up();
        trace->spans = malloc(RECORDING_SPANS * sizeof(*trace->spans));
        output->failed |= !trace->spans;
        output_add_text(output, "{\"members\":[");
        return !trace->spans;
    }

    json_begin();
    for (size_t left = VISITS_PER_PART; left && !trace->in_member; left--) {
        if (!trace->in_archive) {
            present_step(trace, output);
        } else if (!archive_step(trace, output)) {
            output_add_text(output, "]}");
            trace_clear(trace);
            return true;
        }
    }
    if (trace->in_member)
        spans_write(trace, output);
    return false;
}

void trace_clear(struct trace *trace)
{
    free(trace->spans);
    trace->spans = NULL;
}
