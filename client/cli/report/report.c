#include "client/cli/report/report.h"

#include "client/cli/base/units.h"
#include "client/cli/report/kinds.h"

#define INDENT "  "
#define FAULTS_SHOWN 10
#define FAULTS_AT_TOP 3

int space_compare(const void *a, const void *b)
{
    int order = json_compare(a, b, "name");
    if (!order)
        order = COMPARE(json_flag(a, "shared"), json_flag(b, "shared"));
    return order ? order : json_compare(a, b, "uid");
}

int member_compare(const void *a, const void *b)
{
    int order = json_compare(a, b, "label");
    return order ? order : json_compare(a, b, "pid");
}

static int object_compare(const void *a, const void *b)
{
    int order = json_compare(a, b, "name");
    return order ? order : COMPARE(json_flag(a, "unlinked"), json_flag(b, "unlinked"));
}

static int wait_compare(const void *a, const void *b)
{
    int order = COMPARE(json_flag(a, "idle"), json_flag(b, "idle"));
    return order ? order : json_compare(b, a, "waited_ns");
}

/* An event's target is a count that means nothing to its users. */
static void target_append(struct table *table, const cJSON *wait)
{
    uint64_t target = json_number(wait, "target");

    if (!target || json_is(wait, "for", "set"))
        return;
    if (json_is(wait, "for", "room"))
        table_append(table, " for %s", size_phrase(target).text);
    else if (json_is(wait, "for", "reply"))
        table_append(table, " to job %lu", target);
    else if (json_is(wait, "for", "caller"))
        table_append(table, " of job %lu", target);
    else
        table_append(table, " %lu", target);
}

static void wait_describe(struct table *table, const cJSON *wait)
{
    bool idle = json_flag(wait, "idle");

    table_row(table, idle ? STYLE_FAINT : STYLE_PLAIN);
    table_cell(table, "%s", json_text(wait, "label"));
    table_cell(table, "%s", json_text(wait, "pid"));
    table_cell(table, "%s", json_text(wait, "object"));
    table_cell(table, "%s", json_text(wait, "for"));
    target_append(table, wait);
    table_cell(table, "%s%s", duration_phrase(json_number(wait, "waited_ns")).text,
               idle ? ", idle" : "");
}

static void member_describe(struct table *table, const cJSON *member)
{
    bool dying = json_flag(member, "dying");
    uint64_t outer_pid = json_number(member, "host_pid");
    bool elsewhere = outer_pid && outer_pid != json_number(member, "pid");
    const char *role = json_flag(member, "observer") ? "observer" : "";

    table_row(table, dying ? STYLE_BAD : STYLE_PLAIN);
    table_cell(table, "%s", json_text(member, "label"));
    table_cell(table, "%s", json_text(member, "pid"));
    table_cell(table, "%s", elsewhere ? json_text(member, "host_pid") : "");
    table_cell(table, "%s", json_flag(member, "vital") ? "vital" : role);
    table_cell(table, "%s", dying ? "dying" : "");
}

static void object_describe(struct table *table, const cJSON *object)
{
    const cJSON *fault = json_item(object, "fault");
    bool closed = json_is(fault, "cause", "closed");
    bool bad = (fault && !closed) || (kind_is_known(object) && json_is(object, "state", "failed"));

    table_row(table, bad ? STYLE_BAD : STYLE_PLAIN);
    table_cell(table, "%s", json_text(object, "name"));
    table_cell(table, "%s", kind_phrase(object));
    table_cell(table, "%s", json_text(object, "handles"));
    if (json_flag(object, "unlinked"))
        table_cell(table, "unlinked");
    else
        table_cell(table, "%s",
                   json_is(object, "lifetime", "space") ? "" : json_text(object, "lifetime"));

    table_cell(table, "%s", "");
    kind_view(object)->state(table, object);
    if (fault)
        table_append(table, ", %s: %s", closed ? "closed" : "broken", json_text(fault, "message"));
}

void space_print_title(struct page *page, const cJSON *space)
{
    page_styled(page, STYLE_STRONG, "Space %s", json_text(space, "name"));
    if (json_flag(space, "shared"))
        page_print(page, " (shared)");
    else
        page_print(page, " (uid %s)", json_text(space, "uid"));
    if (json_has(space, "fault"))
        page_styled(page, STYLE_BAD, " has ended: %s",
                    json_text(json_item(space, "fault"), "message"));
    page_break(page);
}

