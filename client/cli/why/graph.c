#include "client/cli/why/graph.h"

#include <string.h>

#include "client/cli/report/kinds.h"
#include "client/cli/report/report.h"

#define ANCESTORS_MAX 64 /* pids that are reused during the walk could make it a loop */
#define DESCENDANTS_MAX 256

/* A wait, with all that it is grouped by. */
struct wait {
    const cJSON *entry;
    const cJSON *object;
    struct member *member;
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
        member->vertex.number = i;
        member->entry = entries.items[i];
        member->local_pid = process_of_member(daemon, member->entry);
        process_read(member->local_pid, &member->process);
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
    for (size_t i = 0; i < member->vertex.needs.count; i++) {
        const struct stall *stall = member->vertex.needs.items[i];
        if (stall->idle == idle)
            return stall;
    }
    return NULL;
}

bool member_is_idle(const struct member *member)
{
    return member_stall(member, true) &&
           member->process.threads < LONE_THREADS + member->vertex.needs.count;
}

/* ---- Stalls ---- */

static void edge_add(struct vertex *from, struct vertex *to)
{
    list_add(&from->needs, to);
    list_add(&to->needed_by, from);
}

static struct stall *stall_add(struct graph *graph, const char *cause, const cJSON *object)
{
    struct stall *stall = memory_allocate(sizeof(*stall));

    *stall = (struct stall){.vertex = {.is_stall = true, .number = graph->stalls.count},
                            .cause = cause,
                            .object = object};
    list_add(&graph->stalls, stall);
    return stall;
}

int vertex_compare(const void *a, const void *b)
{
    return COMPARE(((const struct vertex *)a)->number, ((const struct vertex *)b)->number);
}

/* Stalls are linked one at a time, so a member that this one needs already has it last. */
static void blocker_add(struct stall *stall, struct member *member)
{
    if (!member) {
        stall->open = true;
        return;
    }
    const struct list *known = &member->vertex.needed_by;
    if (!known->count || known->items[known->count - 1] != stall)
        edge_add(&stall->vertex, &member->vertex);
}

static void blockers_add(struct stall *stall, const cJSON *stated, const struct index *members)
{
    const cJSON *blockers = json_item(stated, "blockers");
    const cJSON *id;

    stall->stated = stated;
    stall->absent = json_number(stated, "absent");
    stall->all = json_flag(stated, "all");
    stall->open = !stated || json_flag(stated, "open");
    cJSON_ArrayForEach(id, blockers)
        blocker_add(stall, index_find(members, json_as_number(id)));
    list_sort(&stall->vertex.needs, vertex_compare);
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
        order = vertex_compare(a->member, b->member);
    return order ? order : json_compare(b->entry, a->entry, "waited_ns");
}

static void stalls_add(struct graph *graph, const struct index *members)
{
    AUTO_INDEX struct index objects = json_index(graph->space, "objects", "id");
    const cJSON *waits = json_item(graph->space, "waits");
    struct list sorted = {0};
    const cJSON *entry;

    cJSON_ArrayForEach(entry, waits) {
        struct wait wait = {.entry = entry,
                            .member = member_find(members, entry),
                            .object_id = json_number(entry, "object_id"),
                            .idle = json_flag(entry, "idle")};
        wait.object = index_find(&objects, wait.object_id);
        if (!wait.member || !wait.object)
            continue;
        wait.cause = json_text(entry, "cause");
        wait.stated = stated_stall_find(&wait);
        wait.target = json_number(wait.stated, "target");
        list_add(&sorted, memcpy(memory_allocate(sizeof(wait)), &wait, sizeof(wait)));
    }
    list_sort(&sorted, wait_compare);

    struct stall *stall = NULL;
    for (size_t i = 0; i < sorted.count; i++) {
        const struct wait *wait = sorted.items[i];
        const struct wait *previous = sorted.items[i ? i - 1 : 0];

        if (!stall || wait_compare_groups(previous, wait)) {
            stall = stall_add(graph, wait->cause, wait->object);
            stall->idle = wait->idle;
            blockers_add(stall, wait->stated, members);
        } else if (previous->member == wait->member) {
            continue; /* a member's longest wait stands for its others */
        }
        edge_add(&wait->member->vertex, &stall->vertex);
        list_add(&stall->waits, wait->entry);
        stall->waited = MAX(stall->waited, json_number(wait->entry, "waited_ns"));
    }
    list_free_items(&sorted);
}

