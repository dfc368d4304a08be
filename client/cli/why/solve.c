/*
 * Finding deadlocks and roots in the graph of waits.
 *
 * A cycle is not yet a deadlock: a lock's other holder, or another signaler, may be free to end it.
 * So progress is played forward first. A member that does not wait can go on; so can a stall once
 * any member that it needs can (or all, as at a barrier); and so can a member once any of its
 * stalls can, since it may wait for whichever comes first. That is never so with a lock, so a
 * member that waits for one is not freed by its other waits. What progress never reaches is stuck,
 * and the cycles among the stuck are the deadlocks.
 */
#include <string.h>

#include "client/cli/why/graph.h"
#include "client/cli/why/wording.h"

/* The order in which roots take the stalls that lead to several. */
enum suspicion {
    SUSPECT_DYING,
    SUSPECT_CANNOT_RUN,
    SUSPECT_DEADLOCK,
    SUSPECT_NOBODY_THERE,
    SUSPECT_BUSY,
    SUSPECT_IDLE,
    SUSPECT_NONE,
};

/* ---- Progress ---- */

/*
 * The daemon reads the waits one by one while the members run, so a busy exchange can look like a
 * cycle. But waits that all began before the reading did were all in force at once.
 */
static void recent_waiters_release(const struct stall *stall, uint64_t blur)
{
    for (size_t i = 0; i < stall->waits.count && !stall->idle; i++) {
        struct vertex *waiter = stall->vertex.needed_by.items[i];
        if (json_number(stall->waits.items[i], "waited_ns") <= blur)
            waiter->pending = 0;
    }
}

static bool is_at_lock(const struct stall *stall)
{
    return !stall->idle && strcmp(stall->cause, "holders") == 0;
}

/* `pending` is how many of its needs must go on before a vertex does. */
static void pending_set(const struct graph *graph, uint64_t blur)
{
    for (size_t i = 0; i < graph->members.count; i++) {
        struct member *member = graph->members.items[i];
        member->vertex.pending =
            member_stall(member, false) && member->process.condition != CONDITION_DYING;
    }
    for (size_t i = 0; i < graph->stalls.count; i++) {
        struct stall *stall = graph->stalls.items[i];
        size_t needs = stall->open ? 0 : stall->vertex.needs.count;
        stall->vertex.pending = stall->all ? needs : MIN(needs, 1);
        recent_waiters_release(stall, blur);
        for (size_t j = 0; j < stall->vertex.needed_by.count; j++)
            ((struct member *)stall->vertex.needed_by.items[j])->at_lock |= is_at_lock(stall);
    }
}

/* Whether a waiter goes on when `vertex` does. */
static bool frees(const struct vertex *vertex, const struct vertex *waiter)
{
    return !vertex->is_stall || is_at_lock((const struct stall *)vertex) ||
           !((const struct member *)waiter)->at_lock;
}

static void stuck_find(const struct list *vertices)
{
    AUTO_LIST struct list moving = {0};

    for (size_t i = 0; i < vertices->count; i++) {
        struct vertex *vertex = vertices->items[i];
        vertex->stuck = vertex->pending;
        if (!vertex->stuck)
            list_add(&moving, vertex);
    }
    for (size_t i = 0; i < moving.count; i++) {
        const struct vertex *vertex = moving.items[i];
        for (size_t j = 0; j < vertex->needed_by.count && !vertex_is_idle(vertex); j++) {
            struct vertex *waiter = vertex->needed_by.items[j];
            if (waiter->stuck && frees(vertex, waiter) && --waiter->pending == 0) {
                waiter->stuck = false;
                list_add(&moving, waiter);
            }
        }
    }
}

/* ---- Deadlocks: the strongly connected components of what is stuck, by Kosaraju's method ---- */

static bool may_be_in_cycle(const struct vertex *vertex)
{
    return vertex->stuck && !vertex_is_idle(vertex);
}

