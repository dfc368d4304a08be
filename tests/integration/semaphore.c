#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/support/test.h"

TEST(semaphore_gives_every_waiter_every_signal)
{
    shmsync_space *space = attach("a", 0);
    shmsync_sem *out = open_signaler(space, "s", 1, 0);
    shmsync_sem *first = open_waiter(space, "s", 0);

    OK(shmsync_sem_signal(out));
    OK(shmsync_sem_signal_relaxed(out));
    shmsync_sem *late = open_waiter(space, "s", 0);

    OK(shmsync_sem_wait(first, 0));
    OK(shmsync_sem_wait_relaxed(first, 0));
    FAILS(shmsync_sem_wait(first, 0), SHMSYNC_ETIMEDOUT, "is at 2 and has to reach 3");
    CHECK_EQ(shmsync_sem_poll(late), 1);
    CHECK_EQ(shmsync_sem_poll(late), 1);
    CHECK_EQ(shmsync_sem_poll(late), 0);
}

TEST(semaphore_adds_advances_and_moves_its_cursor)
{
    shmsync_sem *sem = open_signaler(attach("a", 0), "s", 1, 0);
    uint64_t cursor;

    OK(shmsync_sem_add(sem, 5));
    OK(shmsync_sem_advance(sem, 3));
    CHECK_EQ(value_of(sem), 5);
    OK(shmsync_sem_advance(sem, 9));
    OK(shmsync_sem_wait_value(sem, 9, 0));
    CHECK_EQ(shmsync_sem_wait_value(sem, 10, MILLISECOND), SHMSYNC_ETIMEDOUT);
    OK(shmsync_sem_cursor(sem, &cursor));
    CHECK_EQ(cursor, 0);

    OK(shmsync_sem_seek(sem, 8));
    OK(shmsync_sem_wait(sem, 0));
    CHECK_EQ(shmsync_sem_wait(sem, MILLISECOND), SHMSYNC_ETIMEDOUT);
    OK(shmsync_sem_cursor(sem, &cursor));
    CHECK_EQ(cursor, 9);
}

TEST(semaphore_refuses_to_overflow)
{
    shmsync_sem *sem = open_signaler(attach("a", 0), "s", 1, 0);

    OK(shmsync_sem_signal(sem));
    FAILS(shmsync_sem_add(sem, UINT64_MAX), SHMSYNC_ERANGE, "cannot pass");
    CHECK_EQ(shmsync_sem_add(sem, SHMSYNC_COUNT_MAX), SHMSYNC_ERANGE);
    CHECK_EQ(shmsync_sem_advance(sem, SHMSYNC_COUNT_MAX + 1), SHMSYNC_ERANGE);
    CHECK_EQ(shmsync_sem_wait_value(sem, SHMSYNC_COUNT_MAX + 1, FOREVER), SHMSYNC_ERANGE);
    CHECK_EQ(shmsync_sem_seek(sem, UINT64_MAX), SHMSYNC_ERANGE);
    CHECK_EQ(value_of(sem), 1);

    OK(shmsync_sem_add(sem, SHMSYNC_COUNT_MAX - 1));
    CHECK_EQ(shmsync_sem_signal(sem), SHMSYNC_ERANGE);
    CHECK_EQ(value_of(sem), SHMSYNC_COUNT_MAX);
}

TEST(semaphore_closes_when_all_its_signalers_have_come_and_closed)
{
    shmsync_space *space = attach("a", 0);
    shmsync_sem *in = open_waiter(space, "s", 0);
    shmsync_sem *extra;

    FAILS(shmsync_sem_signal(in), SHMSYNC_EPERM, "shmsync_sem_open_signaler");
    FAILS(shmsync_sem_wait(in, 0), SHMSYNC_ETIMEDOUT, "no signaler has opened it");
    CLOSE(open_signaler(space, "s", 2, 0));
    CHECK_EQ(shmsync_sem_poll(in), 0);

    shmsync_sem *out = open_signaler(space, "s", 2, 0);
    FAILS(shmsync_sem_open_signaler(space, "s", 2, 0, &extra), SHMSYNC_EBUSY, "among them a (pid");
    FAILS(shmsync_sem_open_signaler(space, "s", 3, 0, &extra), SHMSYNC_EMISMATCH,
          "has 2 signalers, not 3 signalers");
    OK(shmsync_sem_signal(out));
    CLOSE(out);

    OK(shmsync_sem_wait(in, 0));
    FAILS(shmsync_sem_wait(in, 0), SHMSYNC_ECLOSED, "is closed");
    CHECK_FAULT(SHMSYNC_ECLOSED, "a", getpid());
    FAILS(shmsync_sem_open_signaler(space, "s", 2, 0, &extra), SHMSYNC_ECLOSED, "SHMSYNC_RENEW");
}

