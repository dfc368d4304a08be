/* A rank is killed or stopped at every instruction of a round. */
#include "tests/crash/victim.h"

#define PARTIES 3

enum {
    FIRST,
    LAST
}; /* variants: when the victim arrives */

static shmsync_barrier *barrier; /* the victim's */
static shmsync_poller *poller;
static int polled;
static struct sleeper others[PARTIES - 1];
static bool others_have_come;

static void arrive(void)
{
    OK(shmsync_barrier_wait(barrier, FOREVER));
}

static void arrive_async(void)
{
    shmsync_event event;
    OK(shmsync_barrier_wait_async(barrier, poller, 0));
    polled = shmsync_poller_next(poller, &event);
    OK(polled ? event.result : 0);
}

static void barrier_enter(void)
{
    barrier = open_barrier(self, "b", PARTIES, PARTIES - 1, 0);
    if (scenario->operate == arrive_async)
        poller = open_poller(self);
}

static void barrier_leave(void)
{
    if (poller && !polled)
        OK(await_event(poller).result);
}

static void others_arrive(void)
{
    for (uint32_t rank = 0; !others_have_come && rank < COUNT_OF(others); rank++)
        sleeper_start(&others[rank], sleep_on_barrier, open_barrier(self, "b", PARTIES, rank, 0));
    others_have_come = true;
}

static void others_check(int expected)
{
    for (size_t rank = 0; rank < COUNT_OF(others); rank++)
        CHECK_WOKEN(&others[rank], expected);
}

static void barrier_gather(void)
{
    others_have_come = false;
    if (scenario->variant == LAST)
        others_arrive();
}

/* Once the others are there, the round lacks nothing but the victim's arrival. */
static bool victim_has_arrived(void)
{
    others_arrive();
    return status_number("objects", "rounds") > 0;
}

static bool barrier_killed(void)
{
    bool arrived = victim_has_arrived();

    victim_kill();
    others_check(arrived ? 0 : SHMSYNC_EPEERDIED);
    for (size_t rank = 0; rank < COUNT_OF(others); rank++)
        CHECK_TOLD(shmsync_barrier_wait(others[rank].handle, PATIENCE), SHMSYNC_EPEERDIED);
    CHECK_EQ(status_number("objects", "rounds"), arrived);
    return arrived;
}

static bool barrier_stopped(void)
{
    bool arrived = victim_has_arrived();

    /* Only the last to arrive owes a wake. */
    if (arrived && scenario->variant == FIRST)
        others_check(0);
    victim_resume();
    others_check(0);

    /* An arrival that counted twice would complete the next round without the victim. */
    for (size_t rank = 0; rank < COUNT_OF(others); rank++)
        CHECK_EQ(shmsync_barrier_wait(others[rank].handle, 0), SHMSYNC_ETIMEDOUT);
    return arrived;
}

static const struct plot meeting = {
    .enter = barrier_enter,
    .gather = barrier_gather,
    .unblock = others_arrive,
    .killed = barrier_killed,
    .stopped = barrier_stopped,
    .leave = barrier_leave,
};

TEST(step_through_a_barrier)
{
    static const struct scenario scenarios[] = {
        {"first to arrive", &meeting, arrive, .least = 200, .variant = FIRST},
        {"last to arrive", &meeting, arrive, .least = 120, .variant = LAST},
        {"pollable arrival", &meeting, arrive_async, .least = 200, .variant = FIRST},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
