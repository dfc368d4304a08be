/* Broken is for ever, and the name passes to a successor. */
#include "tests/support/test.h"

/* A signaler that replaces the semaphore if need be, sends `count` signals, and is killed. */
static void signal_and_die(uint64_t count)
{
    pid_t pid;
    CHILD(pid) {
        OK(shmsync_sem_add(open_signaler(attach("producer", 0), "s", 1, SHMSYNC_RENEW), count));
        raise(SIGKILL);
    }
    CHECK_EQ(child_reap(pid), SIGKILL);
}

static uint64_t drain(shmsync_sem *sem)
{
    uint64_t count = 0;
    int result;
    while ((result = shmsync_sem_wait(sem, FOREVER)) == 0)
        count++;
    CHECK_EQ(result, SHMSYNC_EPEERDIED);
    return count;
}

TEST(renew_by_a_survivor_creates_the_successor_that_the_rest_join)
{
    shmsync_space *space = attach("a", 0);
    shmsync_sem *first = open_waiter(space, "s", 0);
    shmsync_sem *second = open_waiter(space, "s", 0);
    shmsync_sem *refused;

    signal_and_die(3);
    FAILS(shmsync_sem_open_signaler(space, "s", 1, 0, &refused), SHMSYNC_EPEERDIED,
          "needs SHMSYNC_RENEW");
    FAILS(shmsync_sem_open(space, "s", SHMSYNC_RENEW, &refused), SHMSYNC_EINVAL, "skip signals");
    CHECK_EQ(drain(first), 3);

    OK(shmsync_sem_renew(first));
    OK(shmsync_sem_signal(open_signaler(space, "s", 1, 0)));
    CHECK_EQ(drain(second), 3);
    OK(shmsync_sem_renew(second));
    CHECK_EQ(shmsync_sem_poll(first), 1);
    CHECK_EQ(shmsync_sem_poll(second), 1);

    OK(shmsync_sem_renew(first));
    CHECK_EQ(shmsync_sem_poll(first), 0);
}

TEST(renew_by_a_plain_waiter_joins_a_successor_that_has_broken_too)
{
    shmsync_sem *in = open_waiter(attach("a", 0), "s", 0);

    signal_and_die(3);
    signal_and_die(5);
    CHECK_EQ(drain(in), 3);
    OK(shmsync_sem_renew(in));
    CHECK_EQ(drain(in), 5);
    OK(shmsync_sem_renew(in));
    CHECK_EQ(shmsync_sem_poll(in), 0);
}

TEST(renew_does_not_displace_a_live_signaler)
{
    shmsync_space *space = attach("a", 0);
    shmsync_sem *refused;

    open_signaler(space, "s", 1, SHMSYNC_RENEW);
    CHECK_EQ(shmsync_sem_open_signaler(space, "s", 1, SHMSYNC_RENEW, &refused), SHMSYNC_EBUSY);
}

TEST(renew_follows_a_close_at_once_and_keeps_the_lifetime)
{
    shmsync_space *space = attach("a", 0);
    shmsync_sem *in = open_waiter(space, "s", SHMSYNC_PERSIST);
    shmsync_space *other = attach("b", 0);

    for (int round = 0; round < 200; round++) {
        CLOSE(open_signaler(other, "s", 1, 0));
        CHECK_EQ(shmsync_sem_poll(in), SHMSYNC_ECLOSED);
        OK(shmsync_sem_renew(in));
        CHECK_EQ(shmsync_sem_poll(in), 0);
    }
    CHECK_TEXT(status_text(), "\"lifetime\":\"persistent\"");
    OK(shmsync_unlink(space, "s"));
}

