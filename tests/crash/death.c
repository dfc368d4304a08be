/* The ways in which a member ends, and what a fork inherits. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/support/test.h"

static shmsync_space *own_space;

/* Starts a signaler that sends two signals, waits until the parent sleeps, and then calls `end`. */
static pid_t check_death(void (*end)(void))
{
    shmsync_sem *in = open_waiter(attach("waiter", 0), "s", 0);
    int64_t before = clock_wall();
    pid_t pid;

    CHILD(pid) {
        own_space = attach("victim", 0);
        OK(shmsync_sem_add(open_signaler(own_space, "s", 1, 0), 2));
        step_await(1);
        await_waits(1);
        end();
        child_park();
    }
    OK(shmsync_sem_wait(in, FOREVER));
    step_post();
    FAILS(shmsync_sem_wait_value(in, 3, FOREVER), SHMSYNC_EPEERDIED, "'s' is broken: victim (pid");
    CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", pid);
    CHECK(shmsync_last_fault()->time_ns >= before);

    OK(shmsync_sem_wait(in, 0));
    CHECK_EQ(shmsync_sem_wait(in, 0), SHMSYNC_EPEERDIED);
    return pid;
}

/* The status may follow the fault by a moment. The victim is not reaped, so any kernel tells it. */
static void await_ending(int signal, int exit_status)
{
    shmsync_sem *in = open_waiter(attach("reader", 0), "s", 0);
    AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);

    if (pidfd < 0) {
        FAILS(shmsync_sem_wait_value(in, 3, 0), SHMSYNC_EPEERDIED, ") died");
        CHECK(shmsync_last_fault()->signal == 0 && shmsync_last_fault()->exit_status == -1);
        test_skip("without pidfds, the fault rightly says nothing of the ending");
    }
    EVENTUALLY(shmsync_sem_wait_value(in, 3, 0) == SHMSYNC_EPEERDIED &&
               shmsync_last_fault()->signal == signal &&
               shmsync_last_fault()->exit_status == exit_status);
}

static void end_by_kill(void)
{
    raise(SIGKILL);
}

static void end_by_exit(void)
{
    _exit(7);
}

static void end_by_exec(void)
{
    execlp("sleep", "sleep", "1000", NULL);
}

static void end_by_report(void)
{
    shmsync_report_crash(own_space, SIGSEGV);
}

TEST(death_by_signal_breaks_the_semaphore_after_its_signals)
{
    pid_t pid = check_death(end_by_kill);
    await_ending(SIGKILL, -1);
    CHECK_TEXT(shmsync_last_error(), "was killed by SIGKILL");
    child_reap(pid);
}

TEST(death_by_exit_without_detaching_gives_the_status)
{
    pid_t pid = check_death(end_by_exit);
    await_ending(0, 7);
    CHECK_TEXT(shmsync_last_error(), "exited with status 7");
    child_reap(pid);
}

TEST(death_by_exec_is_reported_while_the_pid_lives_on)
{
    child_kill(check_death(end_by_exec));
}

TEST(death_is_reported_by_a_crash_handler_before_the_process_ends)
{
    pid_t pid = check_death(end_by_report);
    CHECK_EQ(shmsync_last_fault()->signal, SIGSEGV);
    child_kill(pid);
}

static void on_crash(int number)
{
    shmsync_report_crash(own_space, number);
    child_park();
}

