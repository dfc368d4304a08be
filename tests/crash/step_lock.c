/* A member is killed or stopped at every instruction of acquiring and of releasing. */
#include "shm/lock.h"
#include "tests/crash/victim.h"

/* Variants. */
enum {
    CONTENDED = 1,     /* the victim has to wait, or others wait for the victim */
    CLAIMING = 2,      /* whoever waits has waited long enough to claim */
    SECOND_PERMIT = 4, /* there are two, and the survivor has the first throughout */
    CROWDED = 8,       /* other members wait in the line */
};

static shmsync_lock *lock; /* each process's own */
static bool survivor_holds;

static void lock_open(void)
{
    lock = open_lock(self, "l", scenario->variant & SECOND_PERMIT ? 2 : 1);
}

static void take_first_permit(void)
{
    if (scenario->variant & SECOND_PERMIT)
        OK(shmsync_lock_acquire(open_lock(self, "l", 2), 0, NULL));
}

static void acquire(void)
{
    OK(shmsync_lock_acquire(lock, FOREVER, NULL));
}

static void release(void)
{
    OK(shmsync_lock_release(lock, scenario->variant & SECOND_PERMIT ? 1 : 0));
}

/* A retry counts as the same wait, so the handle's next one claims at once. */
static void lose_patience(shmsync_lock *handle)
{
    if (scenario->variant & CLAIMING)
        CHECK_EQ(shmsync_lock_acquire(handle, LOCK_PATIENCE, NULL), SHMSYNC_ETIMEDOUT);
}

/* There is one permit to be had, and it comes with `news`. */
static void check_permit(int news)
{
    CHECK_TOLD(shmsync_lock_acquire(lock, PATIENCE, NULL), news);
    CHECK_EQ(shmsync_lock_acquire(lock, 0, NULL), SHMSYNC_ETIMEDOUT);
    release();
}

static void check_victim_holds(void)
{
    FAILS(shmsync_lock_acquire(lock, 0, NULL), SHMSYNC_ETIMEDOUT, "victim");
}

/* ---- Acquiring ---- */

static void acquire_prepare(void)
{
    take_first_permit();
    lock_open();
    survivor_holds = scenario->variant & CONTENDED;
    if (survivor_holds)
        acquire();
}

static void acquire_enter(void)
{
    lock_open();
    lose_patience(lock);
}

static void acquire_unblock(void)
{
    if (survivor_holds)
        release();
    survivor_holds = false;
}

/* A claim that the victim leaves standing costs a grace, and no more. */
static bool acquire_killed(void)
{
    bool taken = victim_is_listed("holders");

    victim_kill();
    acquire_unblock();
    check_permit(taken ? SHMSYNC_OWNER_DIED : 0);
    return taken;
}

static bool acquire_stopped(void)
{
    bool taken = victim_is_listed("holders");

    /* The permit that the victim may have seen free is gone when it goes on. */
    if (!taken) {
        acquire_unblock();
        OK(shmsync_lock_acquire(lock, PATIENCE, NULL));
        survivor_holds = true;
    }
    victim_resume();
    CHECK(!survivor_holds);
    check_victim_holds();
    return taken;
}

static const struct plot acquiring = {
    .prepare = acquire_prepare,
    .enter = acquire_enter,
    .unblock = acquire_unblock,
    .killed = acquire_killed,
    .stopped = acquire_stopped,
    .leave = release,
};

