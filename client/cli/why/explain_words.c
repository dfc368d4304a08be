/* A paragraph for each root, which leads from the farthest wait down to it. */
#include <string.h>

#include "client/cli/base/units.h"
#include "client/cli/report/report.h"
#include "client/cli/why/explain.h"

#define INDENT "  "

/* An empty line comes before the first of a paragraph. */
static void stall_print(struct page *page, const struct stall *stall, bool *opened)
{
    if (!*opened)
        page_break(page);
    *opened = true;
    page_print(page, INDENT);
    stall_describe(page, stall);
    page_break(page);
}

static void rivals_print(struct page *page, const struct root *root, bool doubtful)
{
    AUTO_LIST struct list rivals = {0};

    for (size_t i = 0; i < root->rivals.count; i++) {
        if (((const struct root *)root->rivals.items[i])->doubtful == doubtful)
            list_add(&rivals, root->rivals.items[i]);
    }
    if (!rivals.count)
        return;
    page_print(page, INDENT "%s likely: ", doubtful ? "Less" : "As");
    series_describe(page, &rivals, "and", rival_describe);
    page_line(page, STYLE_PLAIN, ".");
}

/* A root without stalls of its own is printed as another's rival. */
static void root_print(struct page *page, const struct root *root)
{
    bool opened = false;

    for (size_t i = root->stalls.count; i-- > 0;)
        stall_print(page, root->stalls.items[i], &opened);
    if (!opened)
        return;
    page_styled(page, STYLE_WARNING, INDENT "%s: ", root->doubtful ? "Less likely" : "Root");
    root_describe(page, root);
    page_break(page);
    rivals_print(page, root, false);
    rivals_print(page, root, true);
}

/* Of the waits without a root: the idle ones, or else those in a cycle that is no deadlock. */
static void others_print(struct page *page, const struct graph *graph, bool idle)
{
    bool opened = false;

    for (size_t i = 0; i < graph->stalls.count; i++) {
        const struct stall *stall = graph->stalls.items[i];
        if (stall->idle == idle && !stall->vertex.root)
            stall_print(page, stall, &opened);
    }
}

static void expected_describe(struct page *page, const void *child)
{
    page_print(page, "%s (pid %s)", json_text(child, "label"), json_text(child, "pid"));
}

static void death_describe(struct page *page, const void *fault)
{
    page_print(page, "%s (%s ago)", json_text(fault, "message"),
               age_phrase(json_number(fault, "time_ns")).text);
}

static void worker_describe(struct page *page, const void *item)
{
    const struct member *member = item;
    page_print(page, "%s (%s in %s)", json_text(member->entry, "label"),
               duration_phrase(json_number(member->doing, "lasted_ns")).text,
               json_text(member->doing, "what"));
}

static void hint_print(struct page *page, const char *lead, const struct list *items,
                       void (*describe)(struct page *page, const void *item))
{
    if (!items->count)
        return;
    page_break(page);
    page_print(page, INDENT "%s: ", lead);
    series_describe(page, items, "and", describe);
    page_line(page, STYLE_PLAIN, ".");
}

/* No edge leads to a process that has yet to open the object, but it is often one of these. */
static void hints_print(struct page *page, const struct graph *graph)
{
    AUTO_LIST struct list expected = json_sorted(graph->space, "expected", member_compare);
    AUTO_LIST struct list bystanders = {0};
    AUTO_LIST struct list working = {0};

    for (size_t i = 0; i < graph->members.count; i++) {
        const struct member *member = graph->members.items[i];
        if (member_cannot_run(member) && !member_is_involved(member))
            list_add(&bystanders, member);
        else if (member->doing && !member->culprit && graph->roots.count)
            list_add(&working, member);
    }
    hint_print(page, "Died lately", &graph->deaths, death_describe);
    hint_print(page, "Expected, but not attached", &expected, expected_describe);
    hint_print(page, "Also unable to run", &bystanders, member_describe);
    hint_print(page, "Also at work", &working, worker_describe);
    if (json_has(graph->space, "fault"))
        hint_print(page, "Still attached", &graph->members, member_describe);
}

static void stack_print(struct page *page, const struct member *member)
{
    page_break(page);
    page_print(page, INDENT "Stack of ");
    member_describe(page, member);
    page_line(page, STYLE_PLAIN, ":");
    for (const char *line = member->stack; *line;) {
        size_t length = strcspn(line, "\n");
        page_line(page, STYLE_PLAIN, INDENT INDENT "%.*s", (int)length, line);
        line += length + (line[length] != '\0');
    }
}

void explain_in_words(struct page *page, const struct graph *graph)
{
    const cJSON *unheard = json_item(graph->space, "unheard");
    const cJSON *host;

    space_print_title(page, graph->space);
    cJSON_ArrayForEach(host, unheard)
        page_line(page, STYLE_WARNING, INDENT "Missing here: %s.", host->valuestring);
    for (size_t i = 0; i < graph->roots.count; i++)
        root_print(page, graph->roots.items[i]);
    others_print(page, graph, false);
    hints_print(page, graph);
    others_print(page, graph, true);
    for (size_t i = 0; i < graph->members.count; i++) {
        if (((const struct member *)graph->members.items[i])->stack)
            stack_print(page, graph->members.items[i]);
    }
}