/* Depth first, with its own stack because a chain can be as long as the space is large. */
static void finish_order_extend(struct list *finished, struct vertex *start)
{
    AUTO_LIST struct list path = {0};

    for (list_add(&path, start); path.count;) {
        struct vertex *vertex = path.items[path.count - 1];
        if (!vertex->seen) {
            vertex->seen = true;
            vertex->pending = vertex->needs.count;
        }
        if (!vertex->pending) {
            list_add(finished, vertex);
            path.count--;
            continue;
        }
        struct vertex *next = vertex->needs.items[--vertex->pending];
        if (may_be_in_cycle(next) && !next->seen)
            list_add(&path, next);
    }
}

/* Takes, by clearing `seen`, all that leads to `start` and has not been taken. */
static struct list component_take(struct vertex *start)
{
    struct list component = {0};

    start->seen = false;
    list_add(&component, start);
    for (size_t i = 0; i < component.count; i++) {
        const struct vertex *vertex = component.items[i];
        for (size_t j = 0; j < vertex->needed_by.count; j++) {
            struct vertex *waiter = vertex->needed_by.items[j];
            if (waiter->seen)
                list_add(&component, waiter);
            waiter->seen = false;
        }
    }
    return component;
}

static struct root *root_add(struct graph *graph, enum suspicion suspicion)
{
    struct root *root = memory_allocate(sizeof(*root));
    root->number = graph->roots.count;
    root->suspicion = (int)suspicion;
    list_add(&graph->roots, root);
    return root;
}

/* Gives the root the vertices in `reached`, and all that waits for them and has no root yet. */
static void root_spread(struct root *root, struct list *reached)
{
    for (size_t i = 0; i < reached->count; i++) {
        struct vertex *vertex = reached->items[i];
        if (vertex->is_stall)
            list_add(&root->stalls, vertex);
        for (size_t j = 0; j < vertex->needed_by.count && !vertex_is_idle(vertex); j++) {
            struct vertex *waiter = vertex->needed_by.items[j];
            if (!waiter->root) {
                waiter->root = root;
                list_add(reached, waiter);
            }
        }
    }
}

/* Whether nothing but the waits that are known can be going on here. */
static bool is_fully_known(const struct vertex *vertex)
{
    if (vertex->is_stall) {
        const struct stall *stall = (const struct stall *)vertex;
        return stall->object && !wording_of(stall).newcomer_would_do;
    }
    return ((const struct member *)vertex)->process.threads == LONE_THREADS;
}

static void deadlock_add(struct graph *graph, struct list cycle)
{
    struct root *root = root_add(graph, SUSPECT_DEADLOCK);

    root->cycle = cycle;
    root->certain = true;
    for (size_t i = 0; i < cycle.count; i++) {
        struct vertex *vertex = cycle.items[i];
        vertex->deadlock = vertex->root = root;
        root->certain &= is_fully_known(vertex);
    }
}

static void deadlocks_find(struct graph *graph, const struct list *vertices)
{
    AUTO_LIST struct list finished = {0};

    for (size_t i = 0; i < vertices->count; i++) {
        struct vertex *vertex = vertices->items[i];
        if (may_be_in_cycle(vertex) && !vertex->seen)
            finish_order_extend(&finished, vertex);
    }
    while (finished.count) {
        struct vertex *vertex = finished.items[--finished.count];
        struct list component = vertex->seen ? component_take(vertex) : (struct list){0};
        if (component.count > 1)
            deadlock_add(graph, component);
        else
            list_clear(&component);
    }
}

static void deadlocks_spread(const struct graph *graph)
{
    for (size_t i = 0; i < graph->roots.count; i++) {
        struct root *root = graph->roots.items[i];
        AUTO_LIST struct list reached = {0};
        for (size_t j = 0; j < root->cycle.count; j++)
            list_add(&reached, root->cycle.items[j]);
        root_spread(root, &reached);
    }
}

struct list deadlock_members(const struct root *root)
{
    struct list members = {0};

    for (size_t i = 0; i < root->cycle.count; i++) {
        const struct vertex *vertex = root->cycle.items[i];
        if (!vertex->is_stall)
            list_add(&members, vertex);
    }
    list_sort(&members, vertex_compare);
    return members;
}

/* ---- Other roots ---- */

