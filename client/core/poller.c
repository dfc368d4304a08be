/*
 * All the work happens in shmsync_poller_next(), on the caller's thread: it passes over the waits,
 * arms the member's bell tone for each, and runs its step. The poller's own thread only turns a
 * ring of that tone into a readable eventfd, so it never owns anything that a cancel would have
 * to give back.
 *
 * No wake is lost. A pass starts by reading the tone's count, and next() returns 0 only if it
 * has emptied the eventfd and then found that count unchanged. Any later ring makes it readable.
 */
#include "client/core/poller.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "client/base/thread.h"
#include "client/core/members.h"

enum task_kind {
    TASK_WAIT,
    TASK_CLOSED, /* a wait whose handle has gone */
    TASK_MEMBERS,
};

struct task {
    TAILQ_ENTRY(task) link;
    enum task_kind kind;
    uint64_t tag;
    uint32_t cancels;
    bool offered; /* passes leave it alone until the offer is taken up */
    struct wait wait;
    uint64_t next_event;
};

struct shmsync_poller {
    shmsync_space *space;
    int fd;
    bool offers; /* see binding_poller_open() */
    pthread_t thread;
    _Atomic bool stopping;
    _Atomic bool stale;       /* a pass is due although the bell has not rung */
    _Atomic int64_t alarm;    /* when that will be so */
    _Atomic uint32_t started; /* a futex */

    /* Under the space's poll mutex. */
    LIST_ENTRY(shmsync_poller) link;
    TAILQ_HEAD(, task) tasks;
    struct task *position; /* in the pass that is under way */
    uint32_t rings;        /* when that pass began */
};

static struct bell *poller_bell(const shmsync_poller *poller)
{
    return &poller->space->arena->bell;
}

static void poller_nudge_thread(shmsync_poller *poller)
{
    bell_ring(poller_bell(poller), 1U << poller->space->tone);
}

static void poller_demand_pass(shmsync_poller *poller)
{
    atomic_store(&poller->stale, true);
    eventfd_write(poller->fd, 1);
}

static void *poller_run(void *argument)
{
    shmsync_poller *poller = argument;
    unsigned tone = poller->space->tone;
    uint32_t rings = bell_rings(poller_bell(poller), tone);

    prctl(PR_SET_NAME, "shmsync-poller");
    thread_report(&poller->started, true);
    while (!atomic_load(&poller->stopping)) {
        int64_t alarm = atomic_load(&poller->alarm);
        if (bell_sleep(poller_bell(poller), tone, rings, alarm) == -ETIMEDOUT) {
            atomic_compare_exchange_strong(&poller->alarm, &alarm, NEVER);
            atomic_store(&poller->stale, true);
        }
        rings = bell_rings(poller_bell(poller), tone);
        eventfd_write(poller->fd, 1);
    }
    return NULL;
}

static void poller_set_alarm(shmsync_poller *poller, int64_t when)
{
    if (when && when < atomic_load(&poller->alarm)) {
        atomic_store(&poller->alarm, when);
        poller_nudge_thread(poller);
    }
}

static int poller_check(const shmsync_poller *poller)
{
    if (!poller)
        return fail_null("the poller");
    return space_is_forked(poller->space) ? space_check(poller->space) : 0;
}

/* ---- Tasks ---- */

/* A handle makes one offer at a time, so that a free permit does not wake every task. */
static int task_offer(shmsync_poller *poller, struct task *task)
{
    if (task->wait.handle->offered == poller)
        return WAIT_PENDING;
    task->wait.handle->offered = poller;
    task->offered = true;
    return WAIT_OFFER;
}

static void task_end_offer(shmsync_poller *poller, struct task *task)
{
    if (!task->offered)
        return;
    task->offered = false;
    if (task->wait.handle->offered == poller)
        task->wait.handle->offered = NULL;
    if (atomic_load(&task->wait.handle->polled) > 1)
        poller_demand_pass(poller);
}

static void task_release_handle(shmsync_poller *poller, struct task *task, bool completed)
{
    if (task->kind != TASK_WAIT)
        return;
    task_end_offer(poller, task);
    wait_finish(&task->wait, completed);
    atomic_fetch_sub(&task->wait.handle->polled, 1);
    task->kind = TASK_CLOSED;
}

