#include "client/cli/trace/timeline.h"

#include <string.h>

#include "client/cli/report/report.h"

/* ---- Reading. A span is kept as a slice, which takes a tenth of the memory of its JSON. ---- */

static enum span_type type_of(const cJSON *span)
{
#define TYPE_IF_NAMED(NAME, name) json_is(span, "type", #name) ? SPAN_##NAME:
    return SPAN_TYPES(TYPE_IF_NAMED) SPAN_NONE;
}

static char *name_of(const cJSON *span, enum span_type type)
{
    struct page page;

    page_open(&page);
    if (type == SPAN_DOING)
        page_print(&page, "%s", json_text(span, "what"));
    else if (type == SPAN_WAIT)
        page_print(&page, "%s at %s %s", json_flag(span, "idle") ? "idle" : "wait",
                   json_text(span, "kind"), json_text(span, "object"));
    else if (type == SPAN_WAKE)
        page_print(&page, "wake");
    else
        page_print(&page, "%s %s", type == SPAN_JOB ? "job of" : "send to",
                   json_text(span, "object"));
    return page_take(&page);
}

static char *details_of(const cJSON *span, enum span_type type)
{
    AUTO_JSON cJSON *details = cJSON_CreateObject();

    if (type == SPAN_WAIT) {
        json_add_copy(details, span, "for");
        json_add_copy(details, span, "target");
    } else if (json_has(span, "target")) {
        json_add_number(details, "job", json_number(span, "target"));
    }
    if (json_flag(span, "open"))
        cJSON_AddTrueToObject(details, "unfinished");
    if (json_flag(span, "failed"))
        cJSON_AddTrueToObject(details, "failed");
    return memory_check(cJSON_PrintUnformatted(details));
}

static void slice_add(struct list *slices, const cJSON *span)
{
    enum span_type type = type_of(span);
    if (type == SPAN_NONE)
        return;

    struct slice *slice = memory_allocate(sizeof(*slice));
    bool in_bed = json_has(span, "bed");
    *slice = (struct slice){.type = type,
                            .thread = json_number(span, "thread"),
                            .task = json_number(span, "task"),
                            .start = json_number(span, "start_ns"),
                            .object = json_number(span, in_bed ? "bed" : "object_id"),
                            .job = in_bed ? 0 : json_number(span, "target"),
                            .name = name_of(span, type),
                            .details = details_of(span, type),
                            .open = json_flag(span, "open")};
    slice->end = MAX(json_number(span, "end_ns"), slice->start + 1);
    list_add(slices, slice);
}

static void slices_free(struct list *slices)
{
    for (size_t i = 0; i < slices->count; i++) {
        struct slice *slice = slices->items[i];
        free(slice->name);
        free(slice->details);
    }
    list_free_items(slices);
}

static int place_compare(const cJSON *a, const cJSON *b)
{
    return strcmp(json_text(a, "space"), json_text(b, "space"))
               ?: COMPARE(json_flag(a, "shared"), json_flag(b, "shared")) ?: json_compare(a, b, "uid");
}

/* One that went while the answer was written comes twice, the second time with its end. */
static struct timeline_member *member_find_or_add(struct timeline *timeline, const cJSON *entry)
{
    for (size_t i = 0; i < timeline->members.count && json_has(entry, "end"); i++) {
        struct timeline_member *known = timeline->members.items[i];
        const cJSON *end = json_item(known->entry, "end");
        if (!json_compare(known->entry, entry, "id") && !member_compare(known->entry, entry) &&
            !place_compare(known->entry, entry) &&
            (!end || !json_compare(end, json_item(entry, "end"), "time_ns")))
            return known;
    }
    struct timeline_member *member = memory_allocate(sizeof(*member));
    list_add(&timeline->members, member);
    return member;
}

static bool keeps(void *context, const char *path, cJSON *item)
{
    struct timeline *timeline = context;

    if (strcmp(path, ".result.members.spans") == 0) {
        slice_add(&timeline->unowned, item);
        return false;
    }
    if (strcmp(path, ".result.members") == 0) {
        struct timeline_member *member = member_find_or_add(timeline, item);
        slices_free(&member->slices);
        *member = (struct timeline_member){.entry = item, .slices = timeline->unowned};
        timeline->unowned = (struct list){0};
    }
    return true;
}

int timeline_read(struct timeline *timeline, struct query *query, const struct arguments *arguments)
{
    AUTO_JSON cJSON *filters = query_filters(arguments);
    return query_sift(query, "trace", filters, &(struct sieve){keeps, timeline}, &timeline->result);
}

