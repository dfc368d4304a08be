/*
 * Finding deadlocks in the graph of waits.
 *
 * A cycle is not yet a deadlock: a lock's other holder, or another signaler, may be free to end it.
 * So progress is played forward first. What needs nothing can go on; so can a stall once anything
 * that it needs can (or all, as at a barrier); and so can a strand or a member once anything that
 * it needs can. What progress never reaches is stuck, and the cycles among the stuck are the
 * deadlocks.
 *
 * A member that cannot run is a root by itself, so it counts as able to go on.
 *
 * That is done along the firm edges, and then along all, with each member held up by any of its
 * strands. So no other wait of a member's hides a cycle, and only a firm one is blamed first.
 */
#include "client/cli/why/build.h"
#include "client/cli/why/wording.h"

/* An idle wait is no sign that its member is held up. */
static bool counts(const struct vertex *from, const struct vertex *to, bool firm)
{
    return !from->member || (!to->dormant && (!firm || edge_is_firm(from, to)));
}

/*
 * How many of its needs must go on before a vertex does. The daemon reads the waits one by one
 * while the members run, so a busy exchange can look like a cycle. But waits that all began before
 * the reading did were all in force at once.
 */
static size_t pending_of(const struct vertex *vertex, uint64_t blur, bool firm)
{
    const struct stall *stall = vertex_stall(vertex);
    const struct strand *strand = vertex_strand(vertex);
    bool waits = strand && strand->waits;
    size_t needs = 0;

    if (vertex->dormant || (waits && strand->waited <= blur) ||
        (stall ? stall->open : vertex->member->process.condition >= CONDITION_STOPPED))
        return 0;
    for (size_t i = 0; i < vertex->needs.count; i++)
        needs += counts(vertex, vertex->needs.items[i], firm);
    return (stall ? stall->all : !firm && !waits) ? needs : MIN(needs, 1);
}

static void stuck_find(const struct list *vertices, uint64_t blur, bool firm)
{
    AUTO_LIST struct list moving = {0};

    for (size_t i = 0; i < vertices->count; i++) {
        struct vertex *vertex = vertices->items[i];
        vertex->pending = pending_of(vertex, blur, firm);
        vertex->stuck = vertex->pending;
        if (!vertex->stuck)
            list_add(&moving, vertex);
    }
    for (size_t i = 0; i < moving.count; i++) {
        const struct vertex *vertex = moving.items[i];
        for (size_t j = 0; j < vertex->needed_by.count; j++) {
            struct vertex *waiter = vertex->needed_by.items[j];
            if (waiter->stuck && counts(waiter, vertex, firm) && --waiter->pending == 0) {
                waiter->stuck = false;
                list_add(&moving, waiter);
            }
        }
    }
}

/* ---- The strongly connected components of what is stuck, by Kosaraju's method ---- */

static bool may_be_in_cycle(const struct vertex *vertex)
{
    return vertex->stuck && !vertex->deadlock && !vertex->seen;
}

/* Depth first, with its own stack because a chain can be as long as the space is large. */
static void finish_order_extend(struct list *finished, struct vertex *start, bool firm)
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
        if (may_be_in_cycle(next) && counts(vertex, next, firm))
            list_add(&path, next);
    }
}

/* Takes, by clearing `seen`, all that leads to `start` and has not been taken. */
static struct list component_take(struct vertex *start, bool firm)
{
    struct list component = {0};

    start->seen = false;
    list_add(&component, start);
    for (size_t i = 0; i < component.count; i++) {
        const struct vertex *vertex = component.items[i];
        for (size_t j = 0; j < vertex->needed_by.count; j++) {
            struct vertex *waiter = vertex->needed_by.items[j];
            if (waiter->seen && counts(waiter, vertex, firm)) {
                waiter->seen = false;
                list_add(&component, waiter);
            }
        }
    }
    return component;
}

/* Whether nothing but the waits that are known can be going on here. */
static bool is_fully_known(const struct vertex *vertex)
{
    const struct stall *stall = vertex_stall(vertex);

    if (stall)
        return stall->object && !wording_of(stall).newcomer_would_do;
    return vertex->member->process.threads == LONE_THREADS;
}

static void deadlock_add(struct graph *graph, struct list cycle, bool firm)
{
    struct root *root = root_add(graph, firm ? SUSPECT_DEADLOCK : SUSPECT_LOOSE_CYCLE);

    root->cycle = cycle;
    root->certain = firm;
    for (size_t i = 0; i < cycle.count; i++) {
        struct vertex *vertex = cycle.items[i];
        vertex->deadlock = root;
        root->certain &= is_fully_known(vertex);
        if (firm)
            vertex->root = root;
        if (vertex->member && !vertex->member->culprit)
            vertex->member->culprit = root;
    }
}

/* Tasks that take turns at one lock look like a holder that awaits a task which wants it too. */
static bool is_mere_contention(const struct list *cycle)
{
    size_t others = 0;

    for (size_t i = 0; i < cycle->count; i++)
        others += !vertex_strand(cycle->items[i]);
    return others == 1;
}

void deadlocks_find(struct graph *graph, const struct list *vertices, uint64_t blur, bool firm)
{
    AUTO_LIST struct list finished = {0};

    stuck_find(vertices, blur, firm);
    for (size_t i = 0; i < vertices->count; i++) {
        if (may_be_in_cycle(vertices->items[i]))
            finish_order_extend(&finished, vertices->items[i], firm);
    }
    while (finished.count) {
        struct vertex *vertex = finished.items[--finished.count];
        struct list component = vertex->seen ? component_take(vertex, firm) : (struct list){0};
        if (component.count > 1 && (firm || !is_mere_contention(&component)))
            deadlock_add(graph, component, firm);
        else
            list_clear(&component);
    }
}

struct list deadlock_members(const struct root *root)
{
    struct list members = {0};

    for (size_t i = 0; i < root->cycle.count; i++) {
        const struct vertex *vertex = root->cycle.items[i];
        if (vertex->member)
            list_add(&members, vertex->member);
    }
    list_sort_unique(&members, vertex_compare);
    return members;
}
