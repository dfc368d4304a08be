/*
 * Who waits for whom in one space.
 *
 * Members alternate with stalls. A stall is the waits on one object that have one cause, or
 * those of them that have one target: its waiters need it, and it needs the members who could end
 * it. With the stall between them, 1,000 waiters for 1,000 holders make 2,000 edges and not a
 * million, and every pass here is linear in the edges. The status says who could end each stall,
 * so no kind of object is special here.
 */
#pragma once

#include "client/cli/base/process.h"

#define LONE_THREADS 2 /* the main thread, and the one that the library keeps */

/* Members and stalls both begin with a vertex. */
struct vertex {
    struct list needs;
    struct list needed_by;
    bool is_stall;
    size_t number; /* its place in the graph's members or stalls */

    /* Set by graph_solve(). */
    bool stuck;            /* nothing that waits here can ever go on */
    struct root *deadlock; /* the deadlock that it is part of, if any */
    struct root *root;     /* the likeliest reason why it waits, or itself; NULL if there is none */

    /* Its scratch space. */
    size_t pending;
    bool seen;
};

struct member {
    struct vertex vertex;
    const cJSON *entry; /* in the status */
    pid_t local_pid;    /* 0 if the process cannot be seen from here */
    struct process process;
    struct list holdings;
    pid_t halted_pid; /* of `once` or `lock`: a process in its program that cannot run, or 0 */
    struct process halted;
    bool at_lock; /* it waits for a permit; set by graph_solve() */
    char *stack;  /* see stacks.h */
};

/* A permit of a lock, the attempt at a once, or a job. */
struct holding {
    const cJSON *object;
    const cJSON *holder;
};

/* A `once` or `lock` also stalls, on its program, if a member in that program waits. */
struct stall {
    struct vertex vertex;
    const char *cause;
    const cJSON *object; /* NULL if it is on a program */
    const cJSON *stated; /* its entry in the object's `stalls`, or NULL */
    struct list waits;   /* one for each of `vertex.needed_by`, unless it is on a program */
    bool idle;
    uint64_t waited; /* the longest of them */
    uint64_t absent; /* how many have yet to open the object */
    bool all;        /* it takes all that it needs to end it, and not any one */
    bool open;       /* someone else might end it too */
};

struct root {
    size_t number;
    struct vertex *vertex; /* a member, or a stall that waits for nobody who is there */
    struct list cycle;     /* without that, the members and stalls of a deadlock */
    bool certain;          /* of a deadlock: none of its members has another thread to end it */
    struct list stalls;    /* those that lead here, the nearest first */
    int suspicion;         /* the lower, the likelier */
    struct list rivals;    /* the members of other roots that explain those stalls as well */
    struct list presumed;  /* the busy members that are taken to wait for this vital one */
};

struct graph {
    const cJSON *space;
    struct list members;
    struct list stalls;
    struct list roots; /* the likeliest first */
};

/* The graph points into `space`, which is a survey's. */
void graph_build(struct graph *graph, const cJSON *daemon, const cJSON *space);

/* Finds the deadlocks and the roots. The status took `blur` nanoseconds to read. */
void graph_solve(struct graph *graph, uint64_t blur);

void graph_free(struct graph *graph);

#define AUTO_GRAPH __attribute__((cleanup(graph_free)))

/* An idle wait is no sign that its member is held up. */
static inline bool vertex_is_idle(const struct vertex *vertex)
{
    return vertex->is_stall && ((const struct stall *)vertex)->idle;
}

static inline bool member_cannot_run(const struct member *member)
{
    return process_cannot_run(&member->process);
}

static inline bool member_is_involved(const struct member *member)
{
    return member->vertex.needs.count || member->vertex.needed_by.count || member->vertex.root;
}

/* The first stall that it waits at, idle or not as asked, or NULL. */
const struct stall *member_stall(const struct member *member, bool idle);

/* Whether it has an idle wait, and no thread that could be doing anything else. */
bool member_is_idle(const struct member *member);

/* Orders members by label, and stalls by object. */
int vertex_compare(const void *a, const void *b);

/* The members of a deadlock, in order. */
struct list deadlock_members(const struct root *root);
