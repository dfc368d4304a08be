/* Members die while no daemon runs (shm/patrol.h), and then one comes back. */
#include "tests/crash/sleeper.h"

static pid_t victim_start(const char *label, uint32_t flags, void (*prepare)(shmsync_space *space))
{
    pid_t pid;

    steps_reset();
    CHILD(pid) {
        shmsync_space *space = attach(label, flags);
        if (prepare)
            prepare(space);
        step_post();
        child_park();
    }
    step_await(1);
    return pid;
}

static void signal_once(shmsync_space *space)
{
    OK(shmsync_sem_signal(open_signaler(space, "s", 2, 0)));
}

TEST(without_a_daemon_a_signalers_death_breaks_its_semaphore_and_the_next_daemon_agrees)
{
    shmsync_sem *sem = open_waiter(attach("test", 0), "s", 0);
    pid_t first = victim_start("first", 0, signal_once);
    pid_t second = victim_start("second", 0, signal_once);

    daemon_stop(SIGKILL);
    child_kill(second);
    OK(shmsync_sem_wait_value(sem, 2, FOREVER));
    FAILS(shmsync_sem_wait_value(sem, 3, FOREVER), SHMSYNC_EPEERDIED, "second");

    child_kill(first); /* the one that a daemon would come to first */
    daemon_start();
    CHECK_TEXT(status_text(), "\"fault\":{\"cause\":\"died\",\"message\":\"second");
    CHECK_EQ(shmsync_sem_wait_value(sem, 3, 0), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "second", second);
}

static void bind_waiter(shmsync_space *space)
{
    open_waiter(space, "s", SHMSYNC_BOUND);
}

TEST(without_a_daemon_a_close_that_was_told_outlasts_a_later_death)
{
    shmsync_sem *sem = open_waiter(attach("test", 0), "s", 0);
    pid_t pid = victim_start("bound", 0, bind_waiter);
    shmsync_sem *signaler = open_signaler(attach("producer", 0), "s", 1, 0);

    daemon_stop(SIGKILL);
    do
        CHECK_EQ(shmsync_sem_wait(sem, 0), SHMSYNC_ETIMEDOUT);
    while (!strstr(shmsync_last_error(), "no daemon"));
    CLOSE(signaler);
    FAILS(shmsync_sem_wait(sem, FOREVER), SHMSYNC_ECLOSED, "producer");
    child_kill(pid);
    daemon_start();
    CHECK_TEXT(status_text(), "\"fault\":{\"cause\":\"closed\"");
    FAILS(shmsync_sem_wait(sem, 0), SHMSYNC_ECLOSED, "producer");
}

TEST(without_a_daemon_an_abandon_does_not_wait_to_deliver_its_reason)
{
    shmsync_sem *sem = open_waiter(attach("test", 0), "s", 0);
    pid_t pid;

    CHILD(pid) {
        shmsync_space *space;
        OK(shmsync_attach(
            NULL, &(shmsync_options){.label = "failed", .connect_timeout_ns = FOREVER}, &space));
        open_signaler(space, "s", 1, 0);
        step_post();
        step_await(2);
        shmsync_abandon(space, "why");
    }
    step_await(1);
    daemon_stop(SIGKILL);
    step_post();
    FAILS(shmsync_sem_wait(sem, FOREVER), SHMSYNC_EPEERDIED, "failed");
    child_join(pid);
    daemon_start();
}

static void take_rank(shmsync_space *space)
{
    open_barrier(space, "b", 2, 1, 0);
    open_signaler(space, "anyone", SHMSYNC_ANYONE, 0);
    open_waiter(space, "plain", 0);
}

