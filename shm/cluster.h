/*
 * Barriers and onces that span hosts, as members and their bridge share them.
 *
 * etcd decides, and the bridge (client/cli/bridge/) copies between it and these cells. A member
 * only states what it wants, rings the bridge's bell, and waits for the cell to show the decision.
 * All that a bridge knows is in the cells or in etcd, so the next one goes on where a killed one
 * stopped.
 *
 * A barrier has the cell of barrier.h, whose words mean this:
 *
 *   state   a counter of the generation in etcd that this object stands for; 0 until the bridge has
 *           found out. A death, a close or an abort on this host freezes it.
 *   extra   a counter of the rounds that all hosts have completed. The bridge freezes it once etcd
 *           has the barrier's end, so every rank on every host agrees on the last round.
 *   ranks   r + 1 says that it has arrived for round r, and here that is the arrival itself. The
 *           bridge adds RANK_HERE when etcd has given the rank to this host, or else writes
 *           RANK_ELSEWHERE with the other host's arrival.
 *
 * The bridge reads the ranks before `state`, and sends no arrival if that is frozen. A waiter that
 * reads `state` first, and finds it frozen and a rank of this host missing, therefore knows that
 * its round can never be completed, and need not wait for etcd.
 *
 * A once has the cell of once.h, and its members keep to that protocol but for three steps:
 *
 *   beginning    needs `grant` to name that attempt. Waiting to begin is what asks for it.
 *   resetting    needs `grant` likewise, and `resetting` asks for it.
 *   publishing   leaves the state RUNNING, and puts the next one in `proposal`. The bridge makes
 *                that step when etcd has the value, and then clears the proposal.
 *
 * An attempt on another host shows as one that no handle owns.
 */
#pragma once

#include "shm/barrier.h"
#include "shm/futex.h"
#include "shm/kinds.h"
#include "shm/once.h"

#define RANK_HERE (UINT64_C(1) << 62)
#define RANK_ELSEWHERE (UINT64_C(1) << 63)

static inline bool rank_has_arrived(uint64_t word, uint64_t round)
{
    return barrier_has_arrived(counter_count(word), round);
}

struct cluster_once_cell {
    struct once_cell once;
    _Atomic uint64_t grant;
    _Atomic uint64_t resetting; /* a generation */
    _Atomic uint64_t proposal;
    _Atomic bool known; /* the bridge has shown what etcd has */
};

static inline uint64_t grant_to_begin(uint64_t attempt)
{
    return once_state(ONCE_RUNNING, 0, attempt);
}

static inline uint64_t grant_to_reset(uint64_t generation)
{
    return once_state(ONCE_CLEANING, 0, generation);
}

static inline bool kind_spans_hosts(uint32_t kind)
{
    return kind == KIND_CLUSTER_BARRIER || kind == KIND_CLUSTER_ONCE;
}

/* Whether a bridge has joined the space to a cluster. It need not be running. */
static inline bool space_is_bridged(const struct catalog_header *catalog,
                                    struct arena_header *arena)
{
    return atomic_load(&arena->bridge.epoch) == atomic_load(&catalog->epoch);
}

/* Has the bridge look at everything again. Async-signal-safe. */
static inline void bridge_ring(struct arena_header *arena)
{
    futex_change_and_wake(&arena->bridge.bell, FUTEX_OP_ADD, 1);
}
