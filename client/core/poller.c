/*
 * All the work happens in shmsync_poller_next(), on the caller's thread: it steps the waits that
 * are due, which are those that are new and those that a wake may be for (dispatch.h).
 *
 * No wake is lost. next() returns 0 only after it has emptied the eventfd, armed the member's door
 * and then looked for wakes once more. Any later one reaches the relay, which makes it readable.
 */
#include "client/core/poller.h"

#include <search.h>
#include <string.h>
#include <sys/eventfd.h>

#include "client/base/thread.h"
#include "client/core/dispatch.h"
#include "client/core/members.h"
#include "client/core/relay.h"

TAILQ_HEAD(task_list, task);

struct shmsync_poller {
    shmsync_space *space;
    struct relay relay;
    bool offers;   /* see binding_poller_open() */
    uint32_t task; /* whose the next wait is, if a binding has said so */

    /* Under the space's poll mutex. */
    LIST_ENTRY(shmsync_poller) link;
    void *tasks; /* a tsearch() tree, by tag and number */
    uint64_t last_number;
    struct task_list due;
    struct task_list timed; /* to be due at the alarm */
    bool readable;          /* the eventfd is known to be */
};

static int poller_check(const shmsync_poller *poller)
{
    if (!poller)
        return fail_null("the poller");
    return space_is_forked(poller->space) ? space_check(poller->space) : 0;
}

/* ---- Tasks ---- */

/* Tags may repeat. A key whose number is 0 finds any task with its tag. */
static int task_compare(const void *left, const void *right)
{
    const struct task *key = left;
    const struct task *task = right;
    return key->tag != task->tag || !key->number ? COMPARE(key->tag, task->tag)
                                                 : COMPARE(key->number, task->number);
}

static struct task *task_find(const shmsync_poller *poller, uint64_t tag)
{
    struct task **found = tfind(&(struct task){.tag = tag}, &poller->tasks, task_compare);
    return found ? *found : NULL;
}

/* `list` may be NULL. */
static void task_move(struct task *task, struct task_list *list, bool to_front)
{
    if (task->list)
        TAILQ_REMOVE(task->list, task, link);
    task->list = list;
    if (list && to_front)
        TAILQ_INSERT_HEAD(list, task, link);
    else if (list)
        TAILQ_INSERT_TAIL(list, task, link);
}

static void task_make_due(shmsync_poller *poller, struct task *task, bool first)
{
    if (first || task->list != &poller->due)
        task_move(task, &poller->due, first);
    if (!poller->readable)
        eventfd_write(poller->relay.fd, 1);
    poller->readable = true;
}

static void on_wake(struct task *task)
{
    task_make_due(task->group->poller, task, false);
}

/* The next of its group goes ahead of any newcomer, so that a lock's waits keep their order. */
static void task_release_handle(shmsync_poller *poller, struct task *task, bool completed)
{
    if (!task->group)
        return;

    bool led = task->place == 0 || task->group->offered == task;
    if (task->wait.type)
        wait_finish(&task->wait, completed);
    struct task *next = group_remove(task);
    if (next && led)
        task_make_due(poller, next, true);
}

static void task_free(shmsync_poller *poller, struct task *task, bool completed)
{
    task_release_handle(poller, task, completed);
    task_move(task, NULL, false);
    tdelete(task, &poller->tasks, task_compare);
    free(task);
}

static int task_add(shmsync_poller *poller, const struct task *model)
{
    shmsync_space *space = poller->space;
    struct task *task = malloc(sizeof(*task));
    if (!task)
        return FAIL_ERRNO(ENOMEM, "cannot start the wait");
    *task = *model;
    task->cancels = atomic_load(&space->cancels);
    task->wait.pollable = true;

    LOCKED(&space->poll_mutex);
    task->number = ++poller->last_number;
    task->wait.task = poller->task ?: (uint32_t)task->number | 1U << 31;
    if (!tsearch(task, &poller->tasks, task_compare) || !group_add(space, poller, task)) {
        task_free(poller, task, false);
        return FAIL_ERRNO(ENOMEM, "cannot start the wait");
    }
    if (task->wait.type)
        wait_note(&task->wait, clock_now());
    dispatch_collect(space, on_wake); /* the older waits come first */
    task_make_due(poller, task, false);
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
    return result < 0 ? result : task_add(poller, &(struct task){.tag = tag, .wait = *wait});
}

