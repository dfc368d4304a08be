#include "client/cli/report/report.h"

#include "client/cli/base/units.h"
#include "client/cli/report/kinds.h"

#define INDENT "  "
#define FAULTS_SHOWN 10
#define FAULTS_AT_TOP 3
#define SPANS_SHOWN 3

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

    const cJSON *spans = json_item(member, "doing");
    const cJSON *span;
    size_t count = 0;
    table_cell(table, "%s", "");
    cJSON_ArrayForEach(span, spans) {
        if (count++ < SPANS_SHOWN)
            table_append(table, "%s%s (%s)", count > 1 ? ", " : "", json_text(span, "what"),
                         duration_phrase(json_number(span, "lasted_ns")).text);
    }
    if (count > SPANS_SHOWN)
        table_append(table, " and %zu more", count - SPANS_SHOWN);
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
         {.headings = {"MEMBER", "PID", "HOST PID", "ROLE", "STATE", "DOING"}}},
        {"expected",
         member_compare,
         member_describe,
         {.headings = {"EXPECTED", "PID", "", "", "", ""}}},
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

char *fault_story(const cJSON *fault)
{
    static const char *const parts[][2] = {
        {"doing", "was in"}, {"waited_for", "waited at"}, {"held", "held"}};
    struct page page;

    page_open(&page);
    page_print(&page, "%s", json_text(fault, "message"));
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (json_text(fault, parts[i][0])[0])
            page_print(&page, "; it %s %s", parts[i][1], json_text(fault, parts[i][0]));
    }
    return page_take(&page);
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
    AUTO_FREE char *story = fault_story(fault);
    table_append(table, "%s",
                 json_is(fault, "what", "member") ? story : json_text(fault, "message"));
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

uint64_t space_longest_wait(const cJSON *space)
{
    const cJSON *waits = json_item(space, "waits");
    const cJSON *members = json_item(space, "members");
    const cJSON *each;
    uint64_t longest = 0;

    cJSON_ArrayForEach(each, waits) {
        if (!json_flag(each, "idle"))
            longest = MAX(longest, json_number(each, "waited_ns"));
    }
    cJSON_ArrayForEach(each, members) {
        const cJSON *spans = json_item(each, "doing");
        const cJSON *span;
        cJSON_ArrayForEach(span, spans) {
            if (json_length(span, "waits_for"))
                longest = MAX(longest, json_number(span, "lasted_ns"));
        }
    }
    return longest;
}

static int space_compare_trouble(const void *a, const void *b)
{
    uint64_t first = space_longest_wait(a);
    uint64_t second = space_longest_wait(b);
    return COMPARE(json_has(b, "fault"), json_has(a, "fault")) ?: COMPARE(second, first) ?: space_compare(a, b);
}

void report_print_trouble_first(struct page *page, const cJSON *status)
{
    if (json_length(status, "faults")) {
        faults_print(page, status, FAULTS_AT_TOP);
        page_break(page);
    }
    spaces_print(page, status, space_compare_trouble);
}
