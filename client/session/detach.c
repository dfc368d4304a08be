/* A member's own end, clean or not, and the cancelling of its waits. */
#include "client/core/handle.h"
#include "client/session/ending.h"
#include "client/session/life_thread.h"
#include "shm/life.h"

void shmsync_detach(shmsync_space *space)
{
    if (!space)
        return;

    if (atomic_fetch_and(space->gate, ~GATE_ATTACHED) & GATE_ATTACHED) {
        ending_excuse(space);
        const struct gpu_hooks *gpu = atomic_load(&space->gpu_hooks);
        if (gpu)
            gpu->leave(space);
        handles_leave(space);
        atomic_store(&space->cell->detached, true);
        handles_wake(space);
        life_thread_stop(space, atomic_load(&space->abandoned) ? LIFE_DIED : LIFE_LEFT);
        space_tidy_gpu(space);
    }
    space_release_or_free(space);
}

void shmsync_abandon(shmsync_space *space, const char *reason)
{
    if (space && (atomic_load(space->gate) & GATE_ATTACHED) &&
        !atomic_exchange(&space->abandoned, true)) {
        ending_excuse(space);
        space_send_reason(space, WIRE_FAIL, NULL, reason);
    }
    shmsync_detach(space);
}

void binding_report_failure(shmsync_space *space, const char *reason, uint32_t exit_status)
{
    if (space_check(space) < 0 || atomic_exchange(&space->abandoned, true))
        return;
    ending_excuse(space);
    atomic_store(&space->cell->exit_status, exit_status);
    if (reason)
        space_send_reason(space, WIRE_FAIL, NULL, reason);
    shmsync_report_crash(space, 0);
    shmsync_cancel(space);
}

void shmsync_report_crash(shmsync_space *space, int signal)
{
    if (!space || !(atomic_load(space->gate) & GATE_ATTACHED))
        return;
    ending_excuse(space);
    atomic_store(&space->cell->crash_signal, signal > 0 ? (uint32_t)signal : 0);
    life_end(space->cell, atomic_load(&space->life_thread.life), LIFE_DIED);
}

int shmsync_cancel(shmsync_space *space)
{
    int result = space_check(space);
    if (result < 0)
        return result;

    atomic_fetch_or(space->gate, GATE_CANCELLED);
    atomic_fetch_add(&space->cancels, 1);
    handles_wake(space);
    return 0;
}

int shmsync_cancel_clear(shmsync_space *space)
{
    int result = space_check(space);
    if (result == 0)
        atomic_fetch_and(space->gate, ~GATE_CANCELLED);
    return result;
}
