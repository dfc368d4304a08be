#include <string.h>

#include "client/cli/base/units.h"
#include "client/cli/commands/commands.h"
#include "client/cli/query/hosts.h"
#include "client/cli/report/kinds.h"
#include "client/cli/report/report.h"
#include "client/internal.h"

#define RETRY_PAUSE (20 * MILLISECOND)
#define HOSTS_PERIOD SECOND
#define EVENT_WIDTH 15

static enum style event_style(const cJSON *event)
{
    const cJSON *fault = json_item(event, "fault");

    if (fault && !json_is(fault, "cause", "closed"))
        return STYLE_BAD;
    if (json_is(event, "event", "lost") || json_is(event, "event", "disconnected"))
        return STYLE_WARNING;
    return STYLE_PLAIN;
}

/* It goes by the fields and not by the event, so that a later daemon's events read well too. */
static void event_describe(struct page *page, const cJSON *event)
{
    const cJSON *fault = json_item(event, "fault");
    const char *name = json_text(event, "event");

    page_styled(page, STYLE_FAINT, "%s  ", date_phrase(json_number(event, "time_ns")).text);
    page_styled(page, event_style(event), "%s", name);
    if (json_has(event, "space") || json_has(event, "count") || json_has(event, "host"))
        page_print(page, "%*s  ", (int)(EVENT_WIDTH - MIN(strlen(name), EVENT_WIDTH)), "");

    if (json_has(event, "host"))
        page_print(page, "%s%s", json_text(event, "host"), json_has(event, "space") ? ": " : "");
    if (json_has(event, "count"))
        page_print(page, "%s events, because this reader was too slow", json_text(event, "count"));
    else if (json_flag(event, "shared"))
        page_print(page, "%s (shared)", json_text(event, "space"));
    else if (json_has(event, "space"))
        page_print(page, "%s (uid %s)", json_text(event, "space"), json_text(event, "uid"));

    if (json_has(event, "object"))
        page_print(page, ": %s %s", kind_phrase(event), json_text(event, "object"));
    AUTO_FREE char *story = fault_story(fault);
    if (fault)
        page_print(page, ": %s", json_has(event, "label") ? story : json_text(fault, "message"));
    else if (json_is(event, "event", "forgotten"))
        page_print(page, ": nothing is kept from before this time");
    else if (json_has(event, "label"))
        page_print(page, ": %s (pid %s)", json_text(event, "label"), json_text(event, "pid"));
    page_break(page);
}

/* Returns whether it could be written. */
static bool event_print(const struct arguments *arguments, const cJSON *event)
{
    static pthread_mutex_t printing = PTHREAD_MUTEX_INITIALIZER;

    LOCKED(&printing);
    if (option_given(arguments, OPTION_JSON))
        json_print(event);
    else
        event_describe(page_standard(), event);
    return fflush(stdout) == 0;
}

/* These show where the stream is complete, and where it has a gap. */
static bool own_event_print(const struct arguments *arguments, const char *name)
{
    AUTO_JSON cJSON *event = cJSON_CreateObject();

    json_add_text(event, "event", name);
    json_add_number(event, "time_ns", (uint64_t)clock_wall());
    return event_print(arguments, event);
}

/* ---- Other hosts, which are asked for what is new ---- */

struct asking {
    const struct arguments *arguments;
    int64_t from;  /* on the monotonic clock: no other is shared with those hosts */
    cJSON *spaces; /* for each, the `since` and the `state` of each host */
};

static cJSON *part_ensure(cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key) ?: cJSON_AddObjectToObject(object, key);
}

static void host_follow(const struct asking *asking, cJSON *known, const cJSON *host)
{
    const char *name = json_text(host, "host");
    const char *state = json_has(host, "error") ? "silent" : json_text(host, "state");
    const cJSON *events = json_item(host, "events");
    cJSON *since = part_ensure(known, "since");
    cJSON *states = part_ensure(known, "state");
    uint64_t next = json_number(host, "now_ns");
    cJSON *event;

    if (!json_is(states, name, state) && (json_has(states, name) || strcmp(state, "in") != 0)) {
        AUTO_JSON cJSON *change = cJSON_CreateObject();
        char what[NAME_SIZE] = "";
        text_append(what, sizeof(what), "host_%s", state);
        json_add_text(change, "event", what);
        json_add_number(change, "time_ns", (uint64_t)clock_wall());
        json_add_text(change, "host", name);
        event_print(asking->arguments, change);
    }
    json_set(states, name, cJSON_CreateString(state));

    cJSON_ArrayForEach(event, events) {
        next = MAX(next, json_number(event, "time_ns") + 1);
        json_add_text(event, "host", name);
        event_print(asking->arguments, event);
    }
    if (events)
        json_set(since, name, json_create_number(next));
}

