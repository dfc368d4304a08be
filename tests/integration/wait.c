/* What every wait has in common: time, signals, cancelling, and waits for several semaphores. */
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "tests/support/test.h"

static shmsync_space *handler_space;
static shmsync_sem *handler_sem;
static _Atomic int ticks;

static void on_tick(int number)
{
    (void)number;
    ticks++;
}

static void on_tick_signal(int number)
{
    (void)number;
    ticks += shmsync_sem_signal(handler_sem) == 0;
}

static void on_tick_cancel(int number)
{
    (void)number;
    shmsync_cancel(handler_space);
}

static void tick_every(int microseconds, void (*handler)(int), int flags)
{
    struct timeval period = {.tv_usec = microseconds};
    if (handler)
        OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
    OK(setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL));
}

/* If each signal restarted the timeout, the wait would never end. */
TEST(wait_is_neither_ended_nor_lengthened_by_signal_handlers)
{
    shmsync_sem *sem = open_waiter(attach("a", 0), "s", 0);

    for (int flags = 0; flags <= SA_RESTART; flags += SA_RESTART) {
        ticks = 0;
        tick_every(1000, on_tick, flags);
        int64_t start = clock_now();
        CHECK_EQ(shmsync_sem_wait(sem, 100 * MILLISECOND), SHMSYNC_ETIMEDOUT);
        CHECK(clock_now() - start >= 100 * MILLISECOND);
        tick_every(0, NULL, 0);
        CHECK(ticks > 0);
    }
}

TEST(wait_that_is_interruptible_ends_at_a_signal)
{
    shmsync_space *space = attach("b", SHMSYNC_INTERRUPTIBLE);
    shmsync_sem *by_handle = open_waiter(attach("a", 0), "s", SHMSYNC_INTERRUPTIBLE);
    shmsync_once *by_member = open_once(space, "o");
    shmsync_sem_target targets[] = {{open_waiter(space, "s", 0), 1},
                                    {open_waiter(space, "t", 0), 1}};

    tick_every(1000, on_tick, SA_RESTART);
    FAILS(shmsync_sem_wait(by_handle, FOREVER), SHMSYNC_EINTR, "semaphore 's'");
    FAILS(shmsync_once_wait(by_member, FOREVER), SHMSYNC_EINTR, "once 'o'");
    CHECK_EQ(shmsync_sem_wait_any(targets, 2, FOREVER, NULL), SHMSYNC_EINTR);
    CHECK_EQ(shmsync_wait_ended(space, FOREVER), SHMSYNC_EINTR);
    tick_every(0, NULL, 0);
}

TEST(signal_handler_may_signal_in_the_middle_of_other_calls)
{
    uint64_t own = 0;

    handler_sem = open_signaler(attach("a", 0), "s", 1, 0);
    tick_every(100, on_tick_signal, 0);
    for (; ticks < 500; own++) {
        OK(shmsync_sem_signal(handler_sem));
        if (own % 10000 == 0)
            OK(shmsync_sem_wait_value(handler_sem, value_of(handler_sem) + 1, FOREVER));
    }
    tick_every(0, NULL, 0);
    CHECK_EQ(value_of(handler_sem), own + (uint64_t)ticks);
}

TEST(cancel_from_a_handler_fails_waits_until_it_is_cleared)
{
    handler_space = attach("a", 0);
    shmsync_sem *sem = open_signaler(handler_space, "s", 1, 0);

    tick_every(1000, on_tick_cancel, SA_RESTART);
    FAILS(shmsync_sem_wait(sem, FOREVER), SHMSYNC_ECANCELED, "cancelled");
    tick_every(0, NULL, 0);

    OK(shmsync_sem_signal(sem));
    CHECK_EQ(shmsync_sem_wait(sem, FOREVER), SHMSYNC_ECANCELED);
    OK(shmsync_cancel_clear(handler_space));
    OK(shmsync_sem_wait(sem, 0));
}

static _Atomic int next_waiter;
static void *waited_on[6];

static void *wait_somewhere(void *expected)
{
    int index = next_waiter++;
    shmsync_sem_target targets[] = {{waited_on[4], 1}, {waited_on[5], 1}};
    int result = index == 0   ? shmsync_sem_wait(waited_on[0], FOREVER)
                 : index == 1 ? shmsync_once_wait(waited_on[1], FOREVER)
                 : index == 2 ? shmsync_lock_acquire(waited_on[2], FOREVER, NULL)
                 : index == 3 ? shmsync_barrier_wait(waited_on[3], FOREVER)
                              : shmsync_sem_wait_any(targets, 2, FOREVER, NULL);
    CHECK_EQ(result, *(int *)expected);
    return NULL;
}

