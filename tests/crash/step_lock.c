/* A member is killed or stopped at every instruction of acquiring and of releasing. */
#include "shm/lock.h"
#include "tests/crash/victim.h"

/* Variants. */
enum {
    CONTENDED = 1, /* the victim has to wait, or others wait for the victim */
    CLAIMING = 2,  /* whoever waits has waited long enough to claim */
};

static shmsync_lock *lock; /* each process's own */
static bool survivor_holds;

static void lock_open(void)
{
    lock = open_lock(self, "l", 1);
}

static void acquire(void)
{
    OK(shmsync_lock_acquire(lock, FOREVER, NULL));
}

static void release(void)
{
    OK(shmsync_lock_release(lock, 0));
}

/* A retry counts as the same wait, so the handle's next one claims at once. */
static void lose_patience(shmsync_lock *handle)
{
    if (scenario->variant & CLAIMING)
        CHECK_EQ(shmsync_lock_acquire(handle, LOCK_PATIENCE, NULL), SHMSYNC_ETIMEDOUT);
}

/* There is one permit, and it comes with `news`. */
static void check_permit(int news)
{
    CHECK_TOLD(shmsync_lock_acquire(lock, PATIENCE, NULL), news);
    CHECK_EQ(shmsync_lock_acquire(lock, 0, NULL), SHMSYNC_ETIMEDOUT);
    release();
}

/* ---- Acquiring ---- */

static void acquire_prepare(void)
{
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
    FAILS(shmsync_lock_acquire(lock, 0, NULL), SHMSYNC_ETIMEDOUT, "held by victim");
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
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Releasing ---- */

static struct sleeper waiters[2];
static size_t waiter_count;

static void release_enter(void)
{
    lock_open();
    acquire();
}

static void release_gather(void)
{
    lock_open();
    waiter_count = scenario->variant & CONTENDED ? COUNT_OF(waiters) : 0;
    for (size_t i = 0; i < waiter_count; i++) {
        shmsync_lock *handle = open_lock(self, "l", 1);
        if (i == 0)
            lose_patience(handle);
        sleeper_start(&waiters[i], sleep_on_lock, handle);
    }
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
        FAILS(shmsync_lock_acquire(lock, 0, NULL), SHMSYNC_ETIMEDOUT, "held by victim");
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
    .enter = release_enter,
    .gather = release_gather,
    .killed = release_killed,
    .stopped = release_stopped,
};

TEST(step_through_releasing)
{
    static const struct scenario scenarios[] = {
        {"release", &releasing, release, .least = 20},
        {"release to sleepers", &releasing, release, .least = 60, .variant = CONTENDED},
        {"release to a claim", &releasing, release, .least = 60, .variant = CONTENDED | CLAIMING},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
