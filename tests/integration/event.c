#include "tests/integration/messages.h"

static int sleep_on_event(void *event)
{
    return shmsync_event_wait(event, FOREVER);
}

TEST(event_stays_as_any_member_last_left_it)
{
    shmsync_event_handle *mine = open_event(attach("a", 0), "e", 0);
    shmsync_event_handle *theirs = open_event(attach("b", 0), "e", 0);

    for (int round = 0; round < 3; round++) {
        CHECK_EQ(shmsync_event_is_set(mine), 0);
        FAILS(shmsync_event_wait(mine, MILLISECOND), SHMSYNC_ETIMEDOUT, "event 'e'");
        for (int i = 0; i <= round; i++)
            OK(shmsync_event_set(theirs));
        OK(shmsync_event_wait(mine, 0));
        OK(shmsync_event_wait(mine, 0));
        CHECK_EQ(shmsync_event_is_set(mine), 1);
        for (int i = 0; i <= round; i++)
            OK(shmsync_event_clear(mine));
    }
}

TEST(event_that_is_set_and_cleared_at_once_ends_every_wait_that_had_begun)
{
    shmsync_space *space = attach("main", 0);
    shmsync_event_handle *event = open_event(space, "e", 0);
    shmsync_poller *poller = open_poller(space);
    pid_t pids[8];

    for (size_t i = 0; i < COUNT_OF(pids); i++) {
        CHILD(pids[i])
            OK(sleep_on_event(open_event(attach("waiter", 0), "e", 0)));
    }
    await_waits(COUNT_OF(pids));
    child_stop(pids[0]);
    OK(shmsync_event_wait_async(event, poller, 1));
    NO_EVENT(poller);

    OK(shmsync_event_set(event));
    OK(shmsync_event_clear(event));
    OK(shmsync_event_wait_async(event, poller, 2));
    OK(kill(pids[0], SIGCONT));
    children_join(pids, COUNT_OF(pids));
    OK(await_result(poller, 1));
    NO_EVENT(poller);
    CLOSE(event);
    CHECK_EQ(await_result(poller, 2), SHMSYNC_ECLOSED);
}

TEST(event_watches_only_vital_members)
{
    shmsync_event_handle *event = open_event(attach("main", 0), "e", 0);
    struct sleeper sleeper;
    pid_t pid;

    PEER(pid)
    OK(shmsync_event_set(open_event(attach("plain", 0), "e", 0)));
    child_kill(pid);
    EVENTUALLY(status_count("members") == 1);
    CHECK_EQ(shmsync_event_is_set(event), 1);
    OK(shmsync_event_clear(event));
    CHECK_EQ(shmsync_event_wait(event, 0), SHMSYNC_ETIMEDOUT);

    PEER(pid)
    attach("setter", SHMSYNC_VITAL);
    sleeper_start(&sleeper, sleep_on_event, event);
    child_kill(pid);
    CHECK_EQ(sleeper_join(&sleeper), SHMSYNC_EPEERDIED);
    CHECK_EQ(sleeper.fault.pid, pid);
}

static shmsync_event_handle *stopping;

static void on_signal(int signal)
{
    (void)signal;
    if (shmsync_event_clear(stopping) == 0 && shmsync_event_is_set(stopping) == 0)
        shmsync_event_set(stopping);
}

TEST(event_is_set_by_a_handler_that_interrupts_the_wait_for_it)
{
    struct sleeper sleeper;

    stopping = open_event(attach("main", 0), "e", 0);
    OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal}, NULL));
    sleeper_start(&sleeper, sleep_on_event, stopping);
    OK(pthread_kill(sleeper.thread, SIGUSR1));
    OK(sleeper_join(&sleeper));
}
