#include "client/kinds/cluster.h"

#include <string.h>

#define LOOK_FOR_BRIDGE (5 * MILLISECOND)

/* A job and its bridge are often started together. */
static int bridge_await(shmsync_space *space, const char *name)
{
    struct timespec pause = timespec_of(LOOK_FOR_BRIDGE);
    int64_t deadline = deadline_after(clock_now(), space->link.timeout);

    while (!space_is_bridged(space->catalog, space->arena) &&
           (atomic_load(&space->link.features) & FEATURE_CLUSTER)) {
        if (space_has_ended(space))
            return space_fail_ended(space);
        if (clock_now() >= deadline && !atomic_load(&space->arena->bridge.present))
            return FAIL(
                SHMSYNC_ENOENT,
                "'%s' is to span a cluster, and space '%s' has no bridge of its own; start the job "
                "with shmsync run --etcd, or start shmsync bridge beside it, and give either that "
                "--space",
                name, space->name);
        if (clock_now() >= deadline)
            break; /* it is still joining */
        nanosleep(&pause, NULL);
    }
    return 0;
}

void cluster_await(const struct handle *handle, bool (*is_known)(const struct handle *handle))
{
    int64_t deadline = deadline_after(clock_now(), handle->space->link.timeout);

    while (!is_known(handle) && clock_now() < deadline) {
        uint32_t ticket = wake_arm(handle->cell);
        if (space_has_ended(handle->space))
            return;
        if (!is_known(handle))
            wake_sleep(handle->cell, ticket, deadline);
    }
}

int cluster_open(shmsync_space *space, const struct open_request *open, enum object_kind kind,
                 size_t struct_size, bool (*is_known)(const struct handle *handle), void *out)
{
    struct open_request plain = *open;
    struct handle *handle = NULL;

    plain.flags &= ~SHMSYNC_CLUSTER;
    if (!(open->flags & SHMSYNC_CLUSTER) || !out || !open->name || space_check(space) < 0 ||
        atomic_load(&space->arena->bridge.one_host))
        return handle_open(space, &plain, struct_size, out);

    plain.kind = kind;
    int result =
        bridge_await(space, open->name) ?: handle_open(space, &plain, struct_size, &handle);
    memcpy(out, &handle, sizeof(void *));
    if (handle)
        cluster_await(handle, is_known);
    return result;
}

void cluster_explain(const struct handle *handle, char *message)
{
    const struct bridge_cell *bridge = &handle->arena->bridge;

    if (!atomic_load(&bridge->present))
        text_append(message, MESSAGE_SIZE, "; this host's bridge is not running");
    else if (atomic_load(&bridge->cut_off))
        text_append(message, MESSAGE_SIZE, "; this host's bridge cannot reach etcd");
}

int cluster_refuse(const struct handle *handle, const char *what)
{
    if (!handle_spans_hosts(handle))
        return 0;
    return FAIL(SHMSYNC_EINVAL, "once '%s' spans a cluster, and cannot %s", handle_name(handle),
                what);
}
