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

#define LONE_THREADS 2 /* the main thread, and the one that the library keeps */

/* The order in which roots claim the stalls that lead to several. */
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
        struct node *waiter = stall->node.needed_by.items[i];
        if (json_number(stall->waits.items[i], "waited_ns") <= blur)
            waiter->pending = 0;
    }
}

/* `pending` is how many of its needs must go on before a node does. */
static void pending_set(const struct graph *graph, uint64_t blur)
{
    for (size_t i = 0; i < graph->parties.count; i++) {
        struct party *party = graph->parties.items[i];
        party->node.pending =
            party_stall(party, false) && party->process.condition != CONDITION_DYING;
    }
    for (size_t i = 0; i < graph->stalls.count; i++) {
        struct stall *stall = graph->stalls.items[i];
        size_t needs = stall->open ? 0 : stall->node.needs.count;
        stall->node.pending = stall->all ? needs : MIN(needs, 1);
        recent_waiters_release(stall, blur);
    }
}

static void stuck_mark(const struct list *nodes)
{
    AUTO_LIST struct list moving = {0};

    for (size_t i = 0; i < nodes->count; i++) {
        struct node *node = nodes->items[i];
        node->stuck = node->pending;
        if (!node->stuck)
            list_add(&moving, node);
    }
    for (size_t i = 0; i < moving.count; i++) {
        const struct node *node = moving.items[i];
        for (size_t j = 0; j < node->needed_by.count && !node_is_idle(node); j++) {
            struct node *waiter = node->needed_by.items[j];
            if (waiter->stuck && --waiter->pending == 0) {
                waiter->stuck = false;
                list_add(&moving, waiter);
            }
        }
    }
}

/* ---- Deadlocks: the strongly connected components of the stuck nodes, by Kosaraju's method ----
 */

static bool may_be_in_cycle(const struct node *node)
{
    return node->stuck && !node_is_idle(node);
}

/* Depth first, with its own stack because a chain can be as long as the space is large. */
static void finish_order_extend(struct list *finished, struct node *start)
{
    AUTO_LIST struct list path = {0};

    for (list_add(&path, start); path.count;) {
        struct node *node = path.items[path.count - 1];
        if (!node->seen) {
            node->seen = true;
            node->pending = node->needs.count;
        }
        if (!node->pending) {
            list_add(finished, node);
            path.count--;
            continue;
        }
        struct node *next = node->needs.items[--node->pending];
        if (may_be_in_cycle(next) && !next->seen)
            list_add(&path, next);
    }
}

/* Takes, by clearing `seen`, all that leads to `start` and has not been taken. */
static struct list component_take(struct node *start)
{
    struct list component = {0};

    start->seen = false;
    list_add(&component, start);
    for (size_t i = 0; i < component.count; i++) {
        const struct node *node = component.items[i];
        for (size_t j = 0; j < node->needed_by.count; j++) {
            struct node *waiter = node->needed_by.items[j];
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

/* Gives the root the nodes in `reached`, and all that waits for them and has no root yet. */
static void root_claim(struct root *root, struct list *reached)
{
    for (size_t i = 0; i < reached->count; i++) {
        struct node *node = reached->items[i];
        if (node->is_stall)
            list_add(&root->stalls, node);
        for (size_t j = 0; j < node->needed_by.count && !node_is_idle(node); j++) {
            struct node *waiter = node->needed_by.items[j];
            if (!waiter->root) {
                waiter->root = root;
                list_add(reached, waiter);
            }
        }
    }
}

/* Whether nothing but the waits that are known can be going on here. */
static bool is_fully_known(const struct node *node)
{
    if (node->is_stall)
        return ((const struct stall *)node)->object;
    return ((const struct party *)node)->process.threads == LONE_THREADS;
}

static void knot_add(struct graph *graph, struct list knot)
{
    struct root *root = root_add(graph);

    root->knot = knot;
    root->certain = true;
    for (size_t i = 0; i < knot.count; i++) {
        struct node *node = knot.items[i];
        node->knot = node->root = root;
        root->certain &= is_fully_known(node);
    }
}

static void knots_find(struct graph *graph, const struct list *nodes)
{
    AUTO_LIST struct list finished = {0};

    for (size_t i = 0; i < nodes->count; i++) {
        struct node *node = nodes->items[i];
        if (may_be_in_cycle(node) && !node->seen)
            finish_order_extend(&finished, node);
    }
    while (finished.count) {
        struct node *node = finished.items[--finished.count];
        struct list component = node->seen ? component_take(node) : (struct list){0};
        if (component.count > 1)
            knot_add(graph, component);
        else
            list_clear(&component);
    }

    for (size_t i = 0; i < graph->roots.count; i++) {
        struct root *root = graph->roots.items[i];
        AUTO_LIST struct list reached = {0};
        for (size_t j = 0; j < root->knot.count; j++)
            list_add(&reached, root->knot.items[j]);
        root_claim(root, &reached);
    }
}

struct list knot_parties(const struct root *root)
{
    struct list parties = {0};

    for (size_t i = 0; i < root->knot.count; i++) {
        const struct node *node = root->knot.items[i];
        if (!node->is_stall)
            list_add(&parties, node);
    }
    list_sort(&parties, node_compare);
    return parties;
}

/* ---- Other roots ---- */

static enum suspicion suspicion_of(const struct node *node)
{
    if (node->is_stall) {
        const struct stall *stall = (const struct stall *)node;
        return !node->needs.count || stall->absent ? SUSPECT_NOBODY_THERE : SUSPECT_NONE;
    }

    const struct party *party = (const struct party *)node;
    if (party_cannot_run(party) || party->halted_pid)
        return SUSPECT_CANNOT_RUN;
    return party_stall(party, false) ? SUSPECT_NONE : SUSPECT_NOT_WAITING;
}

/* A member is a root only if it explains a stall that nothing likelier has. */
static bool explains_anything(const struct node *node)
{
    for (size_t i = 0; i < node->needed_by.count && !node->is_stall; i++) {
        const struct node *stall = node->needed_by.items[i];
        if (!stall->root)
            return true;
    }
    return node->is_stall;
}

static void roots_find(struct graph *graph, const struct list *nodes, enum suspicion suspicion)
{
    for (size_t i = 0; i < nodes->count; i++) {
        struct node *node = nodes->items[i];
        if (node->root || suspicion_of(node) != suspicion || !explains_anything(node))
            continue;

        AUTO_LIST struct list reached = {0};
        node->root = root_add(graph);
        node->root->node = node;
        list_add(&reached, node);
        root_claim(node->root, &reached);
    }
}

void graph_solve(struct graph *graph, uint64_t blur)
{
    AUTO_LIST struct list nodes = {0};

    for (size_t i = 0; i < graph->parties.count; i++)
        list_add(&nodes, graph->parties.items[i]);
    for (size_t i = 0; i < graph->stalls.count; i++)
        list_add(&nodes, graph->stalls.items[i]);

    pending_set(graph, blur);
    stuck_mark(&nodes);
    knots_find(graph, &nodes);
    for (enum suspicion suspicion = 0; suspicion < SUSPECT_NONE; suspicion++)
        roots_find(graph, &nodes, suspicion);
}
