#include "client/kinds/cluster_once.h"

/* Even a wait without time has to let etcd say whose the attempt is. */
#define LEAST_PATIENCE SECOND

static struct cluster_once_cell *cell_of(const struct handle *handle)
{
    return handle->cell;
}

static uint64_t state_of(const struct handle *handle)
{
    return atomic_load(&cell_of(handle)->once.object.state);
}

bool cluster_once_is_known(const struct handle *handle)
{
    return atomic_load(&cell_of(handle)->known);
}

/* The bridge counts the waits that are noted, so each tells it when it has been. */
static void wait_announce(struct wait *wait)
{
    if (wait->since && !wait->announced)
        bridge_ring(wait->handle->arena);
    wait->announced = wait->since;
}

bool cluster_once_may_begin(struct wait *wait, uint64_t state)
{
    wait_announce(wait);
    if (!once_is_vacant(state))
        return false;
    if (!wait->allowed_until)
        wait->allowed_until = clock_now() + LEAST_PATIENCE;
    return atomic_load(&cell_of(wait->handle)->grant) == grant_to_begin(once_attempt(state) + 1);
}

static void explain(struct wait *wait, char *message)
{
    cluster_explain(wait->handle, message);
}

/* ---- Resetting ---- */

/* A caller that has its grant is counted until it has made use of that. */
static int step_reset(struct wait *wait)
{
    struct cluster_once_cell *cell = cell_of(wait->handle);
    uint64_t state = state_of(wait->handle);

    if (!once_is_finished(state, wait->target))
        return 0;
    if (atomic_load(&cell->grant) == grant_to_reset(wait->target))
        return once_move(&cell->once, state, ONCE_CLEANING, wait->handle->ref) ? SHMSYNC_CHOSEN : 0;
    uint64_t asked = atomic_load(&cell->resetting);
    while (asked < wait->target &&
           !atomic_compare_exchange_weak(&cell->resetting, &asked, wait->target))
        continue;
    wait_announce(wait);
    return WAIT_PENDING;
}

static void give_up(struct wait *wait)
{
    bridge_ring(wait->handle->arena);
}

int cluster_once_await_reset(struct handle *handle, uint64_t generation)
{
    static const struct wait_type type = {
        .goal = GOAL_BEGIN, .step = step_reset, .give_up = give_up, .explain = explain};
    return wait_run(&(struct wait){.type = &type, .handle = handle, .target = generation},
                    SHMSYNC_FOREVER);
}

/* ---- Publishing ---- */

void cluster_once_propose(struct handle *handle, uint64_t next, const void *value, size_t size)
{
    struct cluster_once_cell *cell = cell_of(handle);

    if (once_attempt(atomic_load(&cell->proposal)) != once_attempt(next)) {
        once_write(&cell->once, value, size);
        atomic_store(&cell->proposal, next);
    }
    bridge_ring(handle->arena);
}

static int step_outcome(struct wait *wait)
{
    uint64_t state = state_of(wait->handle);

    if (once_attempt(atomic_load(&cell_of(wait->handle)->proposal)) != wait->target)
        return 0;
    if (once_attempt(state) != wait->target || !once_is_vacant(state))
        return WAIT_PENDING;
    return FAIL(SHMSYNC_EPERM, "the attempt at once '%s' was given up before etcd had its value",
                handle_name(wait->handle));
}

int cluster_once_await_outcome(struct handle *handle, uint64_t attempt)
{
    static const struct wait_type type = {
        .goal = GOAL_PUBLISH, .step = step_outcome, .explain = explain};
    return wait_run(&(struct wait){.type = &type, .handle = handle, .target = attempt},
                    SHMSYNC_FOREVER);
}
