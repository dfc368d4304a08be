/*
 * Finding the roots of the graph of waits.
 *
 * Suspects come in the order of `enum suspicion`, and each takes the stalls that lead to it and
 * have no root yet. One that comes too late for that is a root all the same, unless the root that
 * came first leaves no doubt. So a guess can put the culprit second, but cannot leave it out.
 */
#include "client/cli/why/build.h"

struct root *root_add(struct graph *graph, enum suspicion suspicion)
{
    struct root *root = memory_allocate(sizeof(*root));
    root->number = graph->roots.count;
    root->suspicion = suspicion;
    list_add(&graph->roots, root);
    return root;
}

/* A mere guess does not pass from a strand to a member whose work is likely to be another's. */
static bool passes(const struct root *root, const struct vertex *to, const struct vertex *from)
{
    return !from->dormant && (root->suspicion <= SUSPECT_DEADLOCK || !from->member || !to->member ||
                              (!vertex_strand(from) && vertex_strand(to)->principal));
}

/* Gives the root all that waits for the vertices in `reached`, and has no root yet. */
static void root_spread(struct root *root, struct list *reached)
{
    for (size_t i = 0; i < reached->count; i++) {
        struct vertex *vertex = reached->items[i];
        for (size_t j = 0; j < vertex->needed_by.count; j++) {
            struct vertex *waiter = vertex->needed_by.items[j];
            if (waiter->root || !passes(root, vertex, waiter))
                continue;
            waiter->root = root;
            list_add(reached, waiter);
            if (vertex_stall(waiter))
                list_add(&root->stalls, waiter);
        }
    }
    list_clear(reached);
}

static void root_take(struct root *root, struct vertex *vertex)
{
    struct list reached = {0};

    if (vertex_stall(vertex) && !vertex->root)
        list_add(&root->stalls, vertex);
    vertex->root = vertex->root ?: root;
    list_add(&reached, vertex);
    root_spread(root, &reached);
}

/* ---- Deadlocks ---- */

static void deadlock_spread(struct root *root)
{
    struct list reached = {0};
    struct root *likelier = NULL;

    for (size_t i = 0; i < root->cycle.count; i++) {
        struct vertex *vertex = root->cycle.items[i];
        vertex->root = vertex->root ?: root;
        if (vertex->root != root) {
            likelier = vertex_stall(vertex) ? vertex->root : likelier;
            continue;
        }
        list_add(&reached, vertex);
        if (vertex_stall(vertex))
            list_add(&root->stalls, vertex);
    }
    root->doubtful = likelier;
    if (likelier && !root->stalls.count)
        list_add(&likelier->rivals, root);
    root_spread(root, &reached);
}

static void deadlocks_spread(const struct graph *graph, enum suspicion suspicion)
{
    for (size_t i = 0; i < graph->roots.count; i++) {
        if (((struct root *)graph->roots.items[i])->suspicion == suspicion)
            deadlock_spread(graph->roots.items[i]);
    }
}

/* ---- Members ---- */

static enum suspicion suspicion_of(const struct vertex *vertex)
{
    const struct member *member = vertex->member;
    const struct strand *strand = vertex_strand(vertex);

    if (member->process.condition == CONDITION_DYING)
        return SUSPECT_DYING;
    if (member_cannot_run(member) || member->halted_pid)
        return SUSPECT_CANNOT_RUN;
    if (strand)
        return strand->waits && !vertex->dormant ? SUSPECT_NONE : SUSPECT_BUSY;
    if (member->main_outside || member->at_work)
        return SUSPECT_BUSY;
    if (member->others_outside)
        return SUSPECT_OTHER_THREAD;
    return member_stall(member, false) ? SUSPECT_NONE : SUSPECT_IDLE;
}

/* A sleep that cannot be interrupted is usually a short one, and no ground for a guess. */
static bool is_halted(const struct member *member)
{
    return member && (member->process.condition >= CONDITION_STOPPED || member->halted_pid);
}