TEST(dying_member_keeps_what_it_owns_until_it_is_gone)
{
    shmsync_space *space = attach("heir", 0);
    shmsync_sem *in = open_waiter(space, "s", 0);
    shmsync_lock *lock = open_lock(space, "l", 1);
    shmsync_once *once = open_once(space, "o");
    pid_t pid;

    CHILD(pid) {
        own_space = attach("victim", 0);
        OK(shmsync_lock_acquire(open_lock(own_space, "l", 1), 0, NULL));
        shmsync_lock *transient;
        OK(shmsync_lock_open(own_space, "t", 1, SHMSYNC_TRANSIENT, &transient));
        OK(shmsync_lock_acquire(transient, 0, NULL));
        CHECK_EQ(shmsync_once_begin(open_once(own_space, "o"), 0), SHMSYNC_CHOSEN);
        shmsync_once *bound = open_once(own_space, "bound");
        CHECK(shmsync_once_begin(bound, 0) > 0 && shmsync_once_publish_bound(bound, "", 0) == 0);
        open_signaler(own_space, "s", 1, 0);
        OK(sigaction(SIGABRT, &(struct sigaction){.sa_handler = on_crash}, NULL));
        abort();
    }
    FAILS(shmsync_sem_wait(in, FOREVER), SHMSYNC_EPEERDIED, "SIGABRT");
    CHECK_EQ(shmsync_lock_acquire(lock, 50 * MILLISECOND, NULL), SHMSYNC_ETIMEDOUT);
    CHECK_EQ(shmsync_lock_acquire(open_lock(space, "t", 1), 0, NULL), SHMSYNC_ETIMEDOUT);
    CHECK_EQ(shmsync_once_begin(open_once(space, "bound"), 0), SHMSYNC_ETIMEDOUT);
    daemon_restart();
    CHECK_EQ(shmsync_once_begin(once, 50 * MILLISECOND), SHMSYNC_ETIMEDOUT);

    child_kill(pid);
    CHECK_EQ(shmsync_lock_acquire(lock, FOREVER, NULL), SHMSYNC_OWNER_DIED);
    CHECK_EQ(shmsync_once_begin(once, FOREVER), SHMSYNC_OWNER_DIED);
}

static void *attach_and_end(void *out)
{
    *(shmsync_sem **)out = open_signaler(attach("threaded", 0), "s", 1, 0);
    return NULL;
}

TEST(member_outlives_the_thread_that_attached_it)
{
    shmsync_sem *out;
    pthread_t thread;

    OK(pthread_create(&thread, NULL, attach_and_end, &out));
    OK(pthread_join(thread, NULL));
    CHECK_EQ(status_count("members"), 1);
    OK(shmsync_sem_signal(out));
}