TEST(without_a_daemon_a_ranks_death_reaches_a_poller_and_breaks_nothing_else)
{
    shmsync_space *space = attach("test", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_sem *unwatched[] = {open_waiter(space, "anyone", 0), open_waiter(space, "plain", 0)};
    pid_t pid = victim_start("rank1", 0, take_rank);

    OK(shmsync_barrier_wait_async(open_barrier(space, "b", 2, 0, 0), poller, 0));
    OK(shmsync_poller_next(poller, &(shmsync_event){0}));
    daemon_stop(SIGKILL);
    child_kill(pid);
    CHECK_EQ(await_event(poller).result, SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "rank1", pid);
    for (size_t i = 0; i < COUNT_OF(unwatched); i++)
        CHECK_EQ(shmsync_sem_wait(unwatched[i], 0), SHMSYNC_ETIMEDOUT);
    daemon_start();
}

TEST(without_a_daemon_a_vital_members_death_ends_the_space_and_the_next_daemon_agrees)
{
    shmsync_space *space = attach("test", 0);
    shmsync_lock *lock = open_lock(space, "l", 1);
    pid_t first = victim_start("first", SHMSYNC_VITAL, NULL);
    pid_t second = victim_start("second", SHMSYNC_VITAL, NULL);
    struct sleeper in_line;

    OK(shmsync_lock_acquire(lock, 0, NULL));
    line_force(space, lock);
    sleeper_start(&in_line, sleep_on_lock, open_lock(space, "l", 1));
    daemon_stop(SIGKILL);
    child_kill(second);
    CHECK_EQ(sleeper_join(&in_line), SHMSYNC_EPEERDIED);
    CHECK_EQ(in_line.fault.pid, second);

    child_kill(first);
    FAILS(shmsync_check(space), SHMSYNC_EPEERDIED, "second");
    daemon_start();
    FAILS(shmsync_check(space), SHMSYNC_EPEERDIED, "second");
    CHECK_TEXT(status_text(), "\"fault\":{\"cause\":\"died\",\"message\":\"second");
}

TEST(without_a_daemon_a_vital_members_detach_ends_that_job_and_not_the_next)
{
    shmsync_space *observer = attach("observer", SHMSYNC_OBSERVER);
    shmsync_space *vital = attach("leader", SHMSYNC_VITAL);
    shmsync_sem *sem = open_waiter(observer, "s", 0);

    daemon_stop(SIGKILL);
    CLOSE(vital);
    FAILS(shmsync_sem_wait(sem, FOREVER), SHMSYNC_ECLOSED, "leader");
    daemon_start();
    OK(shmsync_check(attach("next", 0)));
}

static void own_things(shmsync_space *space)
{
    shmsync_once *bound = open_once(space, "bound");

    OK(shmsync_lock_acquire(open_lock(space, "l", 1), 0, NULL));
    CHECK_EQ(shmsync_once_begin(open_once(space, "orphan"), 0), SHMSYNC_CHOSEN);
    CHECK_EQ(shmsync_once_begin(open_once(space, "inherited"), 0), SHMSYNC_CHOSEN);
    CHECK_EQ(shmsync_once_begin(bound, 0), SHMSYNC_CHOSEN);
    OK(shmsync_once_publish_bound(bound, "x", 1));
}

TEST(without_a_daemon_consumers_hear_of_an_owners_death_and_nothing_changes_hands)
{
    shmsync_space *space = attach("test", 0);
    shmsync_lock *lock = open_lock(space, "l", 1);
    shmsync_once *orphan = open_once(space, "orphan");
    shmsync_once *inherited = open_once(space, "inherited");
    shmsync_once *bound = open_once(space, "bound");
    shmsync_poller *heir = open_poller(space);
    pid_t pid = victim_start("owner", 0, own_things);

    OK(shmsync_once_begin_async(open_once(space, "inherited"), heir, 0));
    daemon_stop(SIGKILL);
    child_kill(pid);
    FAILS(shmsync_once_wait(orphan, FOREVER), SHMSYNC_EPEERDIED, "owner");
    CHECK_EQ(shmsync_once_wait_dropped(bound, 1, FOREVER), SHMSYNC_OWNER_DIED);
    CHECK_EQ(shmsync_once_get(bound, NULL, 0, NULL, NULL), SHMSYNC_EAGAIN);
    FAILS(shmsync_once_wait(inherited, 0), SHMSYNC_ETIMEDOUT, "no daemon runs");
    FAILS(shmsync_lock_acquire(lock, 0, NULL), SHMSYNC_ETIMEDOUT, "which has died; no daemon runs");

    daemon_start();
    CHECK_EQ(shmsync_lock_acquire(lock, FOREVER, NULL), SHMSYNC_OWNER_DIED);
    CHECK_EQ(await_event(heir).result, SHMSYNC_OWNER_DIED);
    CHECK_EQ(shmsync_once_begin(bound, FOREVER), SHMSYNC_OWNER_DIED);
    CHECK_EQ(shmsync_once_wait_dropped(bound, 1, 0), SHMSYNC_OWNER_DIED);
    CHECK_EQ(shmsync_once_wait(orphan, 0), SHMSYNC_ETIMEDOUT); /* it has been told */
    CHECK(!strstr(shmsync_last_error(), "no daemon"));
}

static int open_another(void *space)
{
    shmsync_atomic *atomic;
    int result = shmsync_atomic_open(space, "a", 0, &atomic);
    shmsync_atomic_close(atomic);
    return result;
}

TEST(without_a_daemon_neither_a_stopped_member_nor_a_pending_request_hides_a_death)
{
    shmsync_space *space = attach_with(NULL, (shmsync_options){.connect_timeout_ns = FOREVER});
    shmsync_sem *sem = open_waiter(space, "s", 0);
    pid_t stopped = victim_start("stopped", SHMSYNC_VITAL, signal_once);
    pid_t pid = victim_start("victim", 0, signal_once);
    struct sleeper request;

    daemon_stop(SIGKILL);
    child_stop(stopped);
    sleeper_start(&request, open_another, space);
    child_kill(pid);
    FAILS(shmsync_sem_wait_value(sem, 3, FOREVER), SHMSYNC_EPEERDIED, "victim");
    OK(shmsync_check(space));
    daemon_start();
    OK(sleeper_join(&request));
    child_kill(stopped);
}
