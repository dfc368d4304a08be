#include "client/session/ending.h"

#include "client/base/thread.h"
#include "client/core/wait.h"

#define KILLED_STATUS (128 + SIGKILL)

/*
 * Sleeps, if `look` gives 0. Every join wakes the membership's bed, so this sleeps in its line,
 * which is woken only if the space may have ended. A daemon of 0.1 does not know that, and a
 * sleep in a line is not interruptible.
 */
static int ending_sleep(shmsync_space *space, int (*look)(shmsync_space *space, uint32_t cancels),
                        uint32_t cancels, int64_t until)
{
    struct object_cell *bed = &space->arena->membership;
    int woken = 0;

    atomic_fetch_add(&space->awaiting_end, 1);
    uint32_t armed = line_join(bed, space->member);
    bool in_line = (atomic_load(&space->link.features) & FEATURE_HINTS) &&
                   !(space->flags & SHMSYNC_INTERRUPTIBLE);
    if (!in_line)
        armed = wake_arm(bed);
    if (look(space, cancels) == 0)
        woken =
            in_line ? line_sleep(bed, armed, space->member, until) : wake_sleep(bed, armed, until);
    atomic_fetch_sub(&space->awaiting_end, 1);
    return woken;
}

/* ---- Waiting ---- */

static int ending_look(shmsync_space *space, uint32_t cancels)
{
    return wait_check_member(space, cancels)
               ?: space_has_ended(space) ? space_fail_ended(space)
                                         : 0;
}

static int ending_wait(shmsync_space *space, int64_t deadline)
{
    const struct binding *binding = &space->link.binding;
    bool interruptible = space->flags & SHMSYNC_INTERRUPTIBLE;
    bool asks = binding->interrupted;
    uint32_t cancels = atomic_load(&space->cancels);

    for (int result;;) {
        if ((result = ending_look(space, cancels)) < 0)
            return result;
        int64_t now = clock_now();
        if (now >= deadline)
            return FAIL(SHMSYNC_ETIMEDOUT, "timed out: space '%s' has not ended", space->name);

        int64_t until = MIN(deadline, asks ? now + BINDING_POLL : DISTANT_DEADLINE);
        int woken = ending_sleep(space, ending_look, cancels, until);
        enum binding_answer answer = asks ? binding->interrupted() : BINDING_NEVER_STOPS;
        if (answer == BINDING_STOP || (woken == -EINTR && interruptible))
            return FAIL(SHMSYNC_EINTR, "a signal interrupted the wait");
        asks = answer == BINDING_GO_ON;
    }
}

int shmsync_wait_ended(shmsync_space *space, int64_t timeout_ns)
{
    int result = space_check(space) ?: timeout_check(timeout_ns);
    if (result < 0)
        return result;

    space_retain(space);
    result = ending_wait(space, deadline_after(clock_now(), timeout_ns));
    space_release_or_free(space);
    return result;
}

/* ---- Exiting ---- */

static int exit_is_settled(shmsync_space *space, uint32_t cancels)
{
    (void)cancels;
    return space_has_ended(space) || atomic_load(&space->excused);
}

/* An excuse is stored before the end that it is for, and so is read after it. */
static void *exit_run(void *argument)
{
    shmsync_space *space = argument;

    pthread_setname_np(pthread_self(), "shmsync-exit");
    thread_report(&space->exit_armed, true);
    while (!exit_is_settled(space, 0))
        ending_sleep(space, exit_is_settled, 0, NEVER);

    bool excused = atomic_load(&space->excused);
    struct timespec grace = timespec_of(atomic_load(&space->exit_grace));
    space_release_or_free(space);
    if (excused)
        return NULL;

    kill(getpid(), SIGTERM);
    while (nanosleep(&grace, &grace) < 0 && errno == EINTR)
        continue;
    kill(getpid(), SIGKILL);
    _exit(KILLED_STATUS); /* the first process of a container ignores that signal from within */
}

int shmsync_exit_with_space(shmsync_space *space, int64_t grace_ns)
{
    pthread_t thread;

    int result = space_check(space);
    if (result < 0)
        return result;
    if (grace_ns < 0)
        return FAIL(SHMSYNC_EINVAL, "the grace is %ld; use 0 or more", grace_ns);

    LOCKED(&space->mutex);
    atomic_store(&space->exit_grace, grace_ns);
    if (atomic_load(&space->exit_armed))
        return 0;
    space_retain(space);
    if ((result = thread_start(&thread, exit_run, space, &space->exit_armed)) < 0)
        space_release_or_free(space);
    else
        pthread_detach(thread);
    return result;
}
