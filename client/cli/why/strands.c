/*
 * A member's threads and tasks.
 *
 * Only a lock or a once says which strand others wait for. For the rest that is a guess: the main
 * thread, unless it idles. The guess orders the roots, and never removes one.
 */
#include "client/cli/why/build.h"

struct strand *strand_add(struct member *member)
{
    struct strand *strand = memory_allocate(sizeof(*strand));

    strand->vertex.member = member;
    strand->task = UINT64_MAX; /* so that it is never found */
    list_add(&member->strands, strand);
    return strand;
}

static struct strand *strand_look_up(const struct member *member, uint64_t thread, uint64_t task)
{
    for (size_t i = 0; i < member->strands.count; i++) {
        struct strand *strand = member->strands.items[i];
        if (strand->thread == thread && strand->task == task)
            return strand;
    }
    return NULL;
}

struct strand *strand_find(struct member *member, const cJSON *entry)
{
    uint64_t thread = json_number(entry, "thread");
    uint64_t task = json_number(entry, "task");
    struct strand *strand = strand_look_up(member, thread, task) ?: strand_add(member);

    strand->thread = thread;
    strand->task = task;
    return strand;
}

/* No task runs while its thread waits. */
struct strand *strand_of_holder(struct member *member, const cJSON *holder)
{
    uint64_t id = json_number(holder, "thread");
    struct strand *thread = id ? strand_look_up(member, id, 0) : NULL;
    return thread && thread->waits ? thread : strand_find(member, holder);
}

/* What a thread or a task holds may be for any of the thread's tasks, which it may be awaiting. */
static void tasks_link(const struct member *member, struct strand *holder)
{
    for (size_t i = 0; i < member->strands.count; i++) {
        struct strand *task = member->strands.items[i];
        if (task->thread == holder->thread && task->waits)
            edge_add(&holder->vertex, &task->vertex);
    }
}

static const cJSON *inner_of(const cJSON *span, const cJSON *other)
{
    return other && json_number(other, "lasted_ns") < json_number(span, "lasted_ns") ? other : span;
}

/* Gives each strand that does not wait its span, and the member that of its main thread. */
static void doings_assign(struct member *member)
{
    const cJSON *spans = json_item(member->entry, "doing");
    const cJSON *span;

    cJSON_ArrayForEach(span, spans) {
        struct strand *strand = strand_of_holder(member, span);
        if (strand->waits)
            continue;
        member->at_work = true;
        strand->doing = inner_of(span, strand->doing);
        if (strand->thread == json_number(member->entry, "pid") && !strand->task)
            member->doing = strand->doing;
    }
}

void strands_link(struct member *member)
{
    uint64_t main = json_number(member->entry, "pid");
    bool main_waits = false;
    bool main_blocked = false;
    size_t blocked = 0;

    member->main_outside = true;
    for (size_t i = 0; i < member->strands.count; i++) {
        struct strand *strand = member->strands.items[i];
        if (strand->thread && !strand->waits)
            tasks_link(member, strand);
        if (!strand->waits)
            continue;

        bool is_thread = !strand->thread || !strand->task;
        edge_add(&member->vertex, &strand->vertex);
        strand->principal = !strand->thread || strand->thread == main;
        member->main_outside &= !strand->principal;
        main_waits |= strand->principal && !strand->vertex.dormant;
        main_blocked |= strand->principal && is_thread;
        member->main_held_up |= strand->principal && is_thread && !strand->vertex.dormant;
        blocked += is_thread;
    }
    for (size_t i = 0; i < member->strands.count && !member->main_outside && !main_waits; i++)
        ((struct strand *)member->strands.items[i])->principal = true;

    member->at_work = !main_blocked && member->process.condition == CONDITION_RUNNING;
    doings_assign(member);
    member->others_outside = !main_blocked || !member->process.threads ||
                             (member->blocks && member->process.threads > LONE_THREADS &&
                              process_own_threads(member->local_pid) > blocked);
}

/* A main thread that merely sleeps may well be waiting for the others. */
bool edge_is_firm(const struct vertex *from, const struct vertex *to)
{
    const struct member *member = from->member;

    if (!member || !to->member)
        return true;
    return !vertex_strand(from) &&
           (vertex_strand(to)->principal || (member->main_outside && !member->at_work));
}
