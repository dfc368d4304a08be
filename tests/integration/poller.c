#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>

#include "tests/support/test.h"

static void check_quiet(shmsync_poller *poller)
{
    shmsync_event event;
    OK(shmsync_poller_next(poller, &event));
    OK(shmsync_poller_next(poller, &event));
}

static void check_event(shmsync_poller *poller, uint64_t tag, int result)
{
    shmsync_event event = await_event(poller);
    CHECK_EQ(event.tag, tag);
    CHECK_EQ(event.result, result);
}

static long thread_count(void)
{
    char command[64];
    snprintf(command, sizeof(command), "ls /proc/%d/task | wc -l", getpid());
    OK(shell(command));
    return strtol(shell_output, NULL, 10);
}

TEST(poller_completes_every_kind_of_wait)
{
    enum {
        SEM,
        VALUE,
        ONCE,
        BUFFER,
        LOCK,
        BARRIER,
        KINDS
    };
    shmsync_space *space = attach("loop", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_sem *sem = open_waiter(space, "s", 0);
    shmsync_buffer *buffer = open_buffer(space, "w", 0);
    const shmsync_view *view;
    pid_t pid;

    CHILD(pid) {
        shmsync_space *own = attach("peer", 0);
        shmsync_sem *out = open_signaler(own, "s", 1, 0);
        shmsync_once *once = open_once(own, "o");
        shmsync_buffer *filled = open_buffer(own, "w", 0);
        shmsync_lock *lock = open_lock(own, "l", 2);
        void *data;

        CHECK(shmsync_once_begin(once, 0) > 0 && shmsync_buffer_begin(filled, 0) > 0);
        CHECK(!shmsync_lock_acquire(lock, 0, NULL) && !shmsync_lock_acquire(lock, 0, NULL));
        OK(shmsync_buffer_allocate(filled, 10, &data));
        step_post();

        step_await(2 + SEM);
        OK(shmsync_sem_signal(out));
        step_await(2 + VALUE);
        OK(shmsync_sem_advance(out, 5));
        step_await(2 + ONCE);
        OK(shmsync_once_publish(once, "", 0));
        step_await(2 + BUFFER);
        OK(shmsync_buffer_publish(filled, NULL, 0));
        step_await(2 + LOCK);
        OK(shmsync_lock_release(lock, 1));
        step_await(2 + BARRIER);
        OK(shmsync_barrier_wait(open_barrier(own, "b", 2, 1, 0), FOREVER));
    }
    step_await(1);
    OK(shmsync_sem_wait_async(sem, poller, SEM));
    OK(shmsync_sem_wait_value_async(sem, 5, poller, VALUE));
    OK(shmsync_once_wait_async(open_once(space, "o"), poller, ONCE));
    OK(shmsync_buffer_wait_async(buffer, poller, BUFFER));
    OK(shmsync_lock_acquire_async(open_lock(space, "l", 2), poller, LOCK));
    OK(shmsync_barrier_wait_async(open_barrier(space, "b", 2, 0, 0), poller, BARRIER));
    CHECK_EQ(status_count("waits"), 5);

    for (uint64_t kind = 0; kind < KINDS; kind++) {
        check_quiet(poller);
        step_post();
        shmsync_event event = await_event(poller);
        CHECK(event.tag == kind && event.result == 0 && event.permit == (kind == LOCK));
    }
    CHECK(shmsync_buffer_view(buffer, &view) == 0 && view->size == 10);
    CHECK_EQ(status_count("waits"), 0);
    child_join(pid);
}

TEST(poller_holds_a_thousand_waits_without_a_thread_for_each)
{
    enum {
        WAITS = 1000
    };
    shmsync_space *space = attach("a", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_sem *sem = open_signaler(space, "s", 1, 0);
    long threads = thread_count();

    for (uint64_t tag = 0; tag < WAITS; tag++)
        OK(shmsync_sem_wait_async(sem, poller, tag));
    check_quiet(poller);
    CHECK_EQ(thread_count(), threads);

    OK(shmsync_sem_add(sem, WAITS - 1));
    for (uint64_t tag = 0; tag < WAITS - 1; tag++)
        check_event(poller, tag, 0);
    check_quiet(poller);
}

TEST(poller_cancel_takes_nothing_even_if_the_wait_could_have_completed)
{
    shmsync_space *space = attach("a", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_lock *holder = open_lock(space, "l", 1);
    shmsync_sem *sem = open_signaler(space, "s", 1, 0);
    shmsync_once *once = open_once(space, "o");
    struct pollfd readable = {.fd = shmsync_poller_fd(poller), .events = POLLIN};

    OK(shmsync_lock_acquire(holder, 0, NULL));
    OK(shmsync_lock_acquire_async(open_lock(space, "l", 1), poller, 7));
    OK(shmsync_sem_wait_async(sem, poller, 7));
    check_quiet(poller);
    OK(shmsync_lock_release(holder, 0));
    OK(shmsync_sem_signal(sem));
    OK(shmsync_once_begin_async(once, poller, 7));
    CHECK_EQ(poll(&readable, 1, -1), 1);

    OK(shmsync_poller_cancel(poller, 7));
    FAILS(shmsync_poller_cancel(poller, 7), SHMSYNC_ENOENT, "tag 7");
    check_quiet(poller);
    OK(shmsync_lock_acquire(holder, 0, NULL));
    OK(shmsync_sem_wait(sem, 0));
    CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
    CHECK_EQ(status_count("waits"), 0);
}

TEST(poller_lets_tasks_of_one_thread_wait_for_each_others_init)
{
    shmsync_space *space = attach("a", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_buffer *buffer = open_buffer(space, "w", 0);

    OK(shmsync_buffer_begin_async(buffer, poller, 1));
    OK(shmsync_buffer_begin_async(buffer, poller, 2));
    check_event(poller, 1, SHMSYNC_CHOSEN);
    check_quiet(poller);
    OK(shmsync_buffer_fail(buffer));
    check_event(poller, 2, SHMSYNC_CHOSEN);
}

TEST(poller_does_not_block_on_a_stopped_daemon)
{
    shmsync_space *space = attach("a", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_buffer *wanted = open_buffer(space, "w", 0);
    shmsync_buffer *filled = open_buffer(attach("b", 0), "w", 0);
    shmsync_sem *sem = open_signaler(space, "s", 1, 0);
    void *data;

    CHECK_EQ(shmsync_buffer_begin(filled, 0), SHMSYNC_CHOSEN);
    OK(shmsync_buffer_allocate(filled, 1, &data));
    OK(shmsync_buffer_publish(filled, NULL, 0));
    child_stop(daemon_pid);

    OK(shmsync_buffer_wait_async(wanted, poller, 1));
    OK(shmsync_sem_wait_async(sem, poller, 2));
    check_quiet(poller);
    OK(shmsync_sem_signal(sem));
    check_event(poller, 2, 0);
    OK(kill(daemon_pid, SIGCONT));
    check_event(poller, 1, 0);
}

TEST(poller_waits_end_with_a_close_a_cancel_an_abort_or_a_detach)
{
    shmsync_space *space = attach("a", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_sem *sem = open_waiter(space, "s", 0);
    shmsync_sem *closed = open_waiter(space, "s", 0);

    FAILS(shmsync_sem_wait_async(sem, open_poller(attach("b", 0)), 0), SHMSYNC_EINVAL, "different");
    OK(shmsync_sem_wait_async(closed, poller, 1));
    check_quiet(poller);
    CLOSE(closed);
    check_event(poller, 1, SHMSYNC_ECLOSED);

    OK(shmsync_sem_wait_async(sem, poller, 2));
    check_quiet(poller);
    CHECK(shmsync_cancel(space) == 0 && shmsync_cancel_clear(space) == 0);
    check_event(poller, 2, SHMSYNC_ECANCELED);

    OK(shmsync_sem_wait_async(sem, poller, 3));
    OK(shmsync_poller_watch_members(poller, 4));
    check_quiet(poller);
    OK(shmsync_abort(space, "enough"));
    check_event(poller, 3, SHMSYNC_EABORTED);
    CHECK_TEXT(shmsync_last_error(), "enough");

    check_quiet(poller);
    CLOSE(space);
    check_event(poller, 4, SHMSYNC_ECLOSED);
}

TEST(poller_reports_a_death_to_each_wait_and_resumes_a_cancelled_round)
{
    shmsync_space *space = attach("loop", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_barrier *barrier = open_barrier(space, "b", 2, 0, 0);
    pid_t pid;

    OK(shmsync_barrier_wait_async(barrier, poller, 0));
    OK(shmsync_buffer_wait_async(open_buffer(space, "w", 0), poller, 0));
    check_quiet(poller);
    OK(shmsync_poller_cancel(poller, 0));
    CHILD(pid) {
        shmsync_space *own = attach("victim", 0);
        open_signaler(own, "s", 1, 0);
        OK(shmsync_lock_acquire(open_lock(own, "l", 1), 0, NULL));
        OK(shmsync_barrier_wait(open_barrier(own, "b", 2, 1, 0), 0));
        step_post();
        child_park();
    }
    step_await(1);
    OK(shmsync_barrier_wait_async(barrier, poller, 0));
    check_event(poller, 0, 0);

    OK(shmsync_barrier_wait_async(barrier, poller, 1));
    OK(shmsync_sem_wait_async(open_waiter(space, "s", 0), poller, 2));
    OK(shmsync_lock_acquire_async(open_lock(space, "l", 1), poller, 3));
    check_quiet(poller);
    child_kill(pid);
    for (int i = 0; i < 3; i++) {
        shmsync_event event = await_event(poller);
        CHECK_EQ(event.result, event.tag == 3 ? SHMSYNC_OWNER_DIED : SHMSYNC_EPEERDIED);
        CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", pid);
    }
}

static void check_change(shmsync_poller *poller, uint32_t change, const char *label, pid_t pid)
{
    shmsync_event event = await_event(poller);
    CHECK(event.result == 0 && event.member.pid == pid && !strcmp(event.member.label, label));
    CHECK_EQ(event.change, change);
}

TEST(poller_reports_members_and_dropped_values)
{
    shmsync_space *space = attach("watcher", 0);
    shmsync_poller *members = open_poller(space);
    shmsync_poller *values = open_poller(space);
    pid_t pid;

    OK(shmsync_poller_watch_members(members, 0));
    CLOSE(attach("visitor", 0));
    check_change(members, SHMSYNC_MEMBER_JOINED, "visitor", getpid());
    check_change(members, SHMSYNC_MEMBER_LEFT, "visitor", getpid());

    CHILD(pid) {
        shmsync_space *own = attach("owner", 0);
        shmsync_once *once = open_once(own, "o");
        CHECK(shmsync_once_begin(once, 0) > 0 && shmsync_once_publish_bound(once, "", 0) == 0);
        step_post();
        step_await(2);
        shmsync_report_crash(own, SIGBUS);
        child_park();
    }
    check_change(members, SHMSYNC_MEMBER_JOINED, "owner", pid);
    step_await(1);
    OK(shmsync_once_wait_dropped_async(open_once(space, "o"), 1, values, 9));
    check_quiet(values);

    step_post();
    check_event(values, 9, SHMSYNC_OWNER_DIED);
    check_change(members, SHMSYNC_MEMBER_DIED, "owner", pid);
    CHECK_EQ(shmsync_last_fault()->signal, SIGBUS);
    daemon_restart();
    check_quiet(members);
    child_kill(pid);
    check_change(members, SHMSYNC_MEMBER_GONE, "owner", pid);
}

TEST(poller_says_when_changes_of_members_were_missed)
{
    shmsync_poller *poller = open_poller(attach("watcher", 0));

    OK(shmsync_poller_watch_members(poller, 5));
    for (int i = 0; i < 2100; i++)
        CLOSE(attach("visitor", 0));
    check_event(poller, 5, SHMSYNC_ERANGE);
    CHECK_EQ(shmsync_poller_cancel(poller, 5), SHMSYNC_ENOENT);
}

/* Edge-triggered and with no timeout, so a lost edge hangs. */
static void relay(bool leader, int rounds)
{
    shmsync_space *space = attach("relay", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_sem *out = open_signaler(space, leader ? "ping" : "pong", 1, 0);
    shmsync_sem *in = open_waiter(space, leader ? "pong" : "ping", 0);
    AUTO_CLOSE int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    shmsync_event event;

    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, shmsync_poller_fd(poller), &edge));
    OK(shmsync_sem_wait_async(in, poller, 0));
    OK(shmsync_sem_add(out, leader));
    while (rounds) {
        CHECK_EQ(epoll_wait(epoll, &edge, 1, -1), 1);
        while (rounds && shmsync_poller_next(poller, &event)) {
            OK(event.result);
            OK(shmsync_sem_signal(out));
            OK(shmsync_sem_wait_async(in, poller, 0));
            rounds--;
        }
    }
}

TEST(poller_loses_no_wake_under_edge_triggered_epoll)
{
    pid_t pid;
    CHILD(pid)
        relay(false, 30000);
    relay(true, 30000);
    child_join(pid);
}
