/* A signaler, and then a waiter, is killed or stopped at every instruction. */
#include "tests/crash/victim.h"

#define AMOUNT 3

/* Variants. The first three say who sleeps, since each is woken by different code. */
enum {
    PLAIN = 1,
    POLLER = 2,
    ANY = 4,
    EVERYONE = PLAIN | POLLER | ANY,
    UNWATCHED = 8, /* a death breaks nothing, so only the daemon's wake can stand in for its own */
    BOUND = 16,
    READY = 32, /* the signal is sent before the wait */
};

static shmsync_sem *sem; /* each process's own */
static shmsync_sem *silent;
static shmsync_poller *poller;

/* ---- The audience, which waits for `target` ---- */

static struct sleeper audience[3];
static size_t audience_size;
static uint64_t target;

static int wait_plainly(void *handle)
{
    return shmsync_sem_wait_value(handle, target, FOREVER);
}

static int wait_by_poller(void *handle)
{
    OK(shmsync_sem_wait_value_async(handle, target, poller, 0));
    return await_event(poller).result;
}

static int wait_for_any(void *handle)
{
    shmsync_sem_target targets[] = {{silent, 1}, {handle, target}};
    return shmsync_sem_wait_any(targets, COUNT_OF(targets), FOREVER, NULL);
}

static void audience_start(uint64_t value)
{
    target = value;
    audience_size = 0;
    if (scenario->variant & PLAIN)
        sleeper_start(&audience[audience_size++], wait_plainly, sem);
    if (scenario->variant & POLLER)
        sleeper_start(&audience[audience_size++], wait_by_poller, sem);
    if (scenario->variant & ANY)
        sleeper_start(&audience[audience_size++], wait_for_any, sem);
}

static void audience_check(int expected)
{
    for (size_t i = 0; i < audience_size; i++)
        CHECK_WOKEN(&audience[i], expected);
}

static void open_extras(void)
{
    if (scenario->variant & ANY)
        silent = open_waiter(self, "silent", 0);
    if (scenario->variant & POLLER)
        poller = open_poller(self);
}

/* ---- Signalling ---- */

static void signal_once(void)
{
    OK(shmsync_sem_signal(sem));
}

static void signal_relaxed(void)
{
    OK(shmsync_sem_signal_relaxed(sem));
}

static void add(void)
{
    OK(shmsync_sem_add(sem, AMOUNT));
}

static void advance(void)
{
    OK(shmsync_sem_advance(sem, AMOUNT));
}

static uint64_t amount(void)
{
    return scenario->operate == add || scenario->operate == advance ? AMOUNT : 1;
}

static void raise_enter(void)
{
    sem = open_signaler(self, "s", scenario->variant & UNWATCHED ? SHMSYNC_ANYONE : 2, 0);
}

static void raise_gather(void)
{
    raise_enter();
    open_extras();
    audience_start(amount());
}

static uint64_t sent_so_far(void)
{
    uint64_t sent = value_of(sem);
    CHECK(sent == 0 || sent == amount());
    return sent;
}

static bool raise_killed(void)
{
    uint64_t sent = sent_so_far();

    victim_kill();
    if (scenario->variant & UNWATCHED) {
        if (!sent)
            scenario->operate();
        audience_check(0);
        CHECK_EQ(value_of(sem), amount());
        return sent;
    }

    audience_check(sent ? 0 : SHMSYNC_EPEERDIED);
    for (uint64_t i = 0; i < sent; i++)
        OK(shmsync_sem_wait(sem, 0));
    CHECK_TOLD(shmsync_sem_wait(sem, PATIENCE), SHMSYNC_EPEERDIED);
    CHECK_TOLD(shmsync_sem_signal(sem), SHMSYNC_EPEERDIED);
    CHECK_EQ(value_of(sem), sent);
    return sent;
}

static bool raise_stopped(void)
{
    uint64_t sent = sent_so_far();
    uint64_t total = scenario->operate == advance && !sent ? amount() : 2 * amount();

    /* Another's signal reaches every sleeper, however far the victim is with its own wake. */
    OK(shmsync_sem_add(sem, amount()));
    audience_check(0);

    /* The rest of that wake must not disarm those who have gone to sleep since. */
    bool owed = value_of(sem) < total;
    audience_start(owed ? total : total + 1);
    victim_resume();
    CHECK_EQ(value_of(sem), total);
    if (!owed)
        signal_once();
    audience_check(0);
    return sent;
}