TEST(fault_stays_after_many_other_members_have_come_and_gone)
{
    pid_t pid = check_death(end_by_kill);

    child_reap(pid);
    for (int i = 0; i < 2200; i++)
        CLOSE(attach("passer-by", 0));
    daemon_restart();
    for (int i = 0; i < 300; i++)
        CLOSE(attach("passer-by", 0));
    CHECK_EQ(shmsync_sem_wait_value(open_waiter(attach("late", 0), "s", 0), 3, 0),
             SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", pid);
}

static void kill_a_parent(shmsync_space *space)
{
    shmsync_sem *in = open_waiter(space, "s", 0);
    shmsync_lock *lock = open_lock(space, "l", 1);
    pid_t *orphan = shared_alloc(sizeof(*orphan));
    pid_t parent;

    CHILD(parent) {
        pid_t child;
        own_space = attach("parent", 0);
        open_signaler(own_space, "s", 1, 0);
        OK(shmsync_lock_acquire(open_lock(own_space, "l", 1), 0, NULL));
        CHILD(child) {
            prctl(PR_SET_PDEATHSIG, 0);
            *orphan = getpid();
            step_post();
            child_park();
        }
        child_park();
    }
    step_await(1);
    child_kill(parent);

    CHECK_EQ(shmsync_sem_wait(in, FOREVER), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "parent", parent);
    CHECK_EQ(shmsync_lock_acquire(lock, FOREVER, NULL), SHMSYNC_OWNER_DIED);
    child_kill(*orphan);
    CLOSE(in);
    CLOSE(lock);
    OK(shmsync_unlink(space, "s"));
    OK(shmsync_unlink(space, "l"));
    steps_reset();
}

/* gVisor wakes nobody for a robust futex whose thread id has bit 7, so the ids must go round. */
TEST(killed_parent_is_reported_although_its_forked_child_lives_on)
{
    shmsync_space *space = attach("waiter", 0);

    for (int round = 0; round < 64; round++)
        kill_a_parent(space);
}

/* Linux before 5.17 shows only the status of the main thread, which is 0. */
TEST(death_after_the_main_thread_has_ended_has_the_right_signal_or_none)
{
    shmsync_sem *in = open_waiter(attach("waiter", 0), "s", 0);
    char path[64];
    pid_t pid;

    CHILD(pid) {
        open_signaler(attach("victim", 0), "s", 1, 0);
        step_post();
        syscall(SYS_exit, 0);
    }
    step_await(1);
    snprintf(path, sizeof(path), "grep -q zombie /proc/%d/status", pid);
    EVENTUALLY(shell(path) == 0);
    kill(pid, SIGKILL);

    CHECK_EQ(shmsync_sem_wait(in, FOREVER), SHMSYNC_EPEERDIED);
    CHECK(strstr(shmsync_last_error(), "SIGKILL") || !strstr(shmsync_last_error(), "status"));
    child_reap(pid);
}

TEST(forked_child_is_no_member_and_cannot_affect_its_parent)
{
    shmsync_space *space = attach("parent", SHMSYNC_VITAL);
    shmsync_sem *sem = open_signaler(space, "s", 1, 0);
    shmsync_once *once = open_once(space, "o");
    shmsync_lock *lock = open_lock(space, "l", 1);
    shmsync_barrier *barrier = open_barrier(space, "b", 1, 0, 0);
    shmsync_atomic *atomic = open_atomic(space, "n", 0);
    shmsync_poller *poller = open_poller(space);
    pid_t pid;

    CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
    OK(shmsync_lock_acquire(lock, 0, NULL));
    CHILD(pid) {
        shmsync_sem *opened;
        shmsync_event event;
        FAILS(shmsync_sem_signal(sem), SHMSYNC_EFORKED, "attach again");
        CHECK_EQ(shmsync_sem_wait(sem, FOREVER), SHMSYNC_EFORKED);
        CHECK_EQ(shmsync_sem_renew(sem), SHMSYNC_EFORKED);
        CHECK_EQ(shmsync_once_publish(once, "", 0), SHMSYNC_EFORKED);
        CHECK_EQ(shmsync_once_get(once, NULL, 0, NULL, NULL), SHMSYNC_EFORKED);
        CHECK_EQ(shmsync_lock_release(lock, 0), SHMSYNC_EFORKED);
        CHECK_EQ(shmsync_barrier_wait(barrier, 0), SHMSYNC_EFORKED);
        CHECK_EQ(shmsync_atomic_store(atomic, 1), SHMSYNC_EFORKED);
        CHECK_EQ(shmsync_poller_next(poller, &event), SHMSYNC_EFORKED);
        CHECK_EQ(shmsync_sem_open(space, "t", 0, &opened), SHMSYNC_EFORKED);
        CHECK_EQ(shmsync_abort(space, "no"), SHMSYNC_EFORKED);
        CHECK_EQ(shmsync_cancel(space), SHMSYNC_EFORKED);
        shmsync_report_crash(space, SIGSEGV);

        shmsync_atomic *own = open_atomic(attach("child", 0), "n", 0);
        void *inherited[] = {sem, once, lock, barrier, atomic, poller, space};
        for (size_t i = 0; i < COUNT_OF(inherited); i++)
            CLOSE(inherited[i]);
        OK(shmsync_atomic_store(own, 5));
    }
    child_join(pid);

    CHECK_EQ(status_count("members"), 1);
    CHECK_EQ(shmsync_sem_poll(open_waiter(space, "s", 0)), 0);
    OK(shmsync_once_publish(once, "", 0));
    OK(shmsync_lock_release(lock, 0));
    OK(shmsync_barrier_wait(barrier, 0));
    CHECK_EQ(load(atomic), 5);
}

TEST(member_in_its_own_namespaces_needs_only_the_directory)
{
    int namespaces = CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS;
    test_needs_namespaces(namespaces);
    shmsync_sem *in = open_waiter(attach("host", 0), "s", 0);
    pid_t outer;

    CHILD(outer) {
        pid_t inner;
        OK(unshare(namespaces));
        OK(mount("", "/", "", MS_REC | MS_PRIVATE, NULL));
        OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL));
        CHILD(inner) {
            OK(shmsync_sem_signal(open_signaler(attach("contained", 0), "s", 1, 0)));
            child_park();
        }
        step_await(1);
        child_kill(inner);
    }
    OK(shmsync_sem_wait(in, FOREVER));
    step_post();
    CHECK_EQ(shmsync_sem_wait(in, FOREVER), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "contained", 1);
    child_join(outer);
}