int shmsync_poller_watch_members(shmsync_poller *poller, uint64_t tag)
{
    int result = poller ? space_check(poller->space) : fail_null("the poller");
    if (result < 0)
        return result;

    uint64_t next = atomic_load(&poller->space->catalog->event_count);
    return task_add(poller, &(struct task){.tag = tag, .next_event = next});
}

int shmsync_poller_watch_end(shmsync_poller *poller, uint64_t tag)
{
    int result = poller ? space_check(poller->space) : fail_null("the poller");
    return result < 0 ? result : task_add(poller, &(struct task){.tag = tag, .awaits_end = true});
}

/* ---- Stepping ---- */

static int task_look(shmsync_poller *poller, struct task *task, shmsync_event *event)
{
    if (task->wait.type)
        return wait_step_checked(&task->wait, task->cancels);
    int result = wait_check_member(poller->space, task->cancels);
    if (result == 0 && task->awaits_end)
        return space_has_ended(poller->space) ? space_fail_ended(poller->space) : WAIT_PENDING;
    return result < 0 ? result : members_next_event(poller->space, &task->next_event, event);
}

static int task_step(shmsync_poller *poller, struct task *task, shmsync_event *event)
{
    if (!task->group)
        return FAIL(SHMSYNC_ECLOSED, "the handle was closed or renewed during the wait");

    int result = task_look(poller, task, event);
    if (result == WAIT_PENDING && group_stays_armed(task->group))
        return result;
    if (result == WAIT_PENDING && group_arm(poller->space, task->group))
        result = relay_hear_bell(&poller->relay) < 0 ? SHMSYNC_ESYSTEM : WAIT_PENDING;
    if (result == WAIT_PENDING)
        result = task_look(poller, task, event);

    /* A group makes one offer at a time, so that a free permit does not wake every task. */
    if (result == WAIT_OFFER && task->group->offered)
        return WAIT_PENDING;
    if (result == WAIT_OFFER)
        task->group->offered = task;
    return result;
}

/* Steps the task, and returns whether it has something to report. */
static bool task_run_or_free(shmsync_poller *poller, struct task *task, bool peeking,
                             shmsync_event *event)
{
    task->wait.peeking = peeking;
    int result = task_step(poller, task, event);
    if (result == WAIT_PENDING) {
        bool timed = task->wait.retry_at && task->place == 0;
        task_move(task, timed ? &poller->timed : NULL, false);
        if (timed)
            relay_set_alarm(&poller->relay, task->wait.retry_at);
        return false;
    }

    event->tag = task->tag;
    event->result = result;
    event->permit = result < 0 ? 0 : task->wait.permit;
    if (result < 0 || (task->wait.type && result != WAIT_OFFER))
        task_free(poller, task, result >= 0);
    return true;
}

static bool poller_run_due(shmsync_poller *poller, shmsync_event *event)
{
    for (struct task *task; (task = TAILQ_FIRST(&poller->due));) {
        if (task->group && task->group->offered == task)
            task_move(task, NULL, false);
        else if (task_run_or_free(poller, task, poller->offers, event))
            return true;
    }
    return false;
}

static void poller_collect(shmsync_poller *poller)
{
    dispatch_collect(poller->space, on_wake);
    if (atomic_exchange(&poller->relay.alarm_rang, false)) {
        while (!TAILQ_EMPTY(&poller->timed))
            task_make_due(poller, TAILQ_FIRST(&poller->timed), false);
    }
}

