#include "daemon/control/events.h"

#include "daemon/base/json.h"
#include "daemon/control/describe.h"
#include "daemon/model/notice.h"

#define BACKLOG_LIMIT ((size_t)512 << 10)

static LIST_HEAD(, subscription) subscriptions;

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

static cJSON *event_new(const char *event)
{
    json_begin();
    cJSON *params = cJSON_CreateObject();
    cJSON_AddStringToObject(params, "event", event);
    json_put_count(params, "time_ns", (uint64_t)clock_wall());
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
        cJSON *params = event_new("lost");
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
    const struct catalog_header *catalog = notice->space->store.catalog;
    const struct object *object = notice->object;
    struct subscription *subscription;
    struct output line = {0};

    if (LIST_EMPTY(&subscriptions) || !events[notice->what])
        return;
    cJSON *params = event_new(events[notice->what]);
    describe_place(params, "space", catalog->name, catalog->owner, catalog->creator);
    if (notice->member)
        describe_identity(params, "member", notice->member);
    if (object) {
        cJSON_AddStringToObject(params, "object", object->name);
        json_put_count(params, "object_id", object->record->record.serial);
        cJSON_AddStringToObject(params, "kind", kind_name(object->record->kind));
    }
    if (notice->fault)
        describe_fault(cJSON_AddObjectToObject(params, "fault"), notice->fault);
    event_print(params, &line);

    LIST_FOREACH(subscription, &subscriptions, link) {
        if (filter_passes_space(&subscription->filter, catalog->owner, catalog->name) &&
            filter_passes_name(&subscription->filter, object ? object->name : ""))
            subscription_add(subscription, &line);
    }
    output_clear(&line);
}

void events_init(void)
{
    static struct notice_listener listener = {.hear = event_send};
    notice_listen(&listener);
}
