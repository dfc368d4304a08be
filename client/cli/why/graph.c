#include "client/cli/why/graph.h"

#include <string.h>

#include "client/cli/base/index.h"
#include "client/cli/report/report.h"

#define ANCESTORS_MAX 64 /* pids that are reused during the walk could make it a loop */
#define DESCENDANTS_MAX 256

/* A wait, with all that it is grouped by. */
struct entry {
    const cJSON *wait;
    const cJSON *object;
    struct party *party;
    uint64_t object_id;
    enum cause cause;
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
static struct party *party_find(const struct index *parties, const cJSON *mention)
{
    return mention ? index_find(parties, json_number(mention, "member")) : NULL;
}

static void holding_add(const struct index *parties, const cJSON *object, const cJSON *holder)
{
    struct party *party = party_find(parties, holder);
    if (!party)
        return;

    struct holding *holding = memory_allocate(sizeof(*holding));
    *holding = (struct holding){object, holder};
    list_add(&party->holdings, holding);
}

static struct index objects_add(const struct graph *graph, const struct index *parties)
{
    struct index index = index_make(json_length(graph->space, "objects"));
    const cJSON *objects = json_item(graph->space, "objects");
    const cJSON *object;

    cJSON_ArrayForEach(object, objects) {
        const cJSON *holders =
            json_is(object, "kind", "lock") ? json_item(object, "holders") : NULL;
        const cJSON *holder;

        index_add(&index, json_number(object, "id"), object);
        cJSON_ArrayForEach(holder, holders)
            holding_add(parties, object, holder);
        if (!json_is(object, "state", "ready"))
            holding_add(parties, object, json_item(object, "owner"));
    }
    index_sort(&index);
    return index;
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

static enum cause once_cause(const cJSON *wait, const cJSON *once)
{
    bool settled = json_is(once, "state", "ready") || json_is(once, "state", "failed");

    if (json_is(wait, "for", "drop"))
        return settled && json_number(once, "attempt") == json_number(wait, "target")
                   ? CAUSE_OWNER
                   : CAUSE_NOT_WOKEN;
    if (json_is(once, "state", "empty"))
        return json_is(wait, "for", "begin") ? CAUSE_NOT_WOKEN : CAUSE_NO_INITIALISER;
    return settled ? CAUSE_NOT_WOKEN : CAUSE_OWNER;
}

static enum cause cause_of(const cJSON *space, const cJSON *wait, const cJSON *object)
{
    uint64_t target = json_number(wait, "target");

    if (json_has(space, "fault") || json_has(object, "fault"))
        return CAUSE_NOT_WOKEN;
    if (json_is(object, "kind", "lock"))
        return json_number(object, "held") < json_number(object, "permits") ? CAUSE_NOT_WOKEN
                                                                            : CAUSE_HOLDERS;
    if (json_is(object, "kind", "barrier"))
        return json_number(object, "rounds") >= target ? CAUSE_NOT_WOKEN : CAUSE_RANKS;
    if (json_has(object, "state"))
        return once_cause(wait, object);
    if (!json_is(object, "kind", "semaphore"))
        return CAUSE_UNKNOWN;
    if (json_number(object, "value") >= target)
        return CAUSE_NOT_WOKEN;

    const cJSON *signalers = json_item(object, "signalers");
    return signalers && signalers->child ? CAUSE_SIGNALERS : CAUSE_NO_SIGNALER;
}

static void edge_add(struct node *from, struct node *to)
{
    list_add(&from->needs, to);
    list_add(&to->needed_by, from);
}

static struct stall *stall_add(struct graph *graph, enum cause cause, const cJSON *object)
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
        stall->open_to_all = true;
        return;
    }
    const struct list *known = &party->node.needed_by;
    if (!known->count || known->items[known->count - 1] != stall)
        edge_add(&stall->node, &party->node);
}

static void blockers_add(struct stall *stall, const struct index *parties)
{
    const cJSON *object = stall->object;
    const cJSON *blockers =
        json_item(object, stall->cause == CAUSE_SIGNALERS ? "signalers" : "holders");
    const cJSON *blocker;

    if (stall->cause == CAUSE_OWNER) {
        blocker_add(stall, party_find(parties, json_item(object, "owner")));
        stall->open_to_all |= json_is(object, "state", "ready"); /* anyone may reset it */
        return;
    }
    if (stall->cause != CAUSE_HOLDERS && stall->cause != CAUSE_SIGNALERS &&
        stall->cause != CAUSE_RANKS) {
        stall->open_to_all = true;
        return;
    }

    cJSON_ArrayForEach(blocker, blockers) {
        if (!json_flag(blocker, "arrived"))
            blocker_add(stall, party_find(parties, blocker));
    }
    list_sort(&stall->node.needs, node_compare);

    uint64_t wanted = json_number(object, stall->cause == CAUSE_RANKS ? "parties" : "declared");
    uint64_t there = stall->cause == CAUSE_RANKS ? json_length(object, "holders")
                                                 : json_number(object, "opened");
    stall->absent = wanted - MIN(wanted, there);
    if (stall->cause == CAUSE_SIGNALERS)
        stall->open_to_all |= stall->absent || !json_has(object, "declared");
}

size_t barrier_find_opened(const cJSON *barrier, bool opened[SHMSYNC_GROUP_MAX])
{
    const cJSON *holders = json_item(barrier, "holders");
    uint64_t ranks = json_number(barrier, "parties");
    const cJSON *holder;

    memset(opened, false, SHMSYNC_GROUP_MAX);
    cJSON_ArrayForEach(holder, holders)
        opened[json_number(holder, "rank") % SHMSYNC_GROUP_MAX] = true;
    return MIN(ranks, SHMSYNC_GROUP_MAX);
}

static int entry_compare_groups(const struct entry *a, const struct entry *b)
{
    int order = COMPARE(a->idle, b->idle);
    if (!order)
        order = json_compare(a->object, b->object, "name");
    if (!order)
        order = COMPARE(a->object_id, b->object_id);
    return order ? order : COMPARE(a->cause, b->cause);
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

static void stalls_add(struct graph *graph, const struct index *parties,
                       const struct index *objects)
{
    const cJSON *waits = json_item(graph->space, "waits");
    struct list entries = {0};
    const cJSON *wait;

    cJSON_ArrayForEach(wait, waits) {
        struct entry entry = {.wait = wait,
                              .party = party_find(parties, wait),
                              .object_id = json_number(wait, "object_id"),
                              .idle = json_flag(wait, "idle")};
        entry.object = index_find(objects, entry.object_id);
        if (!entry.party || !entry.object)
            continue;
        entry.cause = cause_of(graph->space, wait, entry.object);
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
            blockers_add(stall, parties);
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
            edge_add(&wrapper->node, &stall_add(graph, CAUSE_COMMAND, NULL)->node);
            list_add(&waiters, wrapper);
        }
        struct stall *stall = wrapper->node.needs.items[0];
        if (stall->cause != CAUSE_COMMAND)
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
    if (!json_length(space, "waits"))
        return;

    AUTO_INDEX struct index parties = parties_add(graph, daemon);
    AUTO_INDEX struct index objects = objects_add(graph, &parties);
    stalls_add(graph, &parties, &objects);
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
