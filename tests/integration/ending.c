/* Waiting for the end of a space, and exiting with it. */
#include "tests/crash/sleeper.h"

static int sleep_on_end(void *space)
{
    return shmsync_wait_ended(space, FOREVER);
}

static void check_vital_death_is_heard(bool with_daemon)
{
    shmsync_space *space = attach("main", 0);
    struct sleeper sleeper;
    pid_t pid;

    CHILD(pid) {
        attach("vital", SHMSYNC_VITAL);
        step_post();
        child_park();
    }
    step_await(1);
    FAILS(shmsync_wait_ended(space, MILLISECOND), SHMSYNC_ETIMEDOUT, "has not ended");
    sleeper_start(&sleeper, sleep_on_end, space);
    CHECK_EQ(status_count("waits"), 0);
    if (!with_daemon)
        daemon_stop(SIGKILL);
    child_kill(pid);
    CHECK_EQ(sleeper_join(&sleeper), SHMSYNC_EPEERDIED);
    CHECK_EQ(sleeper.fault.pid, pid);
    if (!with_daemon)
        daemon_start();
}

TEST(wait_ended_names_the_vital_member_that_died)
{
    check_vital_death_is_heard(true);
}

TEST(wait_ended_needs_no_daemon)
{
    check_vital_death_is_heard(false);
}

TEST(wait_ended_is_cancelled_like_any_wait)
{
    shmsync_space *space = attach("main", 0);
    struct sleeper sleeper;

    sleeper_start(&sleeper, sleep_on_end, space);
    OK(shmsync_cancel(space));
    OK(shmsync_cancel_clear(space));
    CHECK_EQ(sleeper_join(&sleeper), SHMSYNC_ECANCELED);
}