static bool has_root_among_blockers(const struct stall *stall)
{
    const struct root *root = stall->vertex.root;

    for (size_t i = 0; root && i < stall->blockers.count; i++) {
        if (((const struct member *)stall->blockers.items[i])->culprit == root)
            return true;
    }
    return root && root->vertex == &stall->vertex;
}

/* Whether a suspect is worth naming, although the stall that needs it has a root. */
static bool is_rival(const struct vertex *suspect, enum suspicion suspicion,
                     const struct stall *stall)
{
    const struct root *root = stall->vertex.root;

    if (root->suspicion >= suspicion)
        return true;
    if (suspicion == SUSPECT_IDLE)
        return !has_root_among_blockers(stall) && root->suspicion > SUSPECT_DEADLOCK;
    if (root->vertex == &stall->vertex || root == stall->vertex.deadlock)
        return false;
    if (root->vertex && is_halted(root->vertex->member))
        return suspect->root &&
               (suspicion == SUSPECT_BUSY || !member_stall(suspect->member, false));
    return true;
}

/* A stall that needs the suspect: one without a root if there is any, else one that it rivals. */
static const struct stall *stall_to_explain(const struct vertex *suspect, enum suspicion suspicion)
{
    const struct stall *rivalled = NULL;

    for (size_t i = 0; i < suspect->needed_by.count; i++) {
        const struct stall *stall = vertex_stall(suspect->needed_by.items[i]);
        if (!stall || stall->vertex.dormant || (stall->idle && suspicion == SUSPECT_IDLE))
            continue;
        if (!stall->vertex.root)
            return stall;
        if (!suspect->member->culprit && is_rival(suspect, suspicion, stall))
            rivalled = stall;
    }
    return rivalled;
}

static bool explains_wait(const struct root *root)
{
    for (size_t i = 0; i < root->stalls.count; i++) {
        if (!((const struct stall *)root->stalls.items[i])->idle)
            return true;
    }
    return false;
}

/* A new one is doubtful until it is found not to be. */
static struct root *culprit_add(struct graph *graph, struct member *member,
                                enum suspicion suspicion)
{
    if (!member->culprit || !member->culprit->vertex) {
        member->culprit = root_add(graph, suspicion);
        member->culprit->vertex = &member->vertex;
        member->culprit->doubtful = true;
    }
    return member->culprit;
}

static struct member *halted_vital_find(const struct graph *graph)
{
    for (size_t i = 0; i < graph->members.count; i++) {
        struct member *member = graph->members.items[i];
        if (json_flag(member->entry, "vital") && is_halted(member))
            return member;
    }
    return NULL;
}

/* One that is merely busy may be in a collective with a vital member that cannot run. */
static void culprits_find(struct graph *graph, const struct list *vertices,
                          enum suspicion suspicion)
{
    struct member *vital = suspicion >= SUSPECT_BUSY ? halted_vital_find(graph) : NULL;

    for (size_t i = 0; i < vertices->count; i++) {
        struct vertex *vertex = vertices->items[i];
        const struct stall *stall = vertex->member && suspicion_of(vertex) == suspicion
                                        ? stall_to_explain(vertex, suspicion)
                                        : NULL;
        if (!stall)
            continue;

        struct root *first = stall->vertex.root;
        if (vital && suspicion != SUSPECT_IDLE && !stall->idle &&
            (!first || first == vital->culprit)) {
            struct root *root = culprit_add(graph, vital, suspicion_of(&vital->vertex));
            root->doubtful = false;
            list_add(&root->presumed, vertex->member);
            root_take(root, vertex);
            continue;
        }
        bool doubtful =
            suspicion >= SUSPECT_BUSY && first && (first->suspicion < suspicion || vertex->root);
        struct root *root = culprit_add(graph, vertex->member, suspicion);
        if (vertex_strand(vertex) && root->doubtful)
            vertex->member->doing = vertex_strand(vertex)->doing;
        if (first)
            list_add(&first->rivals, root);
        root_take(root, vertex);
        root->doubtful &=
            doubtful || (stall->idle && !explains_wait(root) && (!first || first->doubtful));
    }
}

/* ---- Stalls ---- */

