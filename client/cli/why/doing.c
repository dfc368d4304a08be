/* The stalls of `doing` spans that name whom they wait for. Spans of one text make one stall. */
#include <fnmatch.h>
#include <string.h>

#include "client/cli/why/build.h"

struct doing {
    const cJSON *span;
    struct member *member;
};

static int doing_compare(const void *left, const void *right)
{
    const struct doing *a = left;
    const struct doing *b = right;
    return strcmp(json_text(a->span, "what"), json_text(b->span, "what"))
               ?: vertex_compare(a->member, b->member) ?: json_compare(b->span, a->span, "lasted_ns");
}

static int text_compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

static bool has_come(const struct member *member, const char *what)
{
    const cJSON *spans = json_item(member->entry, "doing");
    const cJSON *span;

    cJSON_ArrayForEach(span, spans) {
        if (json_is(span, "what", what) && json_length(span, "waits_for"))
            return true;
    }
    return false;
}

static bool is_named(const char *wanted, const cJSON *entry)
{
    const char *label = json_text(entry, "label");
    return strcmp(wanted, label) == 0 || fnmatch(wanted, label, 0) == 0;
}

/* Whether it has that label, and no member that has come since does. */
static bool is_lost(const struct graph *graph, const char *wanted, const cJSON *death)
{
    bool lost = is_named(wanted, death);

    for (size_t i = 0; i < graph->members.count && lost; i++)
        lost = !json_is(((const struct member *)graph->members.items[i])->entry, "label",
                        json_text(death, "label"));
    return lost;
}

static bool is_sole_waiter(const struct stall *stall, const struct member *member)
{
    return stall->waiters.count == 1 && stall->waiters.items[0] == member;
}

/* One that has come holds up nobody, unless it cannot run or has gone on to wait for something. */
static void peers_add(const struct graph *graph, struct stall *stall, const char *wanted,
                      const bool *waits_inside)
{
    bool found = false;

    for (size_t i = 0; i < graph->members.count; i++) {
        struct member *member = graph->members.items[i];
        if (!is_named(wanted, member->entry))
            continue;
        found = true;
        if (!is_sole_waiter(stall, member) &&
            (member_cannot_run(member) || waits_inside[i] || !has_come(member, stall->doing)))
            blocker_add(stall, member);
    }
    for (size_t i = 0; i < graph->deaths.count; i++) {
        if (is_lost(graph, wanted, graph->deaths.items[i])) {
            list_add(&stall->missing, json_text(graph->deaths.items[i], "label"));
            found = true;
        }
    }
    if (!found)
        list_add(&stall->missing, wanted);
}

/* If nobody is missing, any of those who are in it may be stuck there, on a strand of its own. */
static void stall_finish(const struct graph *graph, struct stall *stall, struct list *labels,
                         const bool *waits_inside)
{
    list_sort_unique(labels, text_compare);
    for (size_t i = 0; i < labels->count; i++)
        peers_add(graph, stall, labels->items[i], waits_inside);
    list_clear(labels);
    list_sort_unique(&stall->missing, text_compare);
    stall->absent = stall->missing.count;
    blockers_finish(stall);

    for (size_t i = 0; i < stall->waiters.count && !stall->blockers.count && !stall->absent; i++) {
        struct strand *inside = strand_add(stall->waiters.items[i]);
        inside->doing = stall->waits.items[i];
        edge_add(&stall->vertex, &inside->vertex);
    }
}

/* A span around one of shmsync's own waits is left to that wait. */
static struct list doings_list(const struct graph *graph, bool *waits_inside)
{
    struct list doings = {0};

    for (size_t i = 0; i < graph->members.count; i++) {
        struct member *member = graph->members.items[i];
        const cJSON *spans = json_item(member->entry, "doing");
        const cJSON *span;

        cJSON_ArrayForEach(span, spans) {
            if (!json_length(span, "waits_for"))
                continue;
            if (strand_of_holder(member, span)->waits) {
                waits_inside[i] = true;
                continue;
            }
            struct doing *doing = memory_allocate(sizeof(*doing));
            *doing = (struct doing){span, member};
            list_add(&doings, doing);
        }
    }
    list_sort(&doings, doing_compare);
    return doings;
}

void doings_add(struct graph *graph)
{
    AUTO_FREE bool *waits_inside = memory_allocate(graph->members.count + 1);
    struct list doings = doings_list(graph, waits_inside);
    struct list labels = {0};
    struct stall *stall = NULL;

    for (size_t i = 0; i < doings.count; i++) {
        const struct doing *doing = doings.items[i];
        const cJSON *peers = json_item(doing->span, "waits_for");
        const cJSON *peer;

        stall = stall ?: stall_add(graph, "doing", NULL);
        stall->doing = json_text(doing->span, "what");
        stall->all = true;
        waiter_add(stall, strand_find(doing->member, doing->span), doing->span,
                   json_number(doing->span, "lasted_ns"));
        cJSON_ArrayForEach(peer, peers)
            list_add(&labels, peer->valuestring ?: "");
        if (i + 1 == doings.count ||
            !json_is(((const struct doing *)doings.items[i + 1])->span, "what", stall->doing)) {
            stall_finish(graph, stall, &labels, waits_inside);
            stall = NULL;
        }
    }
    list_free_items(&doings);
}