static void task_free(shmsync_poller *poller, struct task *task)
{
    if (poller->position == task)
        poller->position = TAILQ_NEXT(task, link);
    task_release_handle(poller, task, false);
    TAILQ_REMOVE(&poller->tasks, task, link);
    free(task);
}

static int task_add(shmsync_poller *poller, const struct task *model)
{
    struct task *task = malloc(sizeof(*task));
    if (!task)
        return FAIL_ERRNO(ENOMEM, "cannot start the wait");
    *task = *model;
    task->cancels = atomic_load(&poller->space->cancels);

    LOCKED(&poller->space->poll_mutex);
    if (task->kind == TASK_WAIT) {
        task->wait.pollable = true;
        atomic_fetch_add(&task->wait.handle->polled, 1);
        wait_note(&task->wait, clock_now());
    }
    TAILQ_INSERT_TAIL(&poller->tasks, task, link);
    poller_demand_pass(poller);
    return 0;
}

int poller_check_handle(const shmsync_poller *poller, const struct handle *handle)
{
    if (!poller)
        return fail_null("the poller");
    if (poller->space != handle->space)
        return FAIL(SHMSYNC_EINVAL, "the poller and %s '%s' are different members'",
                    handle_kind(handle), handle_name(handle));
    return 0;
}

int poller_start(shmsync_poller *poller, const struct wait *wait, uint64_t tag)
{
    int result = poller_check_handle(poller, wait->handle);
    if (result < 0)
        return result;
    return task_add(poller, &(struct task){.kind = TASK_WAIT, .tag = tag, .wait = *wait});
}

int shmsync_poller_watch_members(shmsync_poller *poller, uint64_t tag)
{
    int result = poller ? space_check(poller->space) : fail_null("the poller");
    if (result < 0)
        return result;

    uint64_t next = atomic_load(&poller->space->catalog->event_count);
    return task_add(poller, &(struct task){.kind = TASK_MEMBERS, .tag = tag, .next_event = next});
}

static int task_step_wait(shmsync_poller *poller, struct task *task)
{
    struct wait *wait = &task->wait;

    int result = wait_step_checked(wait, task->cancels);
    if (result == WAIT_PENDING) {
        wake_arm_tone(wait->handle->cell, poller->space->tone);
        result = wait_step_checked(wait, task->cancels);
    }
    if (result == WAIT_OFFER)
        return task_offer(poller, task);
    if (result == WAIT_PENDING)
        poller_set_alarm(poller, wait->retry_at);
    else
        task_release_handle(poller, task, result >= 0);
    return result;
}

static int task_step(shmsync_poller *poller, struct task *task, shmsync_event *event)
{
    shmsync_space *space = poller->space;

    if (task->kind == TASK_CLOSED)
        return FAIL(SHMSYNC_ECLOSED, "the handle was closed or renewed during the wait");
    if (task->kind == TASK_WAIT)
        return task_step_wait(poller, task);

    wake_arm_tone(&space->arena->membership, space->tone);
    int result = wait_check_member(space, task->cancels);
    return result < 0 ? result : members_next_event(space, &task->next_event, event);
}

/* Steps the task, and returns whether it has something to report. That may free it. */
static bool task_run(shmsync_poller *poller, struct task *task, bool peeking, shmsync_event *event)
{
    task->wait.peeking = peeking;
    int result = task_step(poller, task, event);
    if (result == WAIT_PENDING)
        return false;

    event->tag = task->tag;
    event->result = result;
    event->permit = result < 0 ? 0 : task->wait.permit;
    if (result < 0 || (task->kind != TASK_MEMBERS && result != WAIT_OFFER))
        task_free(poller, task);
    return true;
}

/* Goes on with the pass until a task has something to report. */
static bool poller_pass(shmsync_poller *poller, shmsync_event *event)
{
    for (struct task *task; (task = poller->position);) {
        if (!task->offered && task_run(poller, task, poller->offers, event))
            return true;
        poller->position = TAILQ_NEXT(task, link);
    }
    return false;
}

static bool poller_start_pass(shmsync_poller *poller)
{
    uint32_t rings = bell_rings(poller_bell(poller), poller->space->tone);
    if (!atomic_exchange(&poller->stale, false) && rings == poller->rings)
        return false;
    poller->rings = rings;
    poller->position = TAILQ_FIRST(&poller->tasks);
    return true;
}

