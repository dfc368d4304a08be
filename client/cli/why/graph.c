#include <string.h>

#include "client/cli/report/kinds.h"
#include "client/cli/report/report.h"
#include "client/cli/why/build.h"

#define DEATHS_BEFORE_WAITS (60 * SECOND)

/* A wait, with all that it is grouped by. */
struct wait {
    const cJSON *entry;
    const cJSON *object;
    struct strand *strand;
    uint64_t object_id;
    const char *cause;
    const cJSON *stated; /* the object's stall that it belongs to, or NULL */
    uint64_t target;     /* that stall's, or 0 */
    bool idle;
};

/* ---- Members ---- */

static struct index members_add(struct graph *graph, const cJSON *daemon)
{
    AUTO_LIST struct list entries = json_sorted(graph->space, "members", member_compare);
    struct index members = index_make(entries.count);

    for (size_t i = 0; i < entries.count; i++) {
        struct member *member = memory_allocate(sizeof(*member));
        member->vertex = (struct vertex){.member = member, .number = i};
        member->entry = entries.items[i];
        member->local_pid = process_of_member(daemon, member->entry);
        process_examine(member->local_pid, &member->process);
        if (json_has(member->entry, "state")) /* its own host has looked */
            member->process.condition = condition_named(json_text(member->entry, "state"));
        if (json_flag(member->entry, "dying"))
            member->process.condition = CONDITION_DYING;
        list_add(&graph->members, member);
        index_add(&members, json_number(member->entry, "id"), member);
    }
    index_sort(&members);
    return members;
}

/* A long status is not read at one instant, so an id in it may lead nowhere. */
static struct member *member_find(const struct index *members, const cJSON *entry)
{
    return index_find(members, json_number(entry, "member"));
}

static void holdings_add(const struct graph *graph, const struct index *members)
{
    const cJSON *objects = json_item(graph->space, "objects");
    const cJSON *object;

    cJSON_ArrayForEach(object, objects) {
        AUTO_LIST struct list holders = object_holders(object);
        for (size_t i = 0; i < holders.count; i++) {
            struct member *member = member_find(members, holders.items[i]);
            if (!member)
                continue;

            struct holding *holding = memory_allocate(sizeof(*holding));
            *holding = (struct holding){object, holders.items[i]};
            list_add(&member->holdings, holding);
        }
    }
}

const struct stall *member_stall(const struct member *member, bool idle)
{
    for (size_t i = 0; i < member->stalls.count; i++) {
        const struct stall *stall = member->stalls.items[i];
        if (stall->idle == idle)
            return stall;
    }
    return NULL;
}

/* ---- Stalls ---- */

void edge_add(struct vertex *from, struct vertex *to)
{
    list_add(&from->needs, to);
    list_add(&to->needed_by, from);
}

struct stall *stall_add(struct graph *graph, const char *cause, const cJSON *object)
{
    struct stall *stall = memory_allocate(sizeof(*stall));

    *stall = (struct stall){.vertex.number = graph->stalls.count, .cause = cause, .object = object};
    list_add(&graph->stalls, stall);
    return stall;
}

int vertex_compare(const void *a, const void *b)
{
    return COMPARE(((const struct vertex *)a)->number, ((const struct vertex *)b)->number);
}

void waiter_add(struct stall *stall, struct strand *strand, const cJSON *wait, uint64_t waited)
{
    struct member *member = strand->vertex.member;

    edge_add(&strand->vertex, &stall->vertex);
    strand->vertex.dormant = stall->idle && (!strand->waits || strand->vertex.dormant);
    strand->waited = strand->waits ? MIN(strand->waited, waited) : waited;
    strand->waits = true;
    stall->waited = MAX(stall->waited, waited);
    if (stall->waiters.count && stall->waiters.items[stall->waiters.count - 1] == member)
        return;
    list_add(&stall->waiters, member);
    list_add(&member->stalls, stall);
    if (wait)
        list_add(&stall->waits, wait);
}

