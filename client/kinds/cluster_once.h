/* The steps in which a cluster's once differs from a host's; see shm/cluster.h. */
#pragma once

#include "client/kinds/cluster.h"

/* For cluster_await(). */
bool cluster_once_is_known(const struct handle *handle);

/* For the step of a wait to begin: whether this host may go on from the vacant `state`. If not, it
 * asks. */
bool cluster_once_may_begin(struct wait *wait, uint64_t state);

/* Returns SHMSYNC_CHOSEN if it has moved `generation` to ONCE_CLEANING, or 0 if another has. */
int cluster_once_await_reset(struct handle *handle, uint64_t generation);

/* Writes the value, unless an earlier call has, and asks for `next`. Hold the ownership mutex. */
void cluster_once_propose(struct handle *handle, uint64_t next, const void *value, size_t size);

/* Waits until etcd has the outcome of that attempt. */
int cluster_once_await_outcome(struct handle *handle, uint64_t attempt);