static enum suspicion suspicion_of(const struct vertex *vertex)
{
    if (vertex->is_stall) {
        const struct stall *stall = (const struct stall *)vertex;
        return !vertex->needs.count || stall->absent ? SUSPECT_NOBODY_THERE : SUSPECT_NONE;
    }

    const struct member *member = (const struct member *)vertex;
    if (member->process.condition == CONDITION_DYING)
        return SUSPECT_DYING;
    if (member_cannot_run(member) || member->halted_pid)
        return SUSPECT_CANNOT_RUN;
    if (member_stall(member, false))
        return SUSPECT_NONE;
    return member_is_idle(member) ? SUSPECT_IDLE : SUSPECT_BUSY;
}

/* A member is a root only if it explains a stall that nothing likelier has. */
static const struct vertex *explained_stall(const struct vertex *vertex, enum suspicion suspicion)
{
    const struct vertex *shared = NULL;

    for (size_t i = 0; i < vertex->needed_by.count; i++) {
        const struct vertex *stall = vertex->needed_by.items[i];
        if (!stall->root)
            return stall;
        if (stall->root->suspicion >= (int)suspicion && !vertex_is_idle(stall))
            shared = stall;
    }
    return shared;
}

static void root_take(struct root *root, struct vertex *vertex)
{
    AUTO_LIST struct list reached = {0};

    vertex->root = root;
    list_add(&reached, vertex);
    root_spread(root, &reached);
}

/* A sleep that cannot be interrupted is usually a short one, and no ground for a guess. */
static struct vertex *halted_vital_find(const struct graph *graph)
{
    for (size_t i = 0; i < graph->members.count; i++) {
        struct member *member = graph->members.items[i];
        if (json_flag(member->entry, "vital") && member->process.condition >= CONDITION_STOPPED &&
            !member->vertex.deadlock)
            return &member->vertex;
    }
    return NULL;
}

/* One that is merely busy may be in a collective with a vital member that cannot run. */
static void roots_find(struct graph *graph, const struct list *vertices, enum suspicion suspicion)
{
    struct vertex *vital = suspicion == SUSPECT_BUSY ? halted_vital_find(graph) : NULL;

    for (size_t i = 0; i < vertices->count; i++) {
        struct vertex *vertex = vertices->items[i];
        if (vertex->root || suspicion_of(vertex) != suspicion)
            continue;
        const struct vertex *stall = vertex->is_stall ? vertex : explained_stall(vertex, suspicion);
        if (!stall)
            continue;

        if (vital && !vertex_is_idle(stall)) {
            if (!vital->root || vital->root->vertex != vital) {
                vital->root = root_add(graph, suspicion_of(vital));
                vital->root->vertex = vital;
            }
            list_add(&vital->root->presumed, vertex);
            root_take(vital->root, vertex);
            continue;
        }
        if (stall->root && stall->root->vertex)
            list_add(&stall->root->rivals, vertex);
        root_take(root_add(graph, suspicion), vertex);
        vertex->root->vertex = vertex;
    }
}

static int root_compare(const void *left, const void *right)
{
    const struct root *a = left;
    const struct root *b = right;
    return COMPARE(a->suspicion, b->suspicion) ?: COMPARE(a->number, b->number);
}

void graph_solve(struct graph *graph, uint64_t blur)
{
    AUTO_LIST struct list vertices = {0};

    for (size_t i = 0; i < graph->members.count; i++)
        list_add(&vertices, graph->members.items[i]);
    for (size_t i = 0; i < graph->stalls.count; i++)
        list_add(&vertices, graph->stalls.items[i]);

    pending_set(graph, blur);
    stuck_find(&vertices);
    deadlocks_find(graph, &vertices);
    for (enum suspicion suspicion = 0; suspicion < SUSPECT_NONE; suspicion++) {
        if (suspicion == SUSPECT_DEADLOCK)
            deadlocks_spread(graph);
        else
            roots_find(graph, &vertices, suspicion);
    }

    list_sort(&graph->roots, root_compare);
    for (size_t i = 0; i < graph->roots.count; i++)
        ((struct root *)graph->roots.items[i])->number = i;
}
