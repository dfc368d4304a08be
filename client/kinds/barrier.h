/* What the two kinds of barrier share. */
#pragma once

#include "client/kinds/cluster.h"

struct shmsync_barrier {
    struct handle handle;
    _Atomic uint64_t arrived;   /* the last round for which this rank has arrived */
    _Atomic uint64_t completed; /* the last round that a wait here has returned */
};

/* The end of either kind's step, once the round is complete. */
static inline int barrier_pass(const struct wait *wait)
{
    uint64_t previous = wait->target - 1;

    if (UNLIKELY(wait->peeking))
        return WAIT_OFFER;
    atomic_compare_exchange_strong(&((shmsync_barrier *)wait->handle)->completed, &previous,
                                   wait->target);
    return 0;
}

/* ---- The steps in which a cluster's barrier differs, from cluster_barrier.c ---- */

extern const struct wait_type wait_for_cluster_round;

/* For cluster_await(). */
bool cluster_barrier_is_known(const struct handle *handle);

/* Fails if the rank is another host's, or if the barrier has ended on another host. */
int cluster_barrier_check_rank(const struct handle *handle);

void cluster_barrier_arrive(const struct handle *handle, uint64_t round);

/* How many ranks are known to have arrived for the present round. */
uint32_t cluster_barrier_count_arrived(const struct handle *handle);
