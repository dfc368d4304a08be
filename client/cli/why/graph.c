#include "client/cli/why/graph.h"

#include <string.h>

#include "client/cli/report/kinds.h"
#include "client/cli/report/report.h"

#define ANCESTORS_MAX 64 /* pids that are reused during the walk could make it a loop */
#define DESCENDANTS_MAX 256

/* A wait, with all that it is grouped by. */
struct entry {
    const cJSON *wait;
    const cJSON *object;
    struct party *party;
    uint64_t object_id;
    const char *cause;
    const cJSON *stated; /* the object's stall of that cause, or NULL */
    bool idle;
};

/* ---- Members ---- */

static struct index parties_add(struct graph *graph, const cJSON *daemon)
{
    AUTO_LIST struct list members = json_sorted(graph->space, "members", member_compare);
    struct index parties = index_make(members.count);

    for (size_t i = 0; i < members.count; i++) {
        struct party *party = memory_allocate(sizeof(*party));
        party->node.number = i;
        party->member = members.items[i];
        party->local_pid = process_of_member(daemon, party->member);
        process_read(party->local_pid, &party->process);
        if (json_flag(party->member, "dying"))
            party->process.condition = CONDITION_DYING;
        list_add(&graph->parties, party);
        index_add(&parties, json_number(party->member, "id"), party);
    }
    index_sort(&parties);
    return parties;
}

/* A long status is not read at one instant, so an id in it may lead nowhere. */
static struct party *party_find(const struct index *parties, const cJSON *entry)
{
    return index_find(parties, json_number(entry, "member"));
}

static void holdings_add(const struct graph *graph, const struct index *parties)
{
    const cJSON *objects = json_item(graph->space, "objects");
    const cJSON *object;

    cJSON_ArrayForEach(object, objects) {
        AUTO_LIST struct list holders = object_holders(object);
        for (size_t i = 0; i < holders.count; i++) {
            struct party *party = party_find(parties, holders.items[i]);
            if (!party)
                continue;

            struct holding *holding = memory_allocate(sizeof(*holding));
            *holding = (struct holding){object, holders.items[i]};
            list_add(&party->holdings, holding);
        }
    }
}

const struct stall *party_stall(const struct party *party, bool idle)
{
    for (size_t i = 0; i < party->node.needs.count; i++) {
        const struct stall *stall = party->node.needs.items[i];
        if (stall->idle == idle)
            return stall;
    }
    return NULL;
}

/* ---- Stalls ---- */

static void edge_add(struct node *from, struct node *to)
{
    list_add(&from->needs, to);
    list_add(&to->needed_by, from);
}

static struct stall *stall_add(struct graph *graph, const char *cause, const cJSON *object)
{
    struct stall *stall = memory_allocate(sizeof(*stall));

    *stall = (struct stall){.node = {.is_stall = true, .number = graph->stalls.count},
                            .cause = cause,
                            .object = object};
    list_add(&graph->stalls, stall);
    return stall;
}

int node_compare(const void *a, const void *b)
{
    return COMPARE(((const struct node *)a)->number, ((const struct node *)b)->number);
}

/* Stalls are linked one at a time, so a member that this one needs already has it last. */
static void blocker_add(struct stall *stall, struct party *party)
{
    if (!party) {
        stall->open = true;
        return;
    }
    const struct list *known = &party->node.needed_by;
    if (!known->count || known->items[known->count - 1] != stall)
        edge_add(&stall->node, &party->node);
}

static void blockers_add(struct stall *stall, const cJSON *stated, const struct index *parties)
{
    const cJSON *blockers = json_item(stated, "blockers");
    const cJSON *id;

    stall->absent = json_number(stated, "absent");
    stall->all = json_flag(stated, "all");
    stall->open = !stated || json_flag(stated, "open");
    cJSON_ArrayForEach(id, blockers)
        blocker_add(stall, index_find(parties, json_as_number(id)));
    list_sort(&stall->node.needs, node_compare);
}

static const cJSON *stated_stall_find(const cJSON *object, const char *cause)
{
    const cJSON *stalls = json_item(object, "stalls");
    const cJSON *stall;

    cJSON_ArrayForEach(stall, stalls) {
        if (json_is(stall, "cause", cause))
            return stall;
    }
    return NULL;
}

static int entry_compare_groups(const struct entry *a, const struct entry *b)
{
    int order = COMPARE(a->idle, b->idle);
    if (!order)
        order = json_compare(a->object, b->object, "name");
    if (!order)
        order = COMPARE(a->object_id, b->object_id);
    if (!order)
        order = COMPARE(!a->stated, !b->stated);
    return order ? order : strcmp(a->cause, b->cause);
}

static int entry_compare(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;

    int order = entry_compare_groups(a, b);
    if (!order)
        order = node_compare(a->party, b->party);
    return order ? order : json_compare(b->wait, a->wait, "waited_ns");
}

