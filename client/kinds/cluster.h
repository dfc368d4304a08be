/* What the barriers and onces of a cluster do otherwise; see shm/cluster.h. */
#pragma once

#include "client/core/open.h"
#include "client/core/wait.h"
#include "shm/cluster.h"

/*
 * As handle_open(). With SHMSYNC_CLUSTER it opens `kind` in place of the request's, unless the
 * daemon is a cluster by itself, and then calls cluster_await().
 */
int cluster_open(shmsync_space *space, const struct open_request *open, enum object_kind kind,
                 size_t struct_size, bool (*is_known)(const struct handle *handle), void *out);

/*
 * Waits until the bridge has told the cell what etcd knows of it, but only for the connect timeout:
 * an outage of etcd must not fail an open.
 */
void cluster_await(const struct handle *handle, bool (*is_known)(const struct handle *handle));

/* Appends to a timeout's message what keeps this host from the others, if anything does. */
void cluster_explain(const struct handle *handle, char *message);

/* Fails with EINVAL, if the handle is the cluster's. */
int cluster_refuse(const struct handle *handle, const char *what);

static inline bool handle_spans_hosts(const struct handle *handle)
{
    return UNLIKELY(kind_spans_hosts(handle->kind));
}
