#include "client/cli/report/report.h"

#include "client/cli/base/units.h"
#include "client/cli/report/table.h"

#define INDENT "  "
#define MEMBERS_NAMED 4
#define FAULTS_SHOWN 10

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

const char *kind_phrase(const cJSON *object)
{
    return json_is(object, "kind", "gpu_buffer") ? "GPU buffer" : json_text(object, "kind");
}

static void wait_describe(struct table *table, const cJSON *wait)
{
    bool idle = json_flag(wait, "idle");

    table_row(table, idle ? STYLE_FAINT : STYLE_PLAIN);
    table_cell(table, "%s", json_text(wait, "label"));
    table_cell(table, "%s", json_text(wait, "pid"));
    table_cell(table, "%s", json_text(wait, "object"));
    table_cell(table, "%s", json_text(wait, "for"));
    if (json_number(wait, "target"))
        table_append(table, " %s", json_text(wait, "target"));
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

/* Appends, for example, " by rank0, rank1 and 6 more". */
static void members_append(struct table *table, const char *lead, const cJSON *object,
                           const char *key)
{
    AUTO_LIST struct list members = json_sorted(object, key, member_compare);

    for (size_t i = 0; i < MIN(members.count, MEMBERS_NAMED); i++) {
        const cJSON *member = members.items[i];
        table_append(table, "%s%s", i ? ", " : lead, json_text(member, "label"));
        if (json_number(object, "permits") > 1)
            table_append(table, " (permit %s)", json_text(member, "permit"));
    }
    if (members.count > MEMBERS_NAMED)
        table_append(table, " and %zu more", members.count - MEMBERS_NAMED);
}

static void barrier_append(struct table *table, const cJSON *barrier)
{
    const cJSON *holders = json_item(barrier, "holders");
    uint64_t rounds = json_number(barrier, "rounds");
    size_t arrived = 0;
    const cJSON *holder;

    cJSON_ArrayForEach(holder, holders)
        arrived += json_flag(holder, "arrived");
    table_append(table, "%lu round%s done", rounds, plural(rounds));
    if (!json_has(barrier, "fault"))
        table_append(table, ", %zu of %s arrived", arrived, json_text(barrier, "parties"));
}

static void once_append(struct table *table, const cJSON *once)
{
    table_append(table, "%s", json_text(once, "state"));
    if (json_number(once, "attempt") > 1)
        table_append(table, ", attempt %s", json_text(once, "attempt"));
    if (json_has(once, "owner"))
        table_append(table, ", owned by %s", json_text(json_item(once, "owner"), "label"));
    if (json_number(once, "bytes"))
        table_append(table, ", %s", size_phrase(json_number(once, "bytes")).text);
    if (json_has(once, "device"))
        table_append(table, " on %s", json_text(once, "device"));
    members_append(table, ", mapped by ", once, "mapped_by");
}

static void object_describe(struct table *table, const cJSON *object)
{
    const cJSON *fault = json_item(object, "fault");
    bool closed = json_is(fault, "cause", "closed");
    bool bad = (fault && !closed) || json_is(object, "state", "failed");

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
    if (json_is(object, "kind", "lock")) {
        table_append(table, "%s of %s held", json_text(object, "held"),
                     json_text(object, "permits"));
        members_append(table, " by ", object, "holders");
    } else if (json_is(object, "kind", "barrier")) {
        barrier_append(table, object);
    } else if (json_has(object, "state")) {
        once_append(table, object);
    } else if (json_has(object, "value")) {
        table_append(table, "value %s", json_text(object, "value"));
        members_append(table, ", signalled by ", object, "signalers");
    }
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

static void fault_add_row(struct table *table, const cJSON *fault)
{
    table_row(table, STYLE_PLAIN);
    table_cell(table, "%s ago", age_phrase(json_number(fault, "time_ns")).text);
    table_cell(table, "%s", json_text(fault, "space"));
    table_cell(table, "%s", json_flag(fault, "shared") ? "shared" : json_text(fault, "uid"));
    if (json_is(fault, "what", "space"))
        table_cell(table, "the space ended: ");
    else if (json_is(fault, "what", "object"))
        table_cell(table, "%s broke: ", json_text(fault, "object"));
    else
        table_cell(table, "%s", "");
    table_append(table, "%s", json_text(fault, "message"));
}

static void faults_print(struct page *page, const cJSON *status)
{
    struct table table = {.headings = {"WHEN", "SPACE", "UID", "FAULT"}, .indent = INDENT};
    const cJSON *faults = json_item(status, "faults");
    size_t count = json_length(status, "faults");
    size_t left = count;
    const cJSON *fault;

    if (!count)
        return;
    cJSON_ArrayForEach(fault, faults) {
        if (left-- <= FAULTS_SHOWN)
            fault_add_row(&table, fault);
    }
    page_break(page);
    page_styled(page, STYLE_STRONG, "Recent faults");
    if (count > FAULTS_SHOWN)
        page_print(page, " (the last %d of %zu; --json has all)", FAULTS_SHOWN, count);
    page_break(page);
    page_break(page);
    table_print(&table, page);
}

void report_print(struct page *page, const cJSON *status)
{
    AUTO_LIST struct list spaces = json_sorted(status, "spaces", space_compare);

    if (!spaces.count)
        page_line(page, STYLE_PLAIN, "No spaces.");
    for (size_t i = 0; i < spaces.count; i++) {
        if (i)
            page_break(page);
        space_print(page, spaces.items[i]);
    }
    faults_print(page, status);
}