static void stalls_add(struct graph *graph, const struct index *parties)
{
    AUTO_INDEX struct index objects = json_index(graph->space, "objects", "id");
    const cJSON *waits = json_item(graph->space, "waits");
    struct list entries = {0};
    const cJSON *wait;

    cJSON_ArrayForEach(wait, waits) {
        struct entry entry = {.wait = wait,
                              .party = party_find(parties, wait),
                              .object_id = json_number(wait, "object_id"),
                              .idle = json_flag(wait, "idle")};
        entry.object = index_find(&objects, entry.object_id);
        if (!entry.party || !entry.object)
            continue;
        entry.cause = json_text(wait, "cause");
        entry.stated = stated_stall_find(entry.object, entry.cause);
        list_add(&entries, memcpy(memory_allocate(sizeof(entry)), &entry, sizeof(entry)));
    }
    list_sort(&entries, entry_compare);

    struct stall *stall = NULL;
    for (size_t i = 0; i < entries.count; i++) {
        const struct entry *entry = entries.items[i];
        const struct entry *previous = entries.items[i ? i - 1 : 0];

        if (!stall || entry_compare_groups(previous, entry)) {
            stall = stall_add(graph, entry->cause, entry->object);
            stall->idle = entry->idle;
            blockers_add(stall, entry->stated, parties);
        } else if (previous->party == entry->party) {
            continue; /* a member's longest wait stands for its others */
        }
        edge_add(&entry->party->node, &stall->node);
        list_add(&stall->waits, entry->wait);
        stall->waited = MAX(stall->waited, json_number(entry->wait, "waited_ns"));
    }
    list_free_items(&entries);
}

/* ---- Scripts ---- */

/* The member that runs, through a warden, the command that `party` is part of. */
static struct party *wrapper_find(const struct index *by_pid, const struct party *party)
{
    struct process ancestor = party->process;

    for (int depth = 0; depth < ANCESTORS_MAX && process_read(ancestor.parent, &ancestor);
         depth++) {
        struct party *wrapper = index_find(by_pid, (uint64_t)ancestor.parent);
        if (wrapper && strcmp(ancestor.name, WARDEN_NAME) == 0)
            return wrapper;
    }
    return NULL;
}

/* `shmsync lock a -- shmsync lock b` holds as one member and waits as another. */
static void commands_add(struct graph *graph)
{
    AUTO_INDEX struct index by_pid = index_make(graph->parties.count);
    AUTO_LIST struct list waiters = {0};

    for (size_t i = 0; i < graph->parties.count; i++) {
        struct party *party = graph->parties.items[i];
        if (party->local_pid)
            index_add(&by_pid, (uint64_t)party->local_pid, party);
        if (party_stall(party, false))
            list_add(&waiters, party);
    }
    index_sort(&by_pid);

    for (size_t i = 0; i < waiters.count; i++) {
        struct party *inner = waiters.items[i];
        struct party *wrapper = wrapper_find(&by_pid, inner);
        if (!wrapper)
            continue;
        if (!wrapper->node.needs.count) {
            edge_add(&wrapper->node, &stall_add(graph, "command", NULL)->node);
            list_add(&waiters, wrapper);
        }
        struct stall *stall = wrapper->node.needs.items[0];
        if (stall->object)
            continue; /* it was still waiting when the status was read */
        stall->waited = MAX(stall->waited, party_stall(inner, false)->waited);
        edge_add(&stall->node, &inner->node);
    }
}

/* A wrapper sleeps whatever becomes of its command, so its own state explains nothing. */
static void halted_find(struct party *party)
{
    pid_t pids[DESCENDANTS_MAX];
    size_t children = process_children(party->local_pid, pids, DESCENDANTS_MAX);
    size_t count = 0;
    struct process process;

    for (size_t i = 0; i < children && !count; i++) {
        if (process_read(pids[i], &process) && strcmp(process.name, WARDEN_NAME) == 0)
            pids[count++] = pids[i];
    }
    for (size_t i = 0; i < count; i++) {
        if (process_read(pids[i], &process) && process_cannot_run(&process)) {
            party->halted_pid = pids[i];
            party->halted = process;
            return;
        }
        count += process_children(pids[i], pids + count, DESCENDANTS_MAX - count);
    }
}

void graph_build(struct graph *graph, const cJSON *daemon, const cJSON *space)
{
    *graph = (struct graph){.space = space};

    AUTO_INDEX struct index parties = parties_add(graph, daemon);
    holdings_add(graph, &parties);
    stalls_add(graph, &parties);
    commands_add(graph);
    for (size_t i = 0; i < graph->parties.count; i++) {
        struct party *party = graph->parties.items[i];
        if (party->holdings.count && party->node.needed_by.count && !party->node.needs.count)
            halted_find(party);
    }
}

static void node_free(struct node *node)
{
    list_clear(&node->needs);
    list_clear(&node->needed_by);
}

void graph_free(struct graph *graph)
{
    for (size_t i = 0; i < graph->parties.count; i++) {
        struct party *party = graph->parties.items[i];
        node_free(&party->node);
        list_free_items(&party->holdings);
    }
    for (size_t i = 0; i < graph->stalls.count; i++) {
        struct stall *stall = graph->stalls.items[i];
        node_free(&stall->node);
        list_clear(&stall->waits);
    }
    for (size_t i = 0; i < graph->roots.count; i++) {
        struct root *root = graph->roots.items[i];
        list_clear(&root->knot);
        list_clear(&root->stalls);
    }
    list_free_items(&graph->parties);
    list_free_items(&graph->stalls);
    list_free_items(&graph->roots);
}