static const struct plot raising = {
    .enter = raise_enter, .gather = raise_gather, .killed = raise_killed, .stopped = raise_stopped};

TEST(step_through_signalling)
{
    static const struct scenario scenarios[] = {
        {"signal", &raising, signal_once, .least = 15},
        {"add", &raising, add, .least = 15},
        {"advance", &raising, advance, .least = 15},
        {"signal to a sleeper", &raising, signal_once, .least = 50, .variant = PLAIN},
        {"relaxed signal", &raising, signal_relaxed, .least = 50, .variant = PLAIN},
        {"signal to a poller", &raising, signal_once, .least = 50, .variant = POLLER},
        {"signal to a wait for any", &raising, signal_once, .least = 50, .variant = ANY},
        {"add, to all three", &raising, add, .least = 70, .variant = EVERYONE},
        {"advance, to all three", &raising, advance, .least = 70, .variant = EVERYONE},
        {"unwatched signal", &raising, signal_once, .least = 70, .variant = EVERYONE | UNWATCHED},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Waiting, beside a survivor that waits in the same way and so shares its hints ---- */

static int polled;

static void wait_next(void)
{
    OK(shmsync_sem_wait(sem, FOREVER));
}

static void wait_relaxed(void)
{
    OK(shmsync_sem_wait_relaxed(sem, FOREVER));
}

static void wait_all(void)
{
    shmsync_sem_target targets[] = {{silent, 0}, {sem, 1}};
    OK(shmsync_sem_wait_all(targets, COUNT_OF(targets), FOREVER, NULL));
}

static void wait_any(void)
{
    OK(wait_for_any(sem));
}

static void wait_async(void)
{
    shmsync_event event;
    OK(shmsync_sem_wait_async(sem, poller, 0));
    polled = shmsync_poller_next(poller, &event);
}

static void wait_enter(void)
{
    sem = open_waiter(self, "s", scenario->variant & BOUND ? SHMSYNC_BOUND : 0);
    open_extras();
    target = 1;
}

static void wait_unblock(void)
{
    OK(shmsync_sem_advance(sem, 1));
}

static void wait_gather(void)
{
    sem = open_signaler(self, "s", 1, 0);
    open_extras();
    audience_start(1);
    if (scenario->variant & READY)
        wait_unblock();
}

/* Whatever the victim has left in the cell, the next signal arrives. */
static bool wait_check_others(void)
{
    bool signalled = value_of(sem);

    if (!signalled)
        wait_unblock();
    audience_check(0);
    CHECK_EQ(value_of(sem), 1);
    return signalled;
}

static bool wait_killed(void)
{
    victim_kill();
    if (!(scenario->variant & BOUND))
        return wait_check_others();

    CHECK_TOLD(shmsync_sem_wait_value(sem, 2, PATIENCE), SHMSYNC_EPEERDIED);
    return value_of(sem);
}

static bool wait_stopped(void)
{
    bool signalled = wait_check_others();
    victim_resume();
    return signalled;
}

static void wait_leave(void)
{
    uint64_t cursor;

    if (scenario->operate == wait_async && !polled)
        OK(await_event(poller).result);
    OK(shmsync_sem_cursor(sem, &cursor));
    CHECK_EQ(cursor, scenario->operate != wait_any && scenario->operate != wait_all);
}

static const struct plot waiting = {
    .enter = wait_enter,
    .gather = wait_gather,
    .unblock = wait_unblock,
    .killed = wait_killed,
    .stopped = wait_stopped,
    .leave = wait_leave,
};

TEST(step_through_waiting)
{
    static const struct scenario scenarios[] = {
        {"bound wait", &waiting, wait_next, 15, BOUND | READY, .one_outcome = true},
        {"wait that sleeps", &waiting, wait_next, .least = 200, .variant = PLAIN},
        {"wait for any", &waiting, wait_any, .least = 300, .variant = ANY},
        {"wait for all", &waiting, wait_all, .least = 300, .variant = ANY},
        {"relaxed wait", &waiting, wait_relaxed, .least = 200, .variant = PLAIN},
        {"pollable wait", &waiting, wait_async, 200, POLLER, .one_outcome = true},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
