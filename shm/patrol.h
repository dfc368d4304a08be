/*
 * Hearing of a death while no daemon runs.
 *
 * The kernel marks a life word whether or not anyone sleeps on it. So during an outage the members'
 * life threads go on rounds: each tries to reconnect, and then reads every life word. They share
 * the work without a leader, who could be stopped or be the victim. Each wakes at its own phase of
 * a period that grows with their number, and goes on a round unless another has just done so.
 *
 * A member may be stopped in the middle of a round, and go on when a daemon has reused the cells.
 * So a round changes no object. It wakes all waiters, and leaves two hints for them to check
 * against the catalog and the life words:
 *
 *   a cell's `suspect`   a handle whose member's death breaks that object
 *   the patrol's `end`   a vital member that has died or left
 *
 * A waiter, whose handle keeps its cell from being reused, then does what the daemon would have
 * done at the mark. Nothing passes to a new owner: only a daemon learns that a member is gone. The
 * next daemon takes over the blames that it finds, so it agrees with what the members were told.
 */
#pragma once

#include "shm/arena.h"

/* Whether the caller is to go on a round now. */
bool patrol_take_turn(struct patrol *patrol, int64_t now);

void patrol_go_round(const struct catalog_header *catalog, struct arena_header *arena);

/* When the life thread of `member` is next due. */
int64_t patrol_next_turn(struct patrol *patrol, uint64_t member, int64_t now);

/* A daemon serves again: ends the patrol, and has every life thread reconnect. */
void patrol_dismiss(struct patrol *patrol);

static inline bool patrol_is_out(struct patrol *patrol)
{
    return atomic_load(&patrol->alive);
}

/* ---- What the catalog and the life words show. A reference or a blame may be nonsense. ---- */

/* Whether `blame` names a member that has ended as it says, and is not yet gone. */
bool patrol_confirms(const struct catalog_header *catalog, struct arena_header *arena,
                     uint64_t blame);

/* A blame if `handle` is on `object` and its member has died with it open, and otherwise 0. */
uint64_t patrol_find_death(const struct catalog_header *catalog, struct arena_header *arena,
                           uint32_t handle, const struct object_record *object);

/* The patrol's `end`, if it is that of a vital member of `epoch` or a later one; otherwise 0. */
uint64_t patrol_find_end(const struct catalog_header *catalog, struct arena_header *arena,
                         uint32_t epoch);