/* The waiter is stopped anywhere in its loop, and wakes to find both the signal and the end. */
TEST(signal_sent_before_the_space_ended_is_delivered)
{
    for (int round = 0; round < 150; round++) {
        shmsync_space *space = attach("vital", SHMSYNC_VITAL);
        shmsync_sem *out = open_signaler(space, "s", SHMSYNC_ANYONE, 0);
        pid_t pid;

        CHILD(pid) {
            shmsync_space *own = attach_with(NULL, (shmsync_options){.spin_ns = FOREVER});
            shmsync_sem_target targets[] = {{open_waiter(own, "other", 0), 1},
                                            {open_waiter(own, "s", 0), 1}};
            int result = 0;
            OK(shmsync_sem_signal(open_signaler(own, "ready", SHMSYNC_ANYONE, 0)));
            if (round % 3 == 0)
                OK(shmsync_sem_wait(targets[1].sem, FOREVER));
            while (round % 3 == 1 && result == 0)
                CHECK((result = shmsync_sem_poll(targets[1].sem)) >= 0);
            if (round % 3 == 2)
                OK(shmsync_sem_wait_any(targets, 2, FOREVER, NULL));
        }
        OK(shmsync_sem_wait(open_waiter(space, "ready", 0), FOREVER));
        child_stop(pid);
        OK(shmsync_sem_signal(out));
        rig_close_all();
        CHECK_TEXT(status_text(), "left it");
        OK(kill(pid, SIGCONT));
        child_join(pid);
    }
}

TEST(death_outranks_a_later_detach_as_the_cause_of_the_end)
{
    shmsync_sem *in = open_waiter(attach("survivor", 0), "s", 0);
    shmsync_space *leaver = attach("leaver", SHMSYNC_VITAL);
    pid_t pid;

    CHILD(pid) {
        own_space = attach("victim", SHMSYNC_VITAL);
        step_post();
        step_await(2);
        shmsync_report_crash(own_space, SIGSEGV);
        step_post();
        child_park();
    }
    step_await(1);
    child_stop(daemon_pid);
    step_post();
    step_await(3);
    CLOSE(leaver);
    OK(kill(daemon_pid, SIGCONT));

    CHECK_EQ(shmsync_sem_wait(in, FOREVER), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", pid);
    child_kill(pid);
}

TEST(deaths_are_reported_although_nobody_reads_the_log)
{
    int log[2];
    AUTO_CLOSE int saved = dup(STDERR_FILENO);

    OK(pipe2(log, O_NONBLOCK));
    while (write(log[1], "x", 1) == 1)
        continue;
    OK(fcntl(log[1], F_SETFL, 0));
    dup2(log[1], STDERR_FILENO);
    daemon_restart();
    dup2(saved, STDERR_FILENO);

    child_reap(check_death(end_by_kill));
    CHECK_EQ(status_count("members"), 1);
    close(log[0]);
    close(log[1]);
}
