#include "daemon/control/events.h"

#include "daemon/base/json.h"
#include "daemon/control/describe.h"
#include "daemon/model/notice.h"

#define BACKLOG_LIMIT ((size_t)512 << 10)

#define EVENTS_KEPT 512

/* All that is said of a notice, which is kept because printing it would slow every open. */
struct event {
    const char *name;
    int64_t time;
    uint32_t owner;
    uint32_t creator;
    uint32_t id;   /* of its member or its object, or 0 */
    uint32_t kind; /* of that object, or 0 */
    int32_t pid;
    shmsync_fault *fault; /* its own copy, or NULL */
    char space[NAME_SIZE];
    char subject[NAME_SIZE]; /* that member's label, or that object's name */
};

static LIST_HEAD(, subscription) subscriptions;
static struct event kept[EVENTS_KEPT];
static uint64_t event_count;
static int64_t kept_since;

void subscription_start(struct subscription *subscription, const struct filter *filter)
{
    if (!subscription->active)
        LIST_INSERT_HEAD(&subscriptions, subscription, link);
    subscription->active = true;
    subscription->filter = *filter;
}

void subscription_stop(struct subscription *subscription)
{
    if (subscription->active)
        LIST_REMOVE(subscription, link);
    subscription->active = false;
    subscription->lost = 0;
    output_clear(&subscription->backlog);
}

static cJSON *event_new(const char *event, int64_t time)
{
    json_begin();
    cJSON *params = cJSON_CreateObject();
    cJSON_AddStringToObject(params, "event", event);
    json_put_count(params, "time_ns", (uint64_t)time);
    return params;
}

static void event_print(cJSON *params, struct output *line)
{
    output_add_text(line, "{\"jsonrpc\":\"2.0\",\"method\":\"event\",\"params\":");
    output_add_json(line, params);
    output_add_text(line, "}\n");
}

void subscription_take(struct subscription *subscription, struct output *output)
{
    output_add(output, subscription->backlog.data, subscription->backlog.size);
    output_clear(&subscription->backlog);
    if (subscription->lost) {
        cJSON *params = event_new("lost", clock_wall());
        json_put_count(params, "count", subscription->lost);
        event_print(params, output);
        subscription->lost = 0;
    }
}

/* After a loss nothing is added until the reader has been told, so the gap is in one place. */
static void subscription_add(struct subscription *subscription, const struct output *line)
{
    struct output *backlog = &subscription->backlog;
    bool fits = !line->failed && !subscription->lost && backlog->size + line->size <= BACKLOG_LIMIT;

    if (fits)
        output_add(backlog, line->data, line->size);
    subscription->lost += !fits || backlog->failed;
    subscription->wake(subscription);
}

static cJSON *event_describe(const struct event *event)
{
    cJSON *params = event_new(event->name, event->time);

    describe_place(params, "space", event->space, event->owner, event->creator);
    if (event->kind) {
        cJSON_AddStringToObject(params, "object", event->subject);
        json_put_count(params, "object_id", event->id);
        cJSON_AddStringToObject(params, "kind", kind_name(event->kind));
    } else if (event->subject[0]) {
        json_put_count(params, "member", event->id);
        cJSON_AddStringToObject(params, "label", event->subject);
        cJSON_AddNumberToObject(params, "pid", event->pid);
    }
    if (event->fault)
        describe_fault(cJSON_AddObjectToObject(params, "fault"), event->fault);
    return params;
}

static bool event_passes(const struct event *event, const struct filter *filter)
{
    return filter_passes_space(filter, event->owner, event->space) &&
           filter_passes_name(filter, event->kind ? event->subject : "");
}

void events_replay(const struct filter *filter, struct output *output)
{
    bool empty = filter->since >= kept_since;

    output_add_text(output, "[");
    if (!empty)
        output_add_json(output, event_new("forgotten", kept_since));
    for (uint64_t i = event_count - MIN(event_count, EVENTS_KEPT); i < event_count; i++) {
        const struct event *event = &kept[i % EVENTS_KEPT];
        if (event->time >= filter->since && event_passes(event, filter)) {
            output_add_text(output, empty ? "" : ",");
            output_add_json(output, event_describe(event));
            empty = false;
        }
    }
    output_add_text(output, "]");
}

static const struct event *event_keep(const struct notice *notice, const char *name)
{
    const struct catalog_header *catalog = notice->space->store.catalog;
    struct event *event = &kept[event_count++ % EVENTS_KEPT];

    kept_since = MAX(kept_since, event->time);
    free(event->fault);
    *event = (struct event){name, clock_wall(), catalog->owner, catalog->creator, .fault = NULL};
    text_clean(event->space, NAME_SIZE, catalog->name);
    if (notice->object) {
        event->id = notice->object->record->record.serial;
        event->kind = notice->object->record->kind;
        text_clean(event->subject, NAME_SIZE, notice->object->name);
    } else if (notice->member) {
        event->id = notice->member->record->record.serial;
        event->pid = notice->member->record->pid;
        text_clean(event->subject, NAME_SIZE, notice->member->record->label);
    }
    if (notice->fault && (event->fault = malloc(sizeof(*event->fault))))
        *event->fault = *notice->fault;
    return event;
}

static void event_send(const struct notice *notice)
{
    static const char *const events[NOTICE_LIMIT] = {
        [NOTICE_SPACE_CREATED] = "space_created",   [NOTICE_SPACE_ENDED] = "space_ended",
        [NOTICE_SPACE_REMOVED] = "space_removed",   [NOTICE_MEMBER_JOINED] = "member_joined",
        [NOTICE_MEMBER_LEFT] = "member_left",       [NOTICE_MEMBER_DIED] = "member_died",
        [NOTICE_OBJECT_CREATED] = "object_created", [NOTICE_OBJECT_UNLINKED] = "object_unlinked",
        [NOTICE_OBJECT_BROKEN] = "object_broken",   [NOTICE_OBJECT_CLOSED] = "object_closed",
        [NOTICE_JOBS_DROPPED] = "jobs_dropped",
    };
    struct subscription *subscription;
    struct output line = {0};

    if (!events[notice->what])
        return;
    const struct event *event = event_keep(notice, events[notice->what]);
    LIST_FOREACH(subscription, &subscriptions, link) {
        if (!event_passes(event, &subscription->filter))
            continue;
        if (!line.size)
            event_print(event_describe(event), &line);
        subscription_add(subscription, &line);
    }
    output_clear(&line);
}

void events_init(void)
{
    static struct notice_listener listener = {.hear = event_send};

    kept_since = clock_wall();
    notice_listen(&listener);
}