/* The waits come first, because `top` has only one screen. */
static void space_print(struct page *page, const cJSON *space)
{
    static const struct section {
        const char *key;
        int (*compare)(const void *a, const void *b);
        void (*describe)(struct table *table, const cJSON *item);
        struct table empty;
    } sections[] = {
        {"waits",
         wait_compare,
         wait_describe,
         {.headings = {"WAITER", "PID", "AT", "FOR", "WAITED"}}},
        {"members",
         member_compare,
         member_describe,
         {.headings = {"MEMBER", "PID", "HOST PID", "ROLE", "STATE"}}},
        {"expected",
         member_compare,
         member_describe,
         {.headings = {"EXPECTED", "PID", "", "", ""}}},
        {"objects",
         object_compare,
         object_describe,
         {.headings = {"OBJECT", "KIND", "HANDLES", "LIFETIME", "STATE"}}},
    };

    space_print_title(page, space);
    for (const struct section *section = sections; section < sections + COUNT_OF(sections);
         section++) {
        AUTO_LIST struct list items = json_sorted(space, section->key, section->compare);
        struct table table = section->empty;
        if (!items.count)
            continue;

        table.indent = INDENT;
        for (size_t i = 0; i < items.count; i++)
            section->describe(&table, items.items[i]);
        page_break(page);
        table_print(&table, page);
    }
}

/* A member's abort breaks an object. Its other faults are dropped jobs, and a queue goes on. */
static void fault_add_row(struct table *table, const cJSON *fault)
{
    bool broke = json_is(fault, "cause", "aborted") && !json_is(fault, "label", "");

    table_row(table, STYLE_PLAIN);
    table_cell(table, "%s ago", age_phrase(json_number(fault, "time_ns")).text);
    table_cell(table, "%s", json_text(fault, "space"));
    table_cell(table, "%s", json_flag(fault, "shared") ? "shared" : json_text(fault, "uid"));
    if (json_is(fault, "what", "space"))
        table_cell(table, "the space ended: ");
    else if (json_is(fault, "what", "object"))
        table_cell(table, "%s%s: ", json_text(fault, "object"), broke ? " broke" : "");
    else
        table_cell(table, "%s", "");
    table_append(table, "%s", json_text(fault, "message"));
}

static void faults_print(struct page *page, const cJSON *status, size_t most)
{
    struct table table = {.headings = {"WHEN", "SPACE", "UID", "FAULT"}, .indent = INDENT};
    const cJSON *faults = json_item(status, "faults");
    size_t count = json_length(status, "faults");
    size_t left = count;
    const cJSON *fault;

    cJSON_ArrayForEach(fault, faults) {
        if (left-- <= most)
            fault_add_row(&table, fault);
    }
    page_styled(page, STYLE_STRONG, "Recent faults");
    if (count > most)
        page_print(page, " (the last %zu of %zu; --json has all)", most, count);
    page_break(page);
    page_break(page);
    table_print(&table, page);
}

static void spaces_print(struct page *page, const cJSON *status,
                         int (*compare)(const void *a, const void *b))
{
    AUTO_LIST struct list spaces = json_sorted(status, "spaces", compare);

    if (!spaces.count)
        page_line(page, STYLE_PLAIN, "No spaces.");
    for (size_t i = 0; i < spaces.count; i++) {
        if (i)
            page_break(page);
        space_print(page, spaces.items[i]);
    }
}

void report_print(struct page *page, const cJSON *status)
{
    spaces_print(page, status, space_compare);
    if (json_length(status, "faults")) {
        page_break(page);
        faults_print(page, status, FAULTS_SHOWN);
    }
}

/* A space that has ended counts as having waited for ever. */
static uint64_t longest_wait(const cJSON *space)
{
    const cJSON *waits = json_item(space, "waits");
    const cJSON *wait;
    uint64_t longest = json_has(space, "fault") ? UINT64_MAX : 0;

    cJSON_ArrayForEach(wait, waits) {
        if (!json_flag(wait, "idle"))
            longest = MAX(longest, json_number(wait, "waited_ns"));
    }
    return longest;
}

static int space_compare_trouble(const void *a, const void *b)
{
    uint64_t first = longest_wait(a);
    uint64_t second = longest_wait(b);
    return COMPARE(second, first) ?: space_compare(a, b);
}

void report_print_trouble_first(struct page *page, const cJSON *status)
{
    if (json_length(status, "faults")) {
        faults_print(page, status, FAULTS_AT_TOP);
        page_break(page);
    }
    spaces_print(page, status, space_compare_trouble);
}
