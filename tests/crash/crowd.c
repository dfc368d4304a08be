/* A lock with so many waiters that they are woken a few at a time (shm/line.h). */
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "shm/lock.h"
#include "tests/crash/sleeper.h"

#define CROWD 6

static struct sleeper sleepers[CROWD];
static shmsync_space *members[CROWD];
static shmsync_lock *held;
static shmsync_poller *fillers;

static shmsync_space *hold(uint32_t permits)
{
    shmsync_space *space = attach("holder", 0);

    held = open_lock(space, "l", permits);
    for (uint32_t i = 0; i < permits; i++)
        OK(shmsync_lock_acquire(held, 0, NULL));
    fillers = line_force(space, held);
    return space;
}

/* Afterwards everyone who waits is in the line. */
static void crowd_gather(uint32_t permits, int (*wait)(void *lock))
{
    for (size_t i = 0; i < CROWD; i++) {
        members[i] = attach("waiter", 0);
        sleeper_start(&sleepers[i], wait, open_lock(members[i], "l", permits));
    }
    CLOSE(fillers);
}

static void crowd_join(size_t from, int expected)
{
    for (size_t i = from; i < CROWD; i++)
        CHECK_EQ(sleeper_join(&sleepers[i]), expected);
}

static int sleep_and_keep(void *lock)
{
    return shmsync_lock_acquire(lock, FOREVER, NULL);
}

static bool is_in_futex_wait(pid_t pid)
{
    char path[32];
    char text[128] = "";

    snprintf(path, sizeof(path), "/proc/%d/stat", pid);
    FILE *file = fopen(path, "re");
    CHECK(file && fgets(text, sizeof(text), file));
    fclose(file);
    return strstr(text, ") S ");
}

/* The first in the line. The kernel stops it as it returns from its sleep. */
static pid_t traced_waiter_start(void)
{
    pid_t pid;

    CHILD(pid) {
        shmsync_lock *lock = open_lock(attach("traced", 0), "l", 1);
        if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) < 0)
            _exit(1);
        raise(SIGSTOP);
        OK(sleep_on_lock(lock));
    }
    for (int status = 0; !is_in_futex_wait(pid) || !status;) {
        if (waitpid(pid, &status, status ? WNOHANG : 0) != pid)
            status = 1;
        else if (!WIFSTOPPED(status))
            test_skip("ptrace is not allowed");
        else
            OK(ptrace(PTRACE_SYSCALL, pid, NULL, NULL));
    }
    return pid;
}

TEST(a_waiter_that_is_stopped_as_it_wakes_strands_nobody)
{
    int status;

    hold(1);
    pid_t traced = traced_waiter_start();
    crowd_gather(1, sleep_on_lock);
    OK(shmsync_lock_release(held, 0));
    crowd_join(0, 0);
    CHECK(waitpid(traced, &status, 0) == traced && WIFSTOPPED(status));
    child_kill(traced);
}

TEST(permits_that_are_released_together_all_find_a_waiter)
{
    hold(CROWD);
    crowd_gather(CROWD, sleep_and_keep);
    CLOSE(held);
    crowd_join(0, 0);
}

TEST(a_dead_holders_permit_reaches_the_line)
{
    pid_t pid;
    int told = 0;

    CHILD(pid) {
        OK(shmsync_lock_acquire(open_lock(attach("victim", 0), "l", 1), 0, NULL));
        step_post();
        child_park();
    }
    step_await(1);
    shmsync_space *space = attach("test", 0);
    fillers = line_force(space, open_lock(space, "l", 1));
    crowd_gather(1, sleep_on_lock);
    child_kill(pid);
    for (size_t i = 0; i < CROWD; i++)
        told += sleeper_join(&sleepers[i]);
    CHECK_EQ(told, SHMSYNC_OWNER_DIED);
}

TEST(a_dead_waiters_claim_goes_with_it)
{
    shmsync_space *space = attach("holder", 0);
    shmsync_lock *lock = open_lock(space, "l", 1);
    pid_t pid;

    OK(shmsync_lock_acquire(lock, 0, NULL));
    CHILD(pid) {
        shmsync_lock *own = open_lock(attach("claimant", 0), "l", 1);
        CHECK_EQ(shmsync_lock_acquire(own, LOCK_PATIENCE, NULL), SHMSYNC_ETIMEDOUT);
        sleeper_start(sleepers, sleep_on_lock, own);
        step_post();
        child_park();
    }
    step_await(1);
    child_kill(pid);
    EVENTUALLY(status_count("members") == 1);
    OK(shmsync_lock_release(lock, 0));
    OK(shmsync_lock_acquire(lock, 0, NULL));
}

TEST(a_cancel_and_the_end_of_the_space_reach_the_line)
{
    shmsync_space *space = hold(1);

    crowd_gather(1, sleep_on_lock);
    OK(shmsync_cancel(members[0]));
    CHECK_EQ(sleeper_join(&sleepers[0]), SHMSYNC_ECANCELED);
    OK(shmsync_abort(space, "enough"));
    crowd_join(1, SHMSYNC_EABORTED);
}

static _Atomic long sleeps;

static int take_turn_and_count(void *lock)
{
    struct rusage before;
    struct rusage after;

    getrusage(RUSAGE_THREAD, &before);
    OK(shmsync_lock_acquire(lock, FOREVER, NULL));
    getrusage(RUSAGE_THREAD, &after);
    sleeps += after.ru_nvcsw - before.ru_nvcsw;
    nanosleep(&(struct timespec){.tv_nsec = MILLISECOND}, NULL); /* the others go back to sleep */
    return shmsync_lock_release(lock, 0);
}

/* Waking all would cost 100 sleeps for each. */
TEST(a_crowd_of_one_members_threads_is_not_woken_all_at_once)
{
    static struct sleeper threads[200];
    shmsync_space *space = hold(1);

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        sleeper_start(&threads[i], take_turn_and_count, open_lock(space, "l", 1));
    CLOSE(fillers);
    OK(shmsync_lock_release(held, 0));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        OK(sleeper_join(&threads[i]));
    CHECK(sleeps < 20 * (long)COUNT_OF(threads));
}