void blockers_finish(struct stall *stall)
{
    bool has_edges = stall->vertex.needs.count;

    list_sort_unique(&stall->blockers, vertex_compare);
    for (size_t i = 0; i < stall->blockers.count; i++) {
        struct member *member = stall->blockers.items[i];
        member->blocks++;
        if (!has_edges)
            edge_add(&stall->vertex, &member->vertex);
    }
}

/* If the status says which strands hold the object, it is those that the stall needs. */
static void takers_link(struct stall *stall, const struct index *members)
{
    AUTO_LIST struct list holders = object_holders(stall->object);
    bool any = false;

    for (size_t i = 0; i < holders.count; i++)
        any |= json_has(holders.items[i], "thread");
    for (size_t i = 0; i < holders.count && any; i++) {
        const cJSON *holder = holders.items[i];
        struct member *member = member_find(members, holder);
        if (member)
            edge_add(&stall->vertex, json_has(holder, "thread")
                                         ? &strand_of_holder(member, holder)->vertex
                                         : &member->vertex);
    }
}

static void blockers_add(struct stall *stall, const struct index *members)
{
    const cJSON *blockers = json_item(stall->stated, "blockers");
    const cJSON *id;

    stall->absent = json_number(stall->stated, "absent");
    stall->all = json_flag(stall->stated, "all");
    stall->open = !stall->stated || json_flag(stall->stated, "open");
    cJSON_ArrayForEach(id, blockers) {
        struct member *member = index_find(members, json_as_number(id));
        stall->open |= !member;
        if (member)
            blocker_add(stall, member);
    }
    if (stall->blockers.count && !json_has(stall->stated, "target"))
        takers_link(stall, members);
    blockers_finish(stall);
}

static const cJSON *stated_stall_find(const struct wait *wait)
{
    const cJSON *stalls = json_item(wait->object, "stalls");
    const char *target = json_text(wait->entry, "target");
    const cJSON *stall;

    cJSON_ArrayForEach(stall, stalls) {
        if (json_is(stall, "cause", wait->cause) &&
            (!json_has(stall, "target") || json_is(stall, "target", target)))
            return stall;
    }
    return NULL;
}

static int wait_compare_groups(const struct wait *a, const struct wait *b)
{
    int order = COMPARE(a->idle, b->idle);
    if (!order)
        order = json_compare(a->object, b->object, "name");
    if (!order)
        order = COMPARE(a->object_id, b->object_id);
    if (!order)
        order = COMPARE(!a->stated, !b->stated);
    if (!order)
        order = strcmp(a->cause, b->cause);
    return order ? order : COMPARE(a->target, b->target);
}

static int wait_compare(const void *left, const void *right)
{
    const struct wait *a = left;
    const struct wait *b = right;

    int order = wait_compare_groups(a, b);
    if (!order)
        order = vertex_compare(a->strand->vertex.member, b->strand->vertex.member);
    return order ? order : json_compare(b->entry, a->entry, "waited_ns");
}

static void wait_add(struct list *waits, const cJSON *entry, const cJSON *object,
                     struct strand *strand)
{
    struct wait *wait = memory_allocate(sizeof(*wait));

    *wait = (struct wait){entry,
                          object,
                          strand,
                          json_number(object, "id"),
                          json_text(entry, "cause"),
                          .idle = json_flag(entry, "idle")};
    wait->stated = stated_stall_find(wait);
    wait->target = json_number(wait->stated, "target");
    list_add(waits, wait);
}

static struct list waits_list(const struct graph *graph, const struct index *members)
{
    AUTO_INDEX struct index objects = json_index(graph->space, "objects", "id");
    const cJSON *entries = json_item(graph->space, "waits");
    struct list waits = {0};
    const cJSON *entry;

