/* A member is killed or stopped at every instruction of setting an event. */
#include "tests/crash/letter.h"
#include "tests/crash/victim.h"

static shmsync_event_handle *event; /* each process's own */
static struct sleeper sleeper;

static void event_open(void)
{
    event = track_event(self);
}

static int sleep_on_event(void *handle)
{
    return shmsync_event_wait(handle, FOREVER);
}

static void set_gather(void)
{
    event_open();
    sleeper_start(&sleeper, sleep_on_event, event);
}

static void set(void)
{
    OK(shmsync_event_set(event));
}

/* A death neither sets it nor breaks it. */
static bool set_killed(void)
{
    bool was_set = shmsync_event_is_set(event);

    victim_kill();
    victim_await_gone();
    CHECK_EQ(shmsync_event_wait(event, 0), was_set ? 0 : SHMSYNC_ETIMEDOUT);
    if (!was_set)
        set();
    OK(sleeper_join(&sleeper));
    return was_set;
}

/* A clear that comes between the change and its wake does not hide it from the sleeper. */
static bool set_stopped(void)
{
    bool was_set = shmsync_event_is_set(event);

    OK(shmsync_event_clear(event));
    victim_resume();
    OK(sleeper_join(&sleeper));
    CHECK_EQ(shmsync_event_is_set(event), !was_set);
    return was_set;
}

TEST(step_through_setting_an_event)
{
    static const struct plot setting = {
        .enter = event_open, .gather = set_gather, .killed = set_killed, .stopped = set_stopped};
    static const struct scenario scenarios[] = {
        {"set", &setting, set, .least = 40},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