TEST(step_through_acquiring)
{
    static const struct scenario scenarios[] = {
        {"acquire", &acquiring, acquire, .least = 20},
        {"acquire after a sleep", &acquiring, acquire, .least = 300, .variant = CONTENDED},
        {"acquire by a claim", &acquiring, acquire, .least = 300, .variant = CONTENDED | CLAIMING},
        {"acquire a second permit", &acquiring, acquire, .least = 20, .variant = SECOND_PERMIT},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Acquiring through a poller ---- */

static shmsync_poller *poller;

static void polling_enter(void)
{
    lock_open();
    poller = open_poller(self);
}

static void acquire_async(void)
{
    shmsync_event event;
    OK(shmsync_lock_acquire_async(lock, poller, 0));
    CHECK_EQ(shmsync_poller_next(poller, &event), 1);
    OK(event.result);
}

static bool polling_stopped(void)
{
    bool taken = victim_is_listed("holders");

    if (!taken)
        check_permit(0);
    victim_resume();
    check_victim_holds();
    return taken;
}

static const struct plot polling = {
    .prepare = acquire_prepare,
    .enter = polling_enter,
    .killed = acquire_killed,
    .stopped = polling_stopped,
    .leave = release,
};

TEST(step_through_acquiring_by_a_poller)
{
    static const struct scenario scenarios[] = {
        {"pollable acquire", &polling, acquire_async, .least = 100},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Acquiring what a dead holder left: exactly one member is told of each death ---- */

static int inherited;

static void bequeath(void)
{
    pid_t pid;

    lock_open();
    CHILD(pid) {
        self = attach("testator", 0);
        lock_open();
        acquire();
        raise(SIGKILL);
    }
    CHECK_EQ(child_reap(pid), SIGKILL);
    victim_await_gone();
}

static void inherit(void)
{
    inherited = shmsync_lock_acquire(lock, FOREVER, NULL);
}

static void inherit_instead(void)
{
    CHECK_EQ(shmsync_lock_acquire(lock, PATIENCE, NULL), SHMSYNC_OWNER_DIED);
    CHECK(strcmp(shmsync_last_fault()->label, "testator") == 0);
    release();
}

static bool inherit_killed(void)
{
    bool taken = victim_is_listed("holders");

    victim_kill();
    if (!taken)
        inherit_instead();
    check_permit(taken ? SHMSYNC_OWNER_DIED : 0);
    return taken;
}

static bool inherit_stopped(void)
{
    bool taken = victim_is_listed("holders");

    if (!taken)
        inherit_instead();
    OK(shmsync_atomic_store(open_atomic(self, "due", 0), taken ? SHMSYNC_OWNER_DIED : 0));
    victim_resume();
    check_victim_holds();
    return taken;
}

static void inherit_leave(void)
{
    CHECK_EQ(inherited, load(open_atomic(self, "due", 0)));
    release();
}

static const struct plot inheriting = {
    .prepare = bequeath,
    .enter = lock_open,
    .killed = inherit_killed,
    .stopped = inherit_stopped,
    .leave = inherit_leave,
};

TEST(step_through_inheriting_a_permit)
{
    static const struct scenario scenarios[] = {
        {"acquire from the dead", &inheriting, inherit, .least = 100},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Releasing ---- */

static struct sleeper waiters[3];
static size_t waiter_count;

static void release_enter(void)
{
    lock_open();
    acquire();
}

static void release_gather(void)
{
    lock_open();
    waiter_count = scenario->variant & CROWDED ? 3 : scenario->variant & CONTENDED ? 2 : 0;
    shmsync_poller *fillers = scenario->variant & CROWDED ? line_force(self, lock) : NULL;
    for (size_t i = 0; i < waiter_count; i++) {
        shmsync_lock *handle = open_lock(fillers ? attach("waiter", 0) : self, "l", 1);
        if (i == 0)
            lose_patience(handle);
        sleeper_start(&waiters[i], sleep_on_lock, handle);
    }
    if (fillers)
        CLOSE(fillers);
}

/* Every waiter gets its turn. Returns how many were told of the victim's death. */
static int waiters_join(void)
{
    int told = 0;
    for (size_t i = 0; i < waiter_count; i++) {
        told += sleeper_join(&waiters[i]) != 0;
        CHECK_WOKEN(&waiters[i], waiters[i].result ? SHMSYNC_OWNER_DIED : 0);
    }
    return told;
}

static bool release_killed(void)
{
    bool held = victim_is_listed("holders");

    victim_kill();
    CHECK_EQ(waiters_join(), held && waiter_count);
    check_permit(held && !waiter_count ? SHMSYNC_OWNER_DIED : 0);
    return !held;
}

static bool release_stopped(void)
{
    bool held = victim_is_listed("holders");

    if (held) {
        check_victim_holds();
    } else {
        check_permit(0);
        OK(waiters_join());
    }
    victim_resume();
    OK(waiters_join());
    check_permit(0);
    return !held;
}

static const struct plot releasing = {
    .prepare = take_first_permit,
    .enter = release_enter,
    .gather = release_gather,
    .killed = release_killed,
    .stopped = release_stopped,
};

static void close_lock(void)
{
    shmsync_lock_close(lock);
}

static void close_enter(void)
{
    OK(shmsync_lock_open(self, "l", 1, 0, &lock));
    acquire();
}

/* Once the close has begun, the permit passes on without news of a death. */
static bool close_killed(void)
{
    victim_kill();
    return !waiters_join();
}

TEST(step_through_closing_a_held_lock)
{
    static const struct plot closing = {.enter = close_enter,
                                        .gather = release_gather,
                                        .killed = close_killed,
                                        .stopped = release_stopped};
    static const struct scenario scenarios[] = {
        {"close before the line", &closing, close_lock, .least = 4, .variant = CROWDED,
         .one_outcome = true},
    };
    SWEEP(scenarios, EVERY_SYSTEM_CALL);
}

TEST(step_through_releasing)
{
    static const struct scenario scenarios[] = {
        {"release", &releasing, release, .least = 20},
        {"release a second permit", &releasing, release, .least = 20, .variant = SECOND_PERMIT},
        {"release to sleepers", &releasing, release, .least = 60, .variant = CONTENDED},
        {"release to a claim", &releasing, release, .least = 60, .variant = CONTENDED | CLAIMING},
        {"release to the line", &releasing, release, .least = 60, .variant = CROWDED},
        {"release to a claim and the line", &releasing, release, .least = 60,
         .variant = CROWDED | CLAIMING},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