static void hosts_follow(const struct asking *asking, bool loudly)
{
    AUTO_QUERY struct query query = query_make(asking->arguments);
    AUTO_JSON cJSON *filters = query_filters(asking->arguments);
    AUTO_JSON cJSON *status = NULL;
    const cJSON *space;
    const cJSON *host;

    cJSON_DeleteItemFromObjectCaseSensitive(filters, "since_ns");
    if (!option_given(asking->arguments, OPTION_NAME))
        json_add_text(filters, "name", BRIDGE_LABEL); /* no other object is of interest */
    query_call(&query, "status", filters, &status);

    const cJSON *spaces = json_item(status, "spaces");
    cJSON_ArrayForEach(space, spaces) {
        if (!json_flag(space, "bridged"))
            continue;
        cJSON *known = part_ensure(asking->spaces, json_text(space, "name"));
        AUTO_JSON cJSON *question = cJSON_CreateObject();
        cJSON_AddItemReferenceToObject(question, "since", part_ensure(known, "since"));
        json_add_number(question, "ago_ns", (uint64_t)clock_now() - (uint64_t)asking->from);

        AUTO_JSON cJSON *hosts =
            hosts_ask(asking->arguments, json_text(space, "name"), question, &query.failure);
        if (!hosts && loudly)
            complain("space '%s': %s", json_text(space, "name"), query.failure.message);
        cJSON_ArrayForEach(host, hosts)
            host_follow(asking, known, host);
    }
}

static void *hosts_keep_following(void *asking)
{
    for (struct timespec pause = timespec_of(HOSTS_PERIOD); nanosleep(&pause, NULL) == 0;)
        hosts_follow(asking, false);
    return NULL;
}

static void hosts_start(const struct arguments *arguments)
{
    static struct arguments kept;
    static struct asking asking = {.arguments = &kept};
    bool follows = !option_given(arguments, OPTION_NO_FOLLOW);

    kept = *arguments;
    asking.from = clock_now() - option_duration(arguments, OPTION_SINCE, follows ? 0 : NEVER / 2);
    asking.spaces = cJSON_CreateObject();
    hosts_follow(&asking, true);
    if (follows)
        thread_run(hosts_keep_following, &asking);
}

/* ---- This host ---- */

/* Returns once the daemon has gone, or false once the output has. */
static bool events_follow(const struct arguments *arguments, struct query *query)
{
    for (bool written = own_event_print(arguments, "subscribed"); written;) {
        AUTO_JSON cJSON *event = NULL;
        if (query_next_event(query, &event) < 0)
            return own_event_print(arguments, "disconnected");
        written = event_print(arguments, event);
    }
    return false;
}

/* A private daemon takes its directory with it, and then no other will come. */
static int resubscribe(struct query *query, const cJSON *filters)
{
    struct timespec pause = timespec_of(RETRY_PAUSE);
    int result;

    do {
        query_close(query);
        nanosleep(&pause, NULL);
        if (access(query->dir, F_OK) < 0)
            return failure_set(&query->failure, SHMSYNC_ENODAEMON,
                               "the daemon has ended, and %s is gone", query->dir);
        result = query_call(query, "subscribe", filters, NULL);
    } while (result == SHMSYNC_ENODAEMON);
    return result;
}

int command_events(const struct arguments *arguments)
{
    AUTO_QUERY struct query query = query_make(arguments);
    AUTO_JSON cJSON *filters = query_filters(arguments);
    AUTO_JSON cJSON *past = NULL;
    const cJSON *event;
    char dir[DIR_SIZE];

    if (option_given(arguments, OPTION_NO_FOLLOW) && !option_given(arguments, OPTION_SINCE))
        json_add_number(filters, "since_ns", 0);
    int result = query_call(&query, "subscribe", filters, &past);
    cJSON_ArrayForEach(event, past)
        event_print(arguments, event);
    if (result == 0 && option_given(arguments, OPTION_ALL_HOSTS))
        hosts_start(arguments);
    if (result == 0 && option_given(arguments, OPTION_NO_FOLLOW))
        return EXIT_SUCCESS;
    cJSON_DeleteItemFromObjectCaseSensitive(filters, "since_ns");

    /* Like a member, it never moves on to another default directory. */
    if (result == 0)
        result = paths_choose_dir(query.dir, DIR_TO_FIND, dir, &query.failure);
    query.dir = dir;
    query.connect_timeout = 0;

    while (result == 0 && events_follow(arguments, &query))
        result = resubscribe(&query, filters);
    return result < 0 ? exit_for(result, query.failure.message) : EXIT_FAILURE;
}