int shmsync_poller_next(shmsync_poller *poller, shmsync_event *event)
{
    int result = event ? poller_check(poller) : fail_null("the place for the event");
    if (result < 0)
        return result;

    LOCKED(&poller->space->poll_mutex);
    memset(event, 0, sizeof(*event));
    bool readable = poller->readable;
    poller->readable = true; /* saves a write: the caller goes on until it gets 0 */
    bool found = poller_run_due(poller, event);
    if (!found) {
        poller_collect(poller);
        found = poller_run_due(poller, event);
    }
    poller->readable = readable;
    if (found)
        return 1;

    /* If more is due by now, the loop gets its turn first, and comes back for it. */
    eventfd_t count;
    eventfd_read(poller->relay.fd, &count);
    poller->readable = false;
    atomic_fetch_or(&poller->space->cell->door, SLEEP_ARMED);
    poller_collect(poller);
    return 0;
}

int binding_poller_take(shmsync_poller *poller, uint64_t tag, shmsync_event *event)
{
    LOCKED(&poller->space->poll_mutex);
    struct task *task = task_find(poller, tag);
    if (!task)
        return 0;

    if (task->group && task->group->offered == task) {
        task->group->offered = NULL;
        if (task->place)
            task_make_due(poller, task->group->heap[0], true);
    }
    return task_run_or_free(poller, task, false, event);
}

int shmsync_poller_cancel(shmsync_poller *poller, uint64_t tag)
{
    int result = poller_check(poller);
    if (result < 0)
        return result;

    LOCKED(&poller->space->poll_mutex);
    struct task *task = task_find(poller, tag);
    if (!task)
        return FAIL(SHMSYNC_ENOENT, "the poller has no wait with tag %lu", tag);
    for (; task; task = task_find(poller, tag))
        task_free(poller, task, false);
    return 0;
}

void pollers_forget(struct handle *handle)
{
    if (!atomic_load(&handle->polled))
        return;

    LOCKED(&handle->space->poll_mutex);
    for (struct group *group; (group = LIST_FIRST(&handle->groups));) {
        shmsync_poller *poller = group->poller;
        struct task *task = group->heap[0];
        task_release_handle(poller, task, false);
        task_move(task, NULL, false);
        task_make_due(poller, task, false);
    }
}

int pollers_hear_bell(shmsync_space *space)
{
    LOCKED(&space->poll_mutex);
    int result = 0;

    for (shmsync_poller *poller = space->dispatch ? LIST_FIRST(&space->dispatch->pollers) : NULL;
         poller && result == 0; poller = LIST_NEXT(poller, link))
        result = relay_hear_bell(&poller->relay);
    return result;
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

    LOCKED(&space->poll_mutex);
    if (!space->dispatch)
        space->dispatch = calloc(1, sizeof(*space->dispatch));
    shmsync_poller *poller = space->dispatch ? calloc(1, sizeof(*poller)) : NULL;
    if (!poller)
        return FAIL_ERRNO(ENOMEM, "cannot make a poller");
    result = relay_open(&poller->relay, space);
    if (result < 0) {
        free(poller);
        return result;
    }

    poller->space = space;
    TAILQ_INIT(&poller->due);
    TAILQ_INIT(&poller->timed);
    space_retain(space);
    LIST_INSERT_HEAD(&space->dispatch->pollers, poller, link);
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

void binding_poller_set_task(shmsync_poller *poller, uint32_t task)
{
    poller->task = task;
}

void shmsync_poller_close(shmsync_poller *poller)
{
    if (!poller)
        return;

    if (!space_is_forked(poller->space)) {
        LOCKED(&poller->space->poll_mutex);
        while (poller->tasks)
            task_free(poller, *(struct task **)poller->tasks, false);
        LIST_REMOVE(poller, link);
    }
    relay_close(&poller->relay);
    space_release_or_free(poller->space);
    free(poller);
}

int shmsync_poller_fd(shmsync_poller *poller)
{
    int result = poller_check(poller);
    return result < 0 ? result : poller->relay.fd;
}
