#include <pthread.h>
#include <stdio.h>

#include "shm/lock.h"
#include "tests/support/test.h"

TEST(lock_hands_out_each_of_1024_permits_once)
{
    shmsync_lock *lock = open_lock(attach("a", 0), "l", SHMSYNC_GROUP_MAX);
    uint32_t permit;

    for (uint32_t expected = 0; expected < SHMSYNC_GROUP_MAX; expected++) {
        OK(shmsync_lock_acquire(lock, 0, &permit));
        CHECK_EQ(permit, expected);
    }
    FAILS(shmsync_lock_acquire(lock, MILLISECOND, &permit), SHMSYNC_ETIMEDOUT, "held by a (pid");
    OK(shmsync_lock_release(lock, 700));
    OK(shmsync_lock_acquire(lock, 0, &permit));
    CHECK_EQ(permit, 700);
}

TEST(lock_permits_belong_to_their_handle)
{
    shmsync_space *space = attach("a", 0);
    shmsync_lock *first = open_lock(space, "l", 2);
    shmsync_lock *second = open_lock(space, "l", 2);
    uint32_t permit;

    OK(shmsync_lock_acquire(first, 0, NULL));
    FAILS(shmsync_lock_release(second, 0), SHMSYNC_EPERM, "does not hold permit 0");
    FAILS(shmsync_lock_release(first, 1), SHMSYNC_EPERM, "does not hold permit 1");
    FAILS(shmsync_lock_release(first, 2), SHMSYNC_EINVAL, "permits 0 to 1");

    OK(shmsync_lock_acquire(second, 0, NULL));
    CLOSE(first);
    OK(shmsync_lock_acquire(second, 0, &permit));
    CHECK_EQ(permit, 0);
    CHECK_EQ(shmsync_lock_acquire(second, 0, NULL), SHMSYNC_ETIMEDOUT);
    OK(shmsync_lock_release(second, 1));
    CHECK_EQ(shmsync_lock_release(second, 1), SHMSYNC_EPERM);
}

enum {
    INCREMENTS = 100000
};
static volatile uint64_t *guarded;

static void *increment(void *lock)
{
    for (int i = 0; i < INCREMENTS; i++) {
        OK(shmsync_lock_acquire(lock, FOREVER, NULL));
        *guarded = *guarded + 1;
        OK(shmsync_lock_release(lock, 0));
    }
    return NULL;
}

TEST(lock_excludes_processes_and_threads_that_share_a_handle)
{
    pid_t pids[4];

    guarded = shared_alloc(sizeof(*guarded));
    attach("keeper", 0);
    for (size_t i = 0; i < COUNT_OF(pids); i++) {
        CHILD(pids[i]) {
            shmsync_lock *lock = open_lock(attach("worker", 0), "l", 1);
            pthread_t thread;
            step_post();
            step_await(COUNT_OF(pids));
            OK(pthread_create(&thread, NULL, increment, lock));
            increment(lock);
            OK(pthread_join(thread, NULL));
        }
    }
    children_join(pids, COUNT_OF(pids));
    CHECK_EQ(*guarded, COUNT_OF(pids) * 2 * INCREMENTS);
}

TEST(lock_returns_a_dead_holders_permits_and_tells_each_next_holder_once)
{
    shmsync_lock *lock = open_lock(attach("heir", 0), "l", 2);
    pid_t pid;

    CHILD(pid) {
        shmsync_lock *own = open_lock(attach("victim", 0), "l", 2);
        OK(shmsync_lock_acquire(own, 0, NULL));
        OK(shmsync_lock_acquire(own, 0, NULL));
        step_post();
        await_waits(1);
        raise(SIGKILL);
    }
    step_await(1);
    for (int i = 0; i < 2; i++) {
        FAILS(shmsync_lock_acquire(lock, FOREVER, NULL), SHMSYNC_OWNER_DIED, "lost its owner");
        CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", pid);
    }
    OK(shmsync_lock_release(lock, 1));
    OK(shmsync_lock_acquire(lock, 0, NULL));
    child_reap(pid);
}

static void hold_for(int64_t duration)
{
    int64_t end = clock_now() + duration;
    while (clock_now() < end)
        continue;
}

static bool is_asleep(pid_t pid)
{
    char command[64];
    snprintf(command, sizeof(command), "grep -q ') S ' /proc/%d/stat", pid);
    return shell(command) == 0;
}

/* Starts a waiter, and stops it when it has waited long enough to claim the next permit. */
static pid_t start_stopped_claimant(shmsync_lock *lock)
{
    pid_t pid;

    OK(shmsync_lock_acquire(lock, 0, NULL));
    CHILD(pid) {
        shmsync_lock *own = open_lock(attach("patient", 0), "l", 1);
        CHECK_EQ(shmsync_lock_acquire(own, 2 * LOCK_PATIENCE, NULL), SHMSYNC_ETIMEDOUT);
        step_post();
        OK(shmsync_lock_acquire(own, FOREVER, NULL));
    }
    step_await(1);
    await_waits(1);
    EVENTUALLY(is_asleep(pid));
    child_stop(pid);
    return pid;
}