/* ---- Scripts ---- */

/* The member that runs, through a warden, the program that `member` is part of. */
static struct member *wrapper_find(const struct index *by_pid, const struct member *member)
{
    struct process ancestor = member->process;

    for (int depth = 0; depth < ANCESTORS_MAX && process_read(ancestor.parent, &ancestor);
         depth++) {
        struct member *wrapper = index_find(by_pid, (uint64_t)ancestor.parent);
        if (wrapper && strcmp(ancestor.name, WARDEN_NAME) == 0)
            return wrapper;
    }
    return NULL;
}

/* `shmsync lock a -- shmsync lock b` holds as one member and waits as another. */
static void programs_add(struct graph *graph)
{
    AUTO_INDEX struct index by_pid = index_make(graph->members.count);
    AUTO_LIST struct list waiters = {0};

    for (size_t i = 0; i < graph->members.count; i++) {
        struct member *member = graph->members.items[i];
        if (member->local_pid)
            index_add(&by_pid, (uint64_t)member->local_pid, member);
        if (member_stall(member, false))
            list_add(&waiters, member);
    }
    index_sort(&by_pid);

    for (size_t i = 0; i < waiters.count; i++) {
        struct member *inner = waiters.items[i];
        struct member *wrapper = wrapper_find(&by_pid, inner);
        if (!wrapper)
            continue;
        if (!wrapper->vertex.needs.count) {
            edge_add(&wrapper->vertex, &stall_add(graph, "command", NULL)->vertex);
            list_add(&waiters, wrapper);
        }
        struct stall *stall = wrapper->vertex.needs.items[0];
        if (stall->object)
            continue; /* it was still waiting when the status was read */
        stall->waited = MAX(stall->waited, member_stall(inner, false)->waited);
        edge_add(&stall->vertex, &inner->vertex);
    }
}

/* A wrapper sleeps whatever becomes of its program, so its own state explains nothing. */
static void halted_find(struct member *member)
{
    pid_t pids[DESCENDANTS_MAX];
    size_t children = process_children(member->local_pid, pids, DESCENDANTS_MAX);
    size_t count = 0;
    struct process process;

    for (size_t i = 0; i < children && !count; i++) {
        if (process_read(pids[i], &process) && strcmp(process.name, WARDEN_NAME) == 0)
            pids[count++] = pids[i];
    }
    for (size_t i = 0; i < count; i++) {
        if (process_read(pids[i], &process) && process_cannot_run(&process)) {
            member->halted_pid = pids[i];
            member->halted = process;
            return;
        }
        count += process_children(pids[i], pids + count, DESCENDANTS_MAX - count);
    }
}

void graph_build(struct graph *graph, const cJSON *daemon, const cJSON *space)
{
    *graph = (struct graph){.space = space};

    AUTO_INDEX struct index members = members_add(graph, daemon);
    holdings_add(graph, &members);
    stalls_add(graph, &members);
    programs_add(graph);
    for (size_t i = 0; i < graph->members.count; i++) {
        struct member *member = graph->members.items[i];
        if (member->holdings.count && member->vertex.needed_by.count && !member->vertex.needs.count)
            halted_find(member);
    }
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
        list_free_items(&member->holdings);
        free(member->stack);
    }
    for (size_t i = 0; i < graph->stalls.count; i++) {
        struct stall *stall = graph->stalls.items[i];
        vertex_free(&stall->vertex);
        list_clear(&stall->waits);
    }
    for (size_t i = 0; i < graph->roots.count; i++) {
        struct root *root = graph->roots.items[i];
        list_clear(&root->cycle);
        list_clear(&root->stalls);
        list_clear(&root->rivals);
        list_clear(&root->presumed);
    }
    list_free_items(&graph->members);
    list_free_items(&graph->stalls);
    list_free_items(&graph->roots);
}