TEST(bound_waiter_breaks_the_semaphore_only_by_dying)
{
    shmsync_space *space = attach("producer", 0);
    shmsync_sem *out = open_signaler(space, "s", 1, 0);
    pid_t pid;

    CLOSE(open_waiter(space, "s", SHMSYNC_BOUND));
    CHILD(pid) {
        open_waiter(attach("plain", 0), "s", 0);
        raise(SIGKILL);
    }
    child_reap(pid);
    CHECK_EQ(status_count("members"), 1);
    OK(shmsync_sem_signal(out));

    CHILD(pid) {
        open_waiter(attach("consumer", 0), "s", SHMSYNC_BOUND);
        raise(SIGKILL);
    }
    child_reap(pid);
    shmsync_sem *restarted = open_waiter(space, "s", SHMSYNC_BOUND | SHMSYNC_RENEW);
    CHECK_EQ(shmsync_sem_signal(out), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "consumer", pid);
    CHECK_EQ(value_of(out), 1);

    CHECK_EQ(value_of(restarted), 0);
    OK(shmsync_sem_renew(out));
    OK(shmsync_sem_signal(out));
    CHECK_EQ(shmsync_sem_poll(restarted), 1);
}

TEST(renew_lets_ranks_go_on_after_a_death)
{
    shmsync_barrier *barrier = open_barrier(attach("rank0", 0), "b", 2, 0, 0);

    for (int life = 0; life < 20; life++) {
        pid_t pid;
        CHILD(pid) {
            shmsync_barrier *own = open_barrier(attach("rank1", 0), "b", 2, 1, SHMSYNC_RENEW);
            for (int round = 0; round < 3; round++)
                OK(shmsync_barrier_wait(own, FOREVER));
            raise(SIGKILL);
        }
        OK(shmsync_barrier_renew(barrier));
        for (int round = 0; round < 3; round++)
            OK(shmsync_barrier_wait(barrier, FOREVER));
        CHECK_EQ(shmsync_barrier_wait(barrier, FOREVER), SHMSYNC_EPEERDIED);
        CHECK_FAULT(SHMSYNC_EPEERDIED, "rank1", pid);
        child_reap(pid);
    }
}

TEST(an_abort_breaks_one_object_with_its_reason)
{
    shmsync_space *space = attach("a", 0);
    shmsync_sem *waiter = open_waiter(space, "s", 0);
    shmsync_sem *signaler = open_signaler(space, "s", 1, 0);
    shmsync_barrier *barrier = open_barrier(space, "b", 2, 0, 0);

    FAILS(shmsync_sem_abort(waiter, "no"), SHMSYNC_EPERM, "only a signaler");
    OK(shmsync_sem_signal(signaler));
    OK(shmsync_sem_abort(signaler, "first"));
    OK(shmsync_sem_abort(signaler, "second"));
    OK(shmsync_sem_wait(waiter, 0));
    FAILS(shmsync_sem_wait(waiter, FOREVER), SHMSYNC_EABORTED, "aborted it: first");

    CHECK_EQ(shmsync_barrier_wait(barrier, 0), SHMSYNC_ETIMEDOUT);
    OK(shmsync_barrier_abort(barrier, NULL));
    CHECK_EQ(shmsync_barrier_wait(barrier, FOREVER), SHMSYNC_EABORTED);
    CHECK_FAULT(SHMSYNC_EABORTED, "a", getpid());
}

TEST(a_member_that_abandons_has_died_although_its_handles_close_later)
{
    shmsync_space *space = attach("a", 0);
    shmsync_space *failing;
    shmsync_sem *signaler;
    shmsync_lock *lock;

    OK(shmsync_attach(NULL, &(shmsync_options){.label = "b"}, &failing));
    OK(shmsync_sem_open_signaler(failing, "s", 1, 0, &signaler));
    OK(shmsync_lock_open(failing, "l", 1, 0, &lock));
    OK(shmsync_lock_acquire(lock, 0, NULL));
    shmsync_abandon(failing, "bad\nluck");
    shmsync_sem_close(signaler);

    FAILS(shmsync_sem_wait(open_waiter(space, "s", 0), FOREVER), SHMSYNC_EPEERDIED,
          "died: bad luck");
    FAILS(shmsync_lock_acquire(open_lock(space, "l", 1), 0, NULL), SHMSYNC_OWNER_DIED, "bad luck");
    shmsync_lock_close(lock);
}