int shmsync_poller_next(shmsync_poller *poller, shmsync_event *event)
{
    int result = event ? poller_check(poller) : fail_null("the place for the event");
    if (result < 0)
        return result;

    LOCKED(&poller->space->poll_mutex);
    memset(event, 0, sizeof(*event));
    if (poller_pass(poller, event) || (poller_start_pass(poller) && poller_pass(poller, event)))
        return 1;

    /* If more is due by now, the loop gets its turn first, and comes back for it. */
    eventfd_t count;
    eventfd_read(poller->fd, &count);
    if (poller_start_pass(poller))
        eventfd_write(poller->fd, 1);
    return 0;
}

int binding_poller_take(shmsync_poller *poller, uint64_t tag, shmsync_event *event)
{
    struct task *task;
    LOCKED(&poller->space->poll_mutex);

    TAILQ_FOREACH(task, &poller->tasks, link) {
        if (task->tag == tag) {
            task_end_offer(poller, task);
            return task_run(poller, task, false, event);
        }
    }
    return 0;
}

int shmsync_poller_cancel(shmsync_poller *poller, uint64_t tag)
{
    int result = poller_check(poller);
    if (result < 0)
        return result;

    LOCKED(&poller->space->poll_mutex);
    bool found = false;
    for (struct task *task = TAILQ_FIRST(&poller->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        if (task->tag == tag) {
            task_free(poller, task);
            found = true;
        }
    }
    return found ? 0 : FAIL(SHMSYNC_ENOENT, "the poller has no wait with tag %lu", tag);
}

void pollers_forget(struct handle *handle)
{
    if (!atomic_load(&handle->polled))
        return;

    LOCKED(&handle->space->poll_mutex);
    shmsync_poller *poller;
    LIST_FOREACH(poller, &handle->space->pollers, link) {
        struct task *task;
        TAILQ_FOREACH(task, &poller->tasks, link) {
            if (task->kind == TASK_WAIT && task->wait.handle == handle) {
                task_release_handle(poller, task, false);
                poller_demand_pass(poller);
            }
        }
    }
}

/* ---- Opening and closing ---- */

int shmsync_poller_open(shmsync_space *space, shmsync_poller **out)
{
    if (!out)
        return fail_null("the place for the result");
    *out = NULL;
    int result = space_check(space);
    if (result < 0)
        return result;

    AUTO_CLOSE int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    shmsync_poller *poller = fd < 0 ? NULL : malloc(sizeof(*poller));
    if (!poller)
        return FAIL_ERRNO(errno, "cannot make a poller");
    *poller = (shmsync_poller){.space = space, .fd = fd, .alarm = NEVER};
    TAILQ_INIT(&poller->tasks);

    result = thread_start(&poller->thread, poller_run, poller, &poller->started);
    if (result < 0) {
        free(poller);
        return result;
    }
    fd_take(&fd);
    space_retain(space);
    LOCKED(&space->poll_mutex);
    LIST_INSERT_HEAD(&space->pollers, poller, link);
    *out = poller;
    return 0;
}

int binding_poller_open(shmsync_space *space, shmsync_poller **out)
{
    int result = shmsync_poller_open(space, out);
    if (result == 0)
        (*out)->offers = true;
    return result;
}

static void poller_stop(shmsync_poller *poller)
{
    atomic_store(&poller->stopping, true);
    poller_nudge_thread(poller);
    pthread_join(poller->thread, NULL);

    LOCKED(&poller->space->poll_mutex);
    for (struct task *task = TAILQ_FIRST(&poller->tasks), *next; task; task = next) {
        next = TAILQ_NEXT(task, link);
        task_free(poller, task);
    }
    LIST_REMOVE(poller, link);
}

void shmsync_poller_close(shmsync_poller *poller)
{
    if (!poller)
        return;
    if (!space_is_forked(poller->space))
        poller_stop(poller);
    close(poller->fd);
    space_release_or_free(poller->space);
    free(poller);
}

int shmsync_poller_fd(shmsync_poller *poller)
{
    int result = poller_check(poller);
    return result < 0 ? result : poller->fd;
}