/* ---- Arrows ---- */

static int subject_compare(const struct slice *a, const struct slice *b)
{
    return COMPARE(a->object, b->object) ?: COMPARE(a->job, b->job)
               ?: a->member == b->member ? 0 : place_compare(a->member->entry, b->member->entry);
}

/* When a cause must have come by. */
static uint64_t moment_of(const struct slice *slice)
{
    return slice->type == SPAN_WAIT ? slice->end : slice->start;
}

static int moment_compare(const void *left, const void *right)
{
    const struct slice *a = left;
    const struct slice *b = right;
    return subject_compare(a, b) ?: COMPARE(moment_of(a), moment_of(b));
}

/* In this order each wait follows the last wake of its bed, and each job follows its send. */
static void causes_find(struct list *slices)
{
    struct slice *cause = NULL;

    list_sort(slices, moment_compare);
    for (size_t i = 0; i < slices->count; i++) {
        struct slice *slice = slices->items[i];
        if (slice->type == SPAN_WAKE || slice->type == SPAN_SEND) {
            cause = slice;
        } else if (cause && !subject_compare(cause, slice) &&
                   (slice->type == SPAN_JOB || (!slice->open && cause->start >= slice->start))) {
            slice->cause = cause;
            cause->is_cause = true;
        }
    }
}

/* ---- Tracks ---- */

static int start_compare(const void *left, const void *right)
{
    const struct slice *a = left;
    const struct slice *b = right;
    return COMPARE(a->thread, b->thread) ?: COMPARE(a->start, b->start) ?: COMPARE(b->end, a->end);
}

static bool track_takes(struct track *track, struct slice *slice)
{
    const struct slice *parent = track->last;

    /* A job is taken in the last moment of the wait for it. */
    if (parent && parent->type == SPAN_WAIT && !parent->task && slice->type == SPAN_JOB &&
        parent->end < slice->end)
        slice->start = MAX(slice->start, parent->end);
    while (parent && parent->end <= slice->start)
        parent = parent->parent;
    if (!track->first->task != !slice->task ||
        (parent && (parent->task != slice->task || parent->end < slice->end ||
                    (parent->type == SPAN_JOB && slice->type == SPAN_JOB))))
        return false;
    slice->parent = parent;
    slice->track = track;
    track->last = slice;
    return true;
}

static void tracks_fill(struct list *tracks, struct list *slices)
{
    size_t first = tracks->count; /* of the present thread */

    list_sort(slices, start_compare);
    for (size_t i = 0; i < slices->count; i++) {
        struct slice *slice = slices->items[i];
        if (i && ((struct slice *)slices->items[i - 1])->thread != slice->thread)
            first = tracks->count;
        if (slice->type == SPAN_WAKE && !slice->is_cause)
            continue;

        for (size_t j = first; j < tracks->count && !track_takes(tracks->items[j], slice); j++)
            continue;
        if (!slice->track) {
            struct track *track = memory_allocate(sizeof(*track));
            *track = (struct track){tracks->count, slice, slice};
            slice->track = track;
            list_add(tracks, track);
        }
    }
}

static int label_compare(const void *left, const void *right)
{
    const cJSON *a = ((const struct timeline_member *)left)->entry;
    const cJSON *b = ((const struct timeline_member *)right)->entry;
    return place_compare(a, b) ?: member_compare(a, b);
}

void timeline_arrange(struct timeline *timeline)
{
    AUTO_LIST struct list joined = {0};

    list_sort(&timeline->members, label_compare);
    for (size_t i = 0; i < timeline->members.count; i++) {
        struct timeline_member *member = timeline->members.items[i];
        member->number = i;
        for (size_t j = 0; j < member->slices.count; j++) {
            struct slice *slice = member->slices.items[j];
            slice->member = member;
            if (slice->type != SPAN_DOING)
                list_add(&joined, slice);
        }
    }
    causes_find(&joined);
    for (size_t i = 0; i < timeline->members.count; i++)
        tracks_fill(&timeline->tracks,
                    &((struct timeline_member *)timeline->members.items[i])->slices);
}

void timeline_free(struct timeline *timeline)
{
    for (size_t i = 0; i < timeline->members.count; i++)
        slices_free(&((struct timeline_member *)timeline->members.items[i])->slices);
    slices_free(&timeline->unowned);
    list_free_items(&timeline->members);
    list_free_items(&timeline->tracks);
    cJSON_Delete(timeline->result);
}