    cJSON_ArrayForEach(entry, entries) {
        const cJSON *object = index_find(&objects, json_number(entry, "object_id"));
        const cJSON *strands = json_item(entry, "strands");
        struct member *member = member_find(members, entry);
        const cJSON *each;
        if (!member || !object)
            continue;

        cJSON_ArrayForEach(each, strands)
            wait_add(&waits, each, object, strand_find(member, each));
        if (!strands || json_number(entry, "unlisted"))
            wait_add(&waits, entry, object, strand_add(member));
    }
    list_sort(&waits, wait_compare);
    return waits;
}

static void stalls_add(struct graph *graph, const struct index *members)
{
    struct list waits = waits_list(graph, members);
    struct stall *stall = NULL;

    for (size_t i = 0; i < waits.count; i++) {
        const struct wait *wait = waits.items[i];
        if (!stall || wait_compare_groups(waits.items[i - 1], wait)) {
            stall = stall_add(graph, wait->cause, wait->object);
            stall->vertex.dormant = stall->idle = wait->idle;
            stall->stated = wait->stated;
        }
        waiter_add(stall, wait->strand, wait->entry, json_number(wait->entry, "waited_ns"));
    }
    list_free_items(&waits);
}

/* An earlier one is likely to be of another run, or to have been dealt with. */
static void deaths_add(struct graph *graph, const cJSON *status)
{
    const cJSON *faults = json_item(status, "faults");
    uint64_t reach = space_longest_wait(graph->space) + DEATHS_BEFORE_WAITS;
    const cJSON *fault;

    cJSON_ArrayForEach(fault, faults) {
        if (json_is(fault, "what", "member") &&
            json_is(fault, "space", json_text(graph->space, "name")) &&
            json_flag(fault, "shared") == json_flag(graph->space, "shared") &&
            !json_compare(fault, graph->space, "uid") &&
            json_number(fault, "time_ns") + reach >= (uint64_t)clock_wall())
            list_add(&graph->deaths, fault);
    }
}

void graph_build(struct graph *graph, const cJSON *status, const cJSON *space)
{
    *graph = (struct graph){.space = space};

    AUTO_INDEX struct index members = members_add(graph, json_item(status, "daemon"));
    deaths_add(graph, status);
    holdings_add(graph, &members);
    stalls_add(graph, &members);
    size_t of_objects = graph->stalls.count;
    doings_add(graph);
    for (size_t i = 0; i < of_objects; i++)
        blockers_add(graph->stalls.items[i], &members);
    programs_add(graph);
    for (size_t i = 0; i < graph->members.count; i++)
        strands_link(graph->members.items[i]);
}

static void vertex_free(struct vertex *vertex)
{
    list_clear(&vertex->needs);
    list_clear(&vertex->needed_by);
}

void graph_free(struct graph *graph)
{
    for (size_t i = 0; i < graph->members.count; i++) {
        struct member *member = graph->members.items[i];
        vertex_free(&member->vertex);
        for (size_t j = 0; j < member->strands.count; j++)
            vertex_free(member->strands.items[j]);
        list_free_items(&member->strands);
        list_free_items(&member->holdings);
        list_clear(&member->stalls);
        free(member->stack);
    }
    for (size_t i = 0; i < graph->stalls.count; i++) {
        struct stall *stall = graph->stalls.items[i];
        vertex_free(&stall->vertex);
        list_clear(&stall->waiters);
        list_clear(&stall->waits);
        list_clear(&stall->blockers);
        list_clear(&stall->missing);
    }
    for (size_t i = 0; i < graph->roots.count; i++) {
        struct root *root = graph->roots.items[i];
        list_clear(&root->cycle);
        list_clear(&root->stalls);
        list_clear(&root->rivals);
        list_clear(&root->presumed);
    }
    list_clear(&graph->deaths);
    list_free_items(&graph->members);
    list_free_items(&graph->stalls);
    list_free_items(&graph->roots);
}