TEST(semaphore_of_anyone_neither_breaks_nor_closes)
{
    shmsync_space *space = attach("a", 0);
    shmsync_sem *in = open_waiter(space, "s", 0);
    pid_t pid;

    CLOSE(open_signaler(space, "s", SHMSYNC_ANYONE, 0));
    CHILD(pid) {
        OK(shmsync_sem_signal(open_signaler(attach("b", 0), "s", SHMSYNC_ANYONE, 0)));
        child_park();
    }
    OK(shmsync_sem_wait(in, FOREVER));
    child_kill(pid);

    CHECK_EQ(status_count("members"), 1);
    CHECK_EQ(shmsync_sem_poll(in), 0);
    OK(shmsync_sem_signal(open_signaler(space, "s", SHMSYNC_ANYONE, 0)));
    CHECK_EQ(shmsync_sem_poll(in), 1);
}

TEST(semaphore_loses_no_signal_among_racing_signalers)
{
    enum {
        SIGNALERS = 4,
        EACH = 200000
    };
    shmsync_sem *in = open_waiter(attach("a", 0), "s", 0);
    pid_t pids[SIGNALERS];
    int received = 0;

    for (int i = 0; i < SIGNALERS; i++) {
        CHILD(pids[i]) {
            shmsync_sem *out = open_signaler(attach("b", 0), "s", SIGNALERS, 0);
            for (int n = 0; n < EACH; n++)
                OK(shmsync_sem_signal(out));
        }
    }
    while (shmsync_sem_wait(in, FOREVER) == 0)
        received++;
    CHECK_FAULT(SHMSYNC_ECLOSED, "b", 0);
    CHECK_EQ(received, SIGNALERS * EACH);
    children_join(pids, SIGNALERS);
}

static void await_word(_Atomic uint64_t *word, uint64_t value)
{
    for (unsigned spins = 1; atomic_load(word) != value; spins++) {
        if (spins % 4096 == 0)
            sched_yield();
    }
}

static void dawdle(uint32_t iterations)
{
    for (volatile uint32_t i = 0; i < iterations; i++)
        continue;
}

/*
 * The signaler never sleeps, and fires at a random moment just after the waiter has begun to wait:
 * before it arms, between arming and its last look, on its way into the kernel, or once it sleeps.
 * Each signal is the only one that could wake it, and no wait has a timeout, so a lost wake hangs.
 */
TEST(semaphore_hands_off_a_million_times_around_falling_asleep)
{
    enum {
        ROUNDS = 1000000
    };
    struct {
        _Alignas(128) _Atomic uint64_t waiting_for;
        _Alignas(128) uint64_t payload[4];
    } *shared = shared_alloc(sizeof(*shared));
    shmsync_sem *out = open_signaler(attach("signaler", 0), "s", 1, 0);
    uint64_t seed = 1;
    pid_t pid;

    CHILD(pid) {
        shmsync_sem *in = open_waiter(attach("waiter", 0), "s", 0);
        OK(shmsync_sem_set_spin(in, SHMSYNC_NONE));
        seed = 2;
        for (uint64_t round = 1; round <= ROUNDS; round++) {
            atomic_store(&shared->waiting_for, round);
            dawdle(random_next(&seed) % 128);
            OK(shmsync_sem_wait(in, FOREVER));
            for (size_t i = 0; i < COUNT_OF(shared->payload); i++)
                CHECK_EQ(shared->payload[i], round * (i + 1));
        }
    }
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        await_word(&shared->waiting_for, round);
        for (size_t i = 0; i < COUNT_OF(shared->payload); i++)
            shared->payload[i] = round * (i + 1);
        dawdle(random_next(&seed) % (round % 8 ? 256 : 4096));
        OK(shmsync_sem_signal(out));
    }
    child_join(pid);
}

static void forbid_system_calls(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(filter), filter}));
}

TEST(fast_paths_make_no_system_call)
{
    pid_t pid;

    CHILD(pid) {
        shmsync_space *space = attach("a", 0);
        shmsync_sem *sem = open_signaler(space, "s", 1, 0);
        shmsync_once *once = open_once(space, "o");
        shmsync_lock *lock = open_lock(space, "l", 1);
        shmsync_barrier *barrier = open_barrier(space, "b", 1, 0, 0);
        shmsync_atomic *atomic = open_atomic(space, "n", 0);
        bool failed = shmsync_once_begin(once, 0) < 0 || shmsync_once_publish(once, "", 0);

        forbid_system_calls();
        for (int i = 0; i < 1000; i++)
            failed |= shmsync_sem_signal(sem) || shmsync_sem_wait(sem, FOREVER) ||
                      shmsync_once_begin(once, FOREVER) ||
                      shmsync_lock_acquire(lock, FOREVER, NULL) || shmsync_lock_release(lock, 0) ||
                      shmsync_barrier_wait(barrier, FOREVER) || shmsync_atomic_add(atomic, 1, NULL);
        syscall(SYS_exit_group, failed);
    }
    child_join(pid);
}
