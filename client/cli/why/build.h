/* What the parts of graph_build() and of graph_solve() share. */
#pragma once

#include "client/cli/why/graph.h"

void edge_add(struct vertex *from, struct vertex *to);
struct stall *stall_add(struct graph *graph, const char *cause, const cJSON *object);

/* Stalls are filled one at a time, each with its waiters in order and their longest waits first. */
void waiter_add(struct stall *stall, struct strand *strand, const cJSON *wait, uint64_t waited);

/* Names a blocker, in any order and any number of times, until blockers_finish(). */
static inline void blocker_add(struct stall *stall, struct member *member)
{
    list_add(&stall->blockers, member);
}

/* Adds the stall's edges too, which lead to those members unless it has others already. */
void blockers_finish(struct stall *stall);

/* The member's strand with the `thread` and `task` of `entry`, which may be NULL for neither. */
struct strand *strand_find(struct member *member, const cJSON *entry);

/* One of which nothing is known. */
struct strand *strand_add(struct member *member);

/* The strand on which a holder depends. Call it when all waits have been added. */
struct strand *strand_of_holder(struct member *member, const cJSON *holder);

/* Adds the stalls of `doing` spans, after those of objects. */
void doings_add(struct graph *graph);

/* Adds those of the programs of `once` and `lock`, after all others. */
void programs_add(struct graph *graph);

/* Links a member to its strands, and works out what its other threads may be doing. */
void strands_link(struct member *member);

/* Whether `from` is sure to depend on `to`, as far as a guess about threads can be. */
bool edge_is_firm(const struct vertex *from, const struct vertex *to);

struct root *root_add(struct graph *graph, enum suspicion suspicion);

/* Adds a root for each deadlock, of firm edges or else of any. Its `stalls` are left empty. */
void deadlocks_find(struct graph *graph, const struct list *vertices, uint64_t blur, bool firm);
