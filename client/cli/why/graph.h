/*
 * Who waits for whom in one space.
 *
 *   a strand   a thread or a task. It needs the stalls at which it waits.
 *   a stall    the waits on one object that have one cause, or those of them that have one target.
 *              It needs the strand that took what is wanted or, if that is not known, its member.
 *   a member   It needs its strands that wait, since any of them may be the one that owes
 * something.
 *
 * With the stall between them, 1,000 waiters for 1,000 holders make 2,000 edges and not a million,
 * and every pass here is linear in the edges. The status says who could end each stall, so no kind
 * of object is special here.
 */
#pragma once

#include "client/cli/base/process.h"

#define LONE_THREADS 2 /* the main thread, and the one that the library keeps */

/* Members, strands and stalls all begin with a vertex. */
struct vertex {
    struct list needs;
    struct list needed_by;
    struct member *member; /* itself, or the strand's; NULL for a stall */
    size_t number;         /* its place in the graph's members or stalls */
    bool dormant;          /* it is idle, and no wait has been followed through it */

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
    struct list strands;
    struct list stalls; /* at which it waits */
    size_t blocks;      /* how many stalls it could end */
    pid_t halted_pid;   /* of `once` or `lock`: a process in its program that cannot run, or 0 */
    struct process halted;

    /* Set by strands_link(). */
    bool main_outside;   /* neither its main thread nor a task of that thread waits here */
    bool main_held_up;   /* that thread itself is in a wait that is not idle */
    bool others_outside; /* it may have some thread that does not */
    bool at_work;        /* one such thread is running, or is in a `doing` span */
    const cJSON *doing;  /* the span of the strand that is blamed, if any */

    struct root *culprit; /* the root that names it; set by graph_solve() */
    char *stack;          /* see stacks.h */
};

struct strand {
    struct vertex vertex;
    uint64_t thread; /* 0 if it is not known */
    uint64_t task;
    const cJSON *doing; /* its innermost span, or NULL */
    uint64_t waited;    /* its shortest wait */
    bool waits;         /* at a stall; otherwise it needs only its tasks, if it has any */
    bool principal;     /* what its member owes is likely to be this strand's work */
};

/* A permit of a lock, the attempt at a once, or a job. */
struct holding {
    const cJSON *object;
    const cJSON *holder;
};

/*
 * A `doing` span that names peers is a stall too. So is the program of a `once` or `lock`, if a
 * member in it waits. Neither has an object.
 */
struct stall {
    struct vertex vertex;
    const char *cause;
    const cJSON *object;
    const cJSON *stated;  /* its entry in the object's `stalls`, or NULL */
    const char *doing;    /* the text of those spans, or NULL */
    struct list waiters;  /* members, each once and in order */
    struct list waits;    /* the longest of each, unless it is on a program */
    struct list blockers; /* members, likewise */
    struct list missing;  /* the labels that those spans name and no member has */
    bool idle;
    uint64_t waited; /* the longest of them */
    uint64_t absent; /* how many have yet to open the object */
    bool all;        /* it takes all that it needs to end it, and not any one */
    bool open;       /* someone else might end it too */
};

/* The order in which roots take the stalls that lead to several. */
enum suspicion {
    SUSPECT_DYING,
    SUSPECT_CANNOT_RUN,
    SUSPECT_DEADLOCK,
    SUSPECT_NOBODY_THERE,
    SUSPECT_BUSY,
    SUSPECT_LOOSE_CYCLE, /* it is a deadlock only if those very strands owe what is wanted */
    SUSPECT_OTHER_THREAD,
    SUSPECT_IDLE,
    SUSPECT_NONE,
};

struct root {
    size_t number;
    struct vertex *vertex; /* a member, or a stall that waits for nobody who is there */
    struct list cycle;     /* without that, the vertices of a deadlock */
    bool certain;          /* of a deadlock: none of its members has another thread to end it */
    bool doubtful;         /* it cannot be ruled out, but another root is likelier */
    struct list stalls;    /* those that lead here, the nearest first */
    enum suspicion suspicion;
    struct list rivals;   /* other roots that could explain those stalls too */
    struct list presumed; /* the busy members that are taken to wait for this vital one */
};

struct graph {
    const cJSON *space;
    struct list deaths; /* the faults of members that died around the time of its waits */
    struct list members;
    struct list stalls;
    struct list roots; /* the likeliest first */
};

/* The graph points into `status`, which is a survey's, and has `space`. */
void graph_build(struct graph *graph, const cJSON *status, const cJSON *space);

/* Finds the deadlocks and the roots. The status took `blur` nanoseconds to read. */
void graph_solve(struct graph *graph, uint64_t blur);

void graph_free(struct graph *graph);

#define AUTO_GRAPH __attribute__((cleanup(graph_free)))

static inline struct stall *vertex_stall(const struct vertex *vertex)
{
    return vertex->member ? NULL : (struct stall *)vertex;
}

static inline struct strand *vertex_strand(const struct vertex *vertex)
{
    return vertex->member && vertex != &vertex->member->vertex ? (struct strand *)vertex : NULL;
}

static inline bool member_cannot_run(const struct member *member)
{
    return process_cannot_run(&member->process);
}

static inline bool member_is_involved(const struct member *member)
{
    return member->stalls.count || member->blocks || member->culprit;
}

/* The first stall that it waits at, idle or not as asked, or NULL. */
const struct stall *member_stall(const struct member *member, bool idle);

/* Orders members by label, and stalls by object. */
int vertex_compare(const void *a, const void *b);

/* The members of a deadlock, in order. */
struct list deadlock_members(const struct root *root);