/* Parks a thread in each kind of wait, and checks that `end` fails them all with `code`. */
static void check_ends_every_wait(void (*end)(shmsync_space *space), int code)
{
    shmsync_space *space = attach("a", 0);
    pthread_t threads[5];

    OK(shmsync_lock_acquire(open_lock(attach("holder", 0), "l", 1), 0, NULL));
    waited_on[0] = open_waiter(space, "s", 0);
    waited_on[1] = open_once(space, "o");
    waited_on[2] = open_lock(space, "l", 1);
    waited_on[3] = open_barrier(space, "b", 2, 0, 0);
    waited_on[4] = open_waiter(space, "x", 0);
    waited_on[5] = open_waiter(space, "y", 0);
    OK(shmsync_sem_set_spin(waited_on[0], FOREVER));

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        OK(pthread_create(&threads[i], NULL, wait_somewhere, &code));
    await_waits(6);
    end(space);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        OK(pthread_join(threads[i], NULL));
    CHECK_EQ(status_count("waits"), 0);
}

static void cancel_briefly(shmsync_space *space)
{
    OK(shmsync_cancel(space));
    OK(shmsync_cancel_clear(space));
}

static void detach(shmsync_space *space)
{
    CLOSE(space);
}

static void abort_from_outside(shmsync_space *space)
{
    (void)space;
    OK(shmsync_abort(attach("other", 0), NULL));
}

TEST(cancel_ends_every_kind_of_wait_even_if_cleared_at_once)
{
    check_ends_every_wait(cancel_briefly, SHMSYNC_ECANCELED);
}

TEST(detach_ends_every_kind_of_wait)
{
    check_ends_every_wait(detach, SHMSYNC_ECLOSED);
}

TEST(abort_ends_every_kind_of_wait)
{
    check_ends_every_wait(abort_from_outside, SHMSYNC_EABORTED);
}

static long sleeps_so_far(void)
{
    struct rusage usage;
    OK(getrusage(RUSAGE_THREAD, &usage));
    return usage.ru_nvcsw;
}

TEST(wait_with_an_endless_spin_never_sleeps_and_still_times_out)
{
    shmsync_space *space = attach_with(NULL, (shmsync_options){.spin_ns = FOREVER});
    shmsync_sem *sem = open_waiter(space, "s", 0);

    CHECK_EQ(shmsync_sem_wait(sem, MILLISECOND), SHMSYNC_ETIMEDOUT); /* takes the page faults */
    long sleeps = sleeps_so_far();
    CHECK_EQ(shmsync_sem_wait(sem, 20 * MILLISECOND), SHMSYNC_ETIMEDOUT);
    CHECK_EQ(sleeps_so_far(), sleeps);

    OK(shmsync_sem_set_spin(sem, SHMSYNC_NONE));
    EVENTUALLY(shmsync_sem_wait(sem, MILLISECOND) && sleeps_so_far() > sleeps);
    FAILS(shmsync_sem_set_spin(sem, -2), SHMSYNC_EINVAL, "spin budget");
    FAILS(shmsync_sem_wait(sem, -1), SHMSYNC_EINVAL, "SHMSYNC_FOREVER");
}

TEST(wait_shows_in_status_and_keeps_its_start_across_retries)
{
    shmsync_space *space = attach("signaler", 0);
    shmsync_sem *out = open_signaler(space, "s", 1, 0);
    pid_t pid;

    CHILD(pid) {
        shmsync_sem *in = open_waiter(attach("waiter", 0), "s", SHMSYNC_IDLE);
        for (int i = 0; i < 20; i++)
            CHECK_EQ(shmsync_sem_wait_value(in, 7, 10 * MILLISECOND), SHMSYNC_ETIMEDOUT);
        step_post();
        OK(shmsync_sem_wait_value(in, 7, FOREVER));
    }
    step_await(1);
    await_waits(1);
    CHECK_TEXT(status_text(), "\"object\":\"s\",\"for\":\"count\",\"target\":7,");
    CHECK_TEXT(status_text(), "\"idle\":true");
    CHECK_EQ(status_number("waits", "pid"), pid);
    CHECK(status_number("waits", "waited_ns") >= 200 * MILLISECOND);

    OK(shmsync_sem_add(out, 7));
    child_join(pid);
}

