/* The programs that `shmsync once` and `shmsync lock` run, which hold on their behalf. */
#include <string.h>

#include "client/cli/why/build.h"

#define ANCESTORS_MAX 64 /* pids that are reused during the walk could make it a loop */
#define DESCENDANTS_MAX 256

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
static void stalls_add(struct graph *graph)
{
    AUTO_INDEX struct index by_pid = index_make(graph->members.count);
    AUTO_LIST struct list waiters = {0};
    size_t first = graph->stalls.count;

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
        uint64_t waited = member_stall(inner, false)->waited;
        if (!wrapper->stalls.count) {
            waiter_add(stall_add(graph, "command", NULL), strand_find(wrapper, NULL), NULL, waited);
            list_add(&waiters, wrapper);
        }
        struct stall *stall = wrapper->stalls.items[0];
        if (stall->object || stall->doing)
            continue; /* it was still waiting when the status was read */
        stall->waited = MAX(stall->waited, waited);
        blocker_add(stall, inner);
    }
    for (size_t i = first; i < graph->stalls.count; i++)
        blockers_finish(graph->stalls.items[i]);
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
        if (process_examine(pids[i], &process) && process_cannot_run(&process)) {
            member->halted_pid = pids[i];
            member->halted = process;
            return;
        }
        count += process_children(pids[i], pids + count, DESCENDANTS_MAX - count);
    }
}

void programs_add(struct graph *graph)
{
    stalls_add(graph);
    for (size_t i = 0; i < graph->members.count; i++) {
        struct member *member = graph->members.items[i];
        if (member->holdings.count && member->blocks && !member->stalls.count)
            halted_find(member);
    }
}
