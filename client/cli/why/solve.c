/*
 * Finding deadlocks and roots in the graph of waits.
 *
 * A cycle is not yet a deadlock: a lock's other holder, or another signaler, may be free to end it.
 * So progress is played forward first. A member that does not wait can go on; so can a stall once
 * any member that it needs can (or all, as at a barrier); and so can a member once any of its
 * stalls can, since it may wait for whichever comes first. What that never reaches is stuck, and
 * the cycles among the stuck are the deadlocks. Every doubt counts as progress.
 */
#include "client/cli/why/graph.h"
#include "client/cli/why/wording.h"

#define LONE_THREADS 2 /* the main thread, and the one that the library keeps */

/* The order in which roots take the stalls that lead to several. */
enum suspicion {
    SUSPECT_CANNOT_RUN,
    SUSPECT_NOBODY_THERE,
    SUSPECT_NOT_WAITING,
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
    }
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
            if (waiter->stuck && --waiter->pending == 0) {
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

static struct root *root_add(struct graph *graph)
{
    struct root *root = memory_allocate(sizeof(*root));
    root->number = graph->roots.count;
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
    struct root *root = root_add(graph);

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
    if (member_cannot_run(member) || member->halted_pid)
        return SUSPECT_CANNOT_RUN;
    return member_stall(member, false) ? SUSPECT_NONE : SUSPECT_NOT_WAITING;
}

/* A member is a root only if it explains a stall that nothing likelier has. */
static bool explains_anything(const struct vertex *vertex)
{
    for (size_t i = 0; i < vertex->needed_by.count && !vertex->is_stall; i++) {
        const struct vertex *stall = vertex->needed_by.items[i];
        if (!stall->root)
            return true;
    }
    return vertex->is_stall;
}

static void roots_find(struct graph *graph, const struct list *vertices, enum suspicion suspicion)
{
    for (size_t i = 0; i < vertices->count; i++) {
        struct vertex *vertex = vertices->items[i];
        if (vertex->root || suspicion_of(vertex) != suspicion || !explains_anything(vertex))
            continue;

        AUTO_LIST struct list reached = {0};
        vertex->root = root_add(graph);
        vertex->root->vertex = vertex;
        list_add(&reached, vertex);
        root_spread(vertex->root, &reached);
    }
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
    for (enum suspicion suspicion = 0; suspicion < SUSPECT_NONE; suspicion++)
        roots_find(graph, &vertices, suspicion);
}