static void targets_open(shmsync_space *space, shmsync_sem_target *targets, size_t count,
                         bool to_signal)
{
    for (size_t i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof(name), "s%zu", i);
        targets[i].sem = to_signal ? open_signaler(space, name, 1, 0) : open_waiter(space, name, 0);
        targets[i].value = 1;
    }
}

TEST(wait_any_and_all_take_1024_targets_and_say_which)
{
    enum {
        COUNT = SHMSYNC_GROUP_MAX
    };
    static shmsync_sem_target targets[COUNT + 1];
    size_t index;
    pid_t pid;

    CHILD(pid) {
        targets_open(attach("signaler", 0), targets, COUNT, true);
        await_waits(COUNT);
        OK(shmsync_sem_signal(targets[777].sem));
        step_await(1);
        await_waits(COUNT - 1);
        for (size_t i = 0; i < COUNT; i++)
            OK(shmsync_sem_advance(targets[i].sem, 1));
        child_park();
    }
    targets_open(attach("waiter", 0), targets, COUNT, false);
    OK(shmsync_sem_wait_any(targets, COUNT, FOREVER, &index));
    CHECK_EQ(index, 777);
    FAILS(shmsync_sem_wait_all(targets + 777, 3, MILLISECOND, &index), SHMSYNC_ETIMEDOUT, "'s778'");
    CHECK_EQ(index, 1);

    step_post();
    OK(shmsync_sem_wait_all(targets, COUNT, FOREVER, NULL));
    FAILS(shmsync_sem_wait_any(targets, COUNT + 1, 0, NULL), SHMSYNC_EINVAL, "1 to 1024");
    FAILS(shmsync_sem_wait_all(targets, 0, 0, NULL), SHMSYNC_EINVAL, "1 to 1024");
    targets[1].sem = open_waiter(attach("stranger", 0), "s1", 0);
    FAILS(shmsync_sem_wait_any(targets, 2, 0, NULL), SHMSYNC_EINVAL, "different members");
    child_kill(pid);
}

TEST(wait_all_reports_a_break_behind_a_pending_target)
{
    shmsync_sem_target targets[3];
    size_t index;
    pid_t pid;

    targets_open(attach("waiter", 0), targets, 3, false);
    CHILD(pid) {
        open_signaler(attach("victim", 0), "s2", 1, 0);
        await_waits(3);
        raise(SIGKILL);
    }
    FAILS(shmsync_sem_wait_all(targets, 3, FOREVER, &index), SHMSYNC_EPEERDIED, "'s2' is broken");
    CHECK_EQ(index, 2);
    CHECK_EQ(shmsync_sem_wait_any(targets, 3, FOREVER, &index), SHMSYNC_EPEERDIED);
    CHECK_EQ(index, 2);
    CHECK_EQ(child_reap(pid), SIGKILL);
}

/* Two waiters with no spin and no timeout share the bell, so a lost ring hangs. */
TEST(wait_any_loses_no_wake)
{
    enum {
        ROUNDS = 30000,
        WAITERS = 2,
        COUNT = 3
    };
    _Atomic uint64_t *acks = shared_alloc(sizeof(*acks));
    shmsync_sem_target targets[COUNT];
    pid_t pids[WAITERS];
    uint64_t seed = 3;

    for (int i = 0; i < WAITERS; i++) {
        CHILD(pids[i]) {
            targets_open(attach_with(NULL, (shmsync_options){.spin_ns = SHMSYNC_NONE}), targets,
                         COUNT, false);
            for (int round = 0; round < ROUNDS; round++) {
                size_t index;
                OK(shmsync_sem_wait_any(targets, COUNT, FOREVER, &index));
                CHECK_EQ(index, random_next(&seed) % COUNT);
                targets[index].value++;
                ++*acks;
            }
        }
    }
    targets_open(attach("signaler", 0), targets, COUNT, true);
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        OK(shmsync_sem_signal(targets[random_next(&seed) % COUNT].sem));
        EVENTUALLY(*acks == round * WAITERS);
    }
    children_join(pids, WAITERS);
}