TEST(lock_prefers_a_long_waiter_but_is_not_blocked_by_a_stopped_one)
{
    shmsync_lock *lock = open_lock(attach("barger", 0), "l", 1);
    pid_t pid = start_stopped_claimant(lock);
    int64_t start = clock_now();

    OK(shmsync_lock_release(lock, 0));
    FAILS(shmsync_lock_acquire(lock, 0, NULL), SHMSYNC_ETIMEDOUT, "kept for a longer waiter");
    OK(shmsync_lock_acquire(lock, FOREVER, NULL));
    CHECK(clock_now() - start >= LOCK_GRACE);

    CLOSE(lock);
    OK(kill(pid, SIGCONT));
    child_join(pid);
}

TEST(lock_pays_for_a_dead_waiter_once_however_short_the_timeouts)
{
    shmsync_lock *lock = open_lock(attach("barger", 0), "l", 1);

    child_kill(start_stopped_claimant(lock));
    OK(shmsync_lock_release(lock, 0));
    EVENTUALLY(shmsync_lock_acquire(lock, 0, NULL) == 0);
    OK(shmsync_lock_release(lock, 0));
    OK(shmsync_lock_acquire(lock, 0, NULL));
}

TEST(lock_is_not_blocked_by_a_stopped_waiter_in_an_event_loop_either)
{
    shmsync_space *space = attach("barger", 0);
    shmsync_lock *lock = open_lock(space, "l", 1);
    shmsync_poller *poller = open_poller(space);
    pid_t pid = start_stopped_claimant(lock);

    OK(shmsync_lock_release(lock, 0));
    OK(shmsync_lock_acquire_async(lock, poller, 1));
    OK(await_event(poller).result);
    child_kill(pid);
}

static void take_turns(bool in_a_slow_loop)
{
    shmsync_space *space = attach("patient", 0);
    shmsync_lock *lock = open_lock(space, "l", 1);
    shmsync_poller *poller = open_poller(space);
    shmsync_event event;

    for (int turn = 0; turn < 5; turn++) {
        if (in_a_slow_loop) {
            OK(shmsync_lock_acquire_async(lock, poller, 0));
            do
                hold_for(3 * LOCK_GRACE);
            while (shmsync_poller_next(poller, &event) == 0);
        } else {
            OK(shmsync_lock_acquire(lock, FOREVER, NULL));
        }
        OK(shmsync_lock_release(lock, 0));
    }
}

/* The hog takes the lock again within nanoseconds of releasing it, and never gives up the CPU. */
TEST(lock_starves_nobody)
{
    _Atomic int *served = shared_alloc(sizeof(*served));
    shmsync_lock *lock = open_lock(attach("hog", 0), "l", 1);
    pid_t pids[3];

    OK(shmsync_lock_acquire(lock, 0, NULL));
    for (size_t i = 0; i < COUNT_OF(pids); i++) {
        CHILD(pids[i]) {
            take_turns(i == 0);
            ++*served;
        }
    }
    while (*served < (int)COUNT_OF(pids)) {
        hold_for(MILLISECOND);
        OK(shmsync_lock_release(lock, 0));
        while (shmsync_lock_acquire(lock, 0, NULL) != 0)
            continue;
    }
    children_join(pids, COUNT_OF(pids));
}

enum {
    PERMITS = 2
};

struct contest {
    _Atomic pid_t inside[PERMITS];
    _Atomic uint64_t entries;
    _Atomic uint64_t recoveries;
};

/* A holder marks its permit while it is inside, so a mark that is found must be a dead holder's. */
static pid_t start_contender(struct contest *shared)
{
    pid_t pid;
    CHILD(pid) {
        shmsync_lock *lock = open_lock(attach("worker", 0), "l", PERMITS);
        pid_t self = getpid();
        for (uint64_t turn = 0;; turn++) {
            uint32_t permit;
            int result = shmsync_lock_acquire(lock, FOREVER, &permit);
            CHECK(result >= 0 && permit < PERMITS);
            pid_t found = atomic_exchange(&shared->inside[permit], self);
            CHECK(!found || result == SHMSYNC_OWNER_DIED);
            shared->recoveries += result == SHMSYNC_OWNER_DIED;
            shared->entries++;
            if (turn % 16 == 0)
                sched_yield();
            CHECK_EQ(atomic_exchange(&shared->inside[permit], 0), self);
            OK(shmsync_lock_release(lock, permit));
        }
    }
    return pid;
}

TEST(lock_keeps_its_two_permits_while_six_workers_are_killed_at_random)
{
    enum {
        WORKERS = 6,
        ROUNDS = 3000
    };
    struct contest *shared = shared_alloc(sizeof(*shared));
    shmsync_lock *lock = open_lock(attach("judge", 0), "l", PERMITS);
    pid_t pids[WORKERS];
    uint64_t seed = 5;

    for (int i = 0; i < WORKERS; i++)
        pids[i] = start_contender(shared);
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t entries = shared->entries + 1 + random_next(&seed) % 200;
        EVENTUALLY(shared->entries >= entries);
        uint32_t victim = random_next(&seed) % WORKERS;
        if (round % 100 == 0)
            daemon_restart();
        child_kill(pids[victim]);
        pids[victim] = start_contender(shared);
    }
    for (int i = 0; i < WORKERS; i++)
        child_kill(pids[i]);

    CHECK(shared->recoveries > 0);
    for (int i = 0; i < PERMITS; i++)
        CHECK(shmsync_lock_acquire(lock, FOREVER, NULL) >= 0);
    FAILS(shmsync_lock_acquire(lock, 0, NULL), SHMSYNC_ETIMEDOUT, "held by judge");
}
