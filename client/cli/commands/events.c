#include <string.h>

#include "client/cli/base/units.h"
#include "client/cli/commands/commands.h"
#include "client/cli/query/query.h"
#include "client/cli/report/kinds.h"
#include "client/cli/report/report.h"

#define RETRY_PAUSE (20 * MILLISECOND)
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
    if (json_has(event, "space") || json_has(event, "count"))
        page_print(page, "%*s  ", (int)(EVENT_WIDTH - MIN(strlen(name), EVENT_WIDTH)), "");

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
