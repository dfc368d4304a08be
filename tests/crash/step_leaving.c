/*
 * A member that has a part in an object of each kind is killed or stopped at every system call of
 * leaving. It lets go of them one by one, so each may see either a departure or a death.
 */
#include "tests/crash/victim.h"

#define REASON "it gave up"

enum {
    SEM,
    BARRIER,
    LOCK,
    ONCE,
    OBJECT_COUNT
};

/* What the sleeper at each is told. */
static const struct {
    int left;
    int died;
} verdicts[OBJECT_COUNT] = {
    [SEM] = {SHMSYNC_ECLOSED, SHMSYNC_EPEERDIED},
    [BARRIER] = {SHMSYNC_ECLOSED, SHMSYNC_EPEERDIED},
    [LOCK] = {0, SHMSYNC_OWNER_DIED},
    [ONCE] = {SHMSYNC_CHOSEN, SHMSYNC_OWNER_DIED},
};

static struct sleeper sleepers[OBJECT_COUNT];

static void leave_enter(void)
{
    open_signaler(self, "s", 1, 0);
    open_barrier(self, "b", 2, 0, 0);
    OK(shmsync_lock_acquire(open_lock(self, "l", 1), 0, NULL));
    CHECK_EQ(shmsync_once_begin(open_once(self, "o"), 0), SHMSYNC_CHOSEN);
    rig_disown_all(); /* the operation frees the space, which the rig must not detach again */
}

static int sleep_on_once(void *once)
{
    return shmsync_once_begin(once, FOREVER);
}

static void leave_gather(void)
{
    sleeper_start(&sleepers[SEM], sleep_on_sem, open_waiter(self, "s", 0));
    sleeper_start(&sleepers[BARRIER], sleep_on_barrier, open_barrier(self, "b", 2, 1, 0));
    sleeper_start(&sleepers[LOCK], sleep_on_lock, open_lock(self, "l", 1));
    sleeper_start(&sleepers[ONCE], sleep_on_once, open_once(self, "o"));
}

static void detach(void)
{
    shmsync_detach(self);
}

static void abandon(void)
{
    shmsync_abandon(self, REASON);
}

/* Returns how many learnt what the victim meant them to: that it left, or why it failed. */
static size_t sleepers_check(void)
{
    size_t informed = 0;

    for (size_t i = 0; i < OBJECT_COUNT; i++) {
        bool left = sleeper_join(&sleepers[i]) == verdicts[i].left && scenario->operate == detach;
        CHECK_WOKEN(&sleepers[i], left ? verdicts[i].left : verdicts[i].died);
        informed += left || strcmp(sleepers[i].fault.reason, REASON) == 0;
    }
    return informed;
}

static bool leave_killed(void)
{
    victim_kill();
    size_t informed = sleepers_check();

    /* The daemon, which comes second, agrees with what the victim did itself. */
    victim_await_gone();
    CHECK_TOLD(sleep_on_sem(sleepers[SEM].handle), sleepers[SEM].result);
    CHECK_TOLD(sleep_on_barrier(sleepers[BARRIER].handle), sleepers[BARRIER].result);
    OK(shmsync_lock_acquire(sleepers[LOCK].handle, 0, NULL));
    OK(shmsync_once_publish(sleepers[ONCE].handle, NULL, 0));
    return informed == OBJECT_COUNT;
}

static bool leave_stopped(void)
{
    shmsync_space *newcomer = attach("newcomer", 0);
    bool let_go = !victim_is_listed("owner");

    CLOSE(newcomer);
    victim_resume();
    CHECK_EQ(sleepers_check(), OBJECT_COUNT);
    return let_go;
}

static const struct plot leaving = {
    .enter = leave_enter, .gather = leave_gather, .killed = leave_killed, .stopped = leave_stopped};

TEST(step_through_the_system_calls_of_leaving)
{
    static const struct scenario scenarios[] = {
        {"detach", &leaving, detach, .least = 16},
        {"abandon", &leaving, abandon, .least = 16},
    };
    SWEEP(scenarios, EVERY_SYSTEM_CALL);
}

/* By the time that the keeper is told to end, the other thread has let go of everything. */
TEST(step_through_the_keepers_part_in_leaving)
{
    static const struct scenario scenarios[] = {
        {"detach", &leaving, detach, .least = 6, .one_outcome = true},
        {"abandon", &leaving, abandon, .least = 6, .one_outcome = true},
    };
    SWEEP(scenarios, EVERY_LIFE_THREAD_CALL);
}
