/*
 * The Trace Event Format. Its processes are members and its threads are tracks, and both are
 * numbered here: one process may be two members, and two namespaces may use one pid.
 */
#include "client/cli/report/report.h"
#include "client/cli/trace/timeline.h"

struct printer {
    uint64_t
        origin; /* a reader holds times as doubles, in which a date would lose its nanoseconds */
    size_t first_track;
    uint64_t arrows;
    bool begun;
};

static void time_add(cJSON *event, const char *key, uint64_t ns)
{
    char microseconds[32];
    snprintf(microseconds, sizeof(microseconds), "%lu.%03lu", ns / MICROSECOND, ns % MICROSECOND);
    cJSON_AddRawToObject(event, key, microseconds);
}

/* Without a track it is the member's own. */
static cJSON *event_new(const struct printer *printer, const char *phase, const char *name,
                        const struct timeline_member *member, const struct track *track)
{
    cJSON *event = cJSON_CreateObject();

    json_add_text(event, "ph", phase);
    json_add_text(event, "name", name);
    json_add_number(event, "pid", member->number + 1);
    json_add_number(event, "tid",
                    track ? printer->first_track + track->number : member->number + 1);
    return event;
}

static void event_print(struct printer *printer, cJSON *event)
{
    fputs(printer->begun ? "," : " ", stdout);
    printer->begun = true;
    json_print(event);
    cJSON_Delete(event);
}

/* Takes the page. */
static void name_print(struct printer *printer, const struct timeline_member *member,
                       const struct track *track, struct page *page)
{
    cJSON *event = event_new(printer, "M", track ? "thread_name" : "process_name", member, track);
    AUTO_FREE char *name = page_take(page);

    json_add_text(cJSON_AddObjectToObject(event, "args"), "name", name);
    event_print(printer, event);
}

static void track_print(struct printer *printer, const struct track *track)
{
    const struct slice *first = track->first;
    struct page page;

    page_open(&page);
    page_print(&page, "%s", first->task ? "tasks of " : "");
    if (first->thread == json_number(first->member->entry, "pid"))
        page_print(&page, "main thread");
    else
        page_print(&page, "thread %lu", first->thread);
    name_print(printer, first->member, track, &page);
}

static cJSON *event_at(const struct printer *printer, const char *phase, const char *name,
                       const char *category, const struct slice *slice, uint64_t time)
{
    cJSON *event = event_new(printer, phase, name, slice->member, slice->track);

    json_add_text(event, "cat", category);
    time_add(event, "ts", time - printer->origin);
    return event;
}

/* An arrow leads to the start of a slice, so a wait gets a short one at its end. */
static void arrow_print(struct printer *printer, const struct slice *slice)
{
    bool woken = slice->type == SPAN_WAIT;
    uint64_t arrival = woken ? slice->end - 1 : slice->start;
    const char *name = woken ? "wake" : "call";

    if (woken) {
        cJSON *mark = event_at(printer, "X", "woken", "wake", slice, arrival);
        time_add(mark, "dur", 1);
        event_print(printer, mark);
    }
    cJSON *ends[] = {event_at(printer, "s", name, name, slice->cause, slice->cause->start),
                     event_at(printer, "f", name, name, slice, arrival)};
    json_add_text(ends[1], "bp", "e");
    printer->arrows++;
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        json_add_number(ends[i], "id", printer->arrows);
        event_print(printer, ends[i]);
    }
}

static void slice_print(struct printer *printer, const struct slice *slice)
{
#define SPAN_NAME(NAME, name) [SPAN_##NAME] = #name,
    static const char *const categories[SPAN_LIMIT] = {SPAN_TYPES(SPAN_NAME)};
    cJSON *event =
        event_at(printer, "X", slice->name, categories[slice->type], slice, slice->start);

    time_add(event, "dur", slice->end - slice->start);
    cJSON_AddRawToObject(event, "args", slice->details);
    event_print(printer, event);
}

static void member_print(struct printer *printer, const struct timeline_member *member)
{
    const cJSON *end = json_item(member->entry, "end");
    struct page page;

    page_open(&page);
    page_print(&page, "%s (pid %s) in %s", json_text(member->entry, "label"),
               json_text(member->entry, "pid"), json_text(member->entry, "space"));
    name_print(printer, member, NULL, &page);
    for (size_t i = 0; i < member->slices.count; i++) {
        if (((const struct slice *)member->slices.items[i])->track)
            slice_print(printer, member->slices.items[i]);
    }
    if (!json_is(end, "cause", "died"))
        return;

    AUTO_FREE char *story = fault_story(end);
    cJSON *death = event_new(printer, "i", story, member, NULL);
    json_add_text(death, "cat", "death");
    json_add_text(death, "s", "p");
    time_add(death, "ts", json_number(end, "time_ns") - printer->origin);
    event_print(printer, death);
}

static uint64_t origin_find(const struct timeline *timeline)
{
    uint64_t origin = (uint64_t)clock_wall();

    for (size_t i = 0; i < timeline->tracks.count; i++)
        origin = MIN(origin, ((const struct track *)timeline->tracks.items[i])->first->start);
    for (size_t i = 0; i < timeline->members.count; i++) {
        const cJSON *end =
            json_item(((const struct timeline_member *)timeline->members.items[i])->entry, "end");
        origin = end ? MIN(origin, json_number(end, "time_ns")) : origin;
    }
    return origin;
}

/* An arrow binds to the slices that a reader has seen, so the arrows come last. */
void timeline_print(const struct timeline *timeline)
{
    struct printer printer = {.origin = origin_find(timeline),
                              .first_track = timeline->members.count + 1};

    printf("{\"displayTimeUnit\":\"ms\",\"otherData\":{\"start_ns\":\"%lu\",\"now_ns\":\"%ld\"},"
           "\"traceEvents\":[\n",
           printer.origin, clock_wall());
    for (size_t i = 0; i < timeline->tracks.count; i++)
        track_print(&printer, timeline->tracks.items[i]);
    for (size_t i = 0; i < timeline->members.count; i++)
        member_print(&printer, timeline->members.items[i]);
    for (size_t i = 0; i < timeline->members.count; i++) {
        const struct list *slices =
            &((const struct timeline_member *)timeline->members.items[i])->slices;
        for (size_t j = 0; j < slices->count; j++) {
            if (((const struct slice *)slices->items[j])->cause)
                arrow_print(&printer, slices->items[j]);
        }
    }
    puts("]}");
}