static void absences_find(struct graph *graph)
{
    for (size_t i = 0; i < graph->stalls.count; i++) {
        struct stall *stall = graph->stalls.items[i];
        if (stall->idle || stall->vertex.root || (stall->vertex.needs.count && !stall->absent))
            continue;
        struct root *root = root_add(graph, SUSPECT_NOBODY_THERE);
        root->vertex = &stall->vertex;
        root_take(root, &stall->vertex);
    }
}

/* Whether the member may well be idle, and not busy or held up. */
static bool may_rest(const struct member *member)
{
    return !member->main_outside && !member->main_held_up && !member->at_work;
}

/*
 * The stages of a pipeline idle behind one that has failed. So whom a member idles for is of
 * interest if another waits for that member, and has no better suspect; or else only if that one
 * cannot run.
 */
static void idleness_follow(const struct graph *graph, bool from_all)
{
    AUTO_LIST struct list reached = {0};

    for (size_t i = 0; i < graph->stalls.count; i++) {
        struct stall *stall = graph->stalls.items[i];
        stall->vertex.seen = !stall->idle;
        if (!stall->idle && (from_all || !has_root_among_blockers(stall)))
            list_add(&reached, stall);
    }
    for (size_t i = 0; i < reached.count; i++) {
        struct vertex *vertex = reached.items[i];
        vertex->dormant = false;
        if (!from_all && vertex->member && !may_rest(vertex->member))
            continue;
        for (size_t j = 0; j < vertex->needs.count; j++) {
            struct vertex *needed = vertex->needs.items[j];
            if (!needed->seen)
                list_add(&reached, needed);
            needed->seen = true;
        }
    }
    for (size_t i = 0; i < reached.count; i++) {
        struct vertex *vertex = reached.items[i];
        vertex->seen = false;
        if (vertex->root && vertex->root->suspicion <= SUSPECT_DEADLOCK)
            root_take(vertex->root, vertex);
    }
}

static int root_compare(const void *left, const void *right)
{
    const struct root *a = left;
    const struct root *b = right;
    return COMPARE(a->doubtful, b->doubtful) ?: COMPARE(a->suspicion, b->suspicion) ?: COMPARE(a->number, b->number);
}

static struct list vertices_list(const struct graph *graph)
{
    struct list vertices = {0};

    for (size_t i = 0; i < graph->members.count; i++) {
        const struct member *member = graph->members.items[i];
        list_add(&vertices, member);
        for (size_t j = 0; j < member->strands.count; j++)
            list_add(&vertices, member->strands.items[j]);
    }
    for (size_t i = 0; i < graph->stalls.count; i++)
        list_add(&vertices, graph->stalls.items[i]);
    return vertices;
}

void graph_solve(struct graph *graph, uint64_t blur)
{
    static const enum suspicion behind_idleness[] = {
        SUSPECT_DYING, SUSPECT_CANNOT_RUN, SUSPECT_OTHER_THREAD, SUSPECT_BUSY, SUSPECT_IDLE};
    AUTO_LIST struct list vertices = vertices_list(graph);

    deadlocks_find(graph, &vertices, blur, true);
    culprits_find(graph, &vertices, SUSPECT_DYING);
    culprits_find(graph, &vertices, SUSPECT_CANNOT_RUN);
    deadlocks_spread(graph, SUSPECT_DEADLOCK);
    absences_find(graph);
    culprits_find(graph, &vertices, SUSPECT_BUSY);
    deadlocks_find(graph, &vertices, blur, false);
    deadlocks_spread(graph, SUSPECT_LOOSE_CYCLE);
    idleness_follow(graph, false);
    for (size_t i = 0; i < COUNT_OF(behind_idleness); i++)
        culprits_find(graph, &vertices, behind_idleness[i]);

    idleness_follow(graph, true);
    culprits_find(graph, &vertices, SUSPECT_CANNOT_RUN);

    list_sort(&graph->roots, root_compare);
    for (size_t i = 0; i < graph->roots.count; i++) {
        struct root *root = graph->roots.items[i];
        root->number = i;
        list_sort_unique(&root->presumed, vertex_compare);
    }
}
