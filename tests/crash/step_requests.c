/* A member is killed or stopped at every system call of the operations that need the daemon. */
#include "tests/crash/victim.h"

#define BUFFER_SIZE 8192
#define REASON "it gave up"

static shmsync_sem *sem; /* each process's own */
static struct sleeper waiter;

/* No half-made request keeps the daemon from serving others. */
static void check_newcomer_is_served(void)
{
    shmsync_space *newcomer = attach("newcomer", 0);
    CLOSE(open_waiter(newcomer, "s", 0));
    CLOSE(newcomer);
}

static void waiter_gather(void)
{
    sem = open_waiter(self, "s", 0);
    sleeper_start(&waiter, sleep_on_sem, sem);
}

/* The victim has left no trace: the one signaler's place is free, and the waiter still waits. */
static void check_unharmed(void)
{
    OK(shmsync_sem_signal(open_signaler(self, "s", 1, 0)));
    CHECK_WOKEN(&waiter, 0);
}

static size_t member_count(void)
{
    shmsync_member members[4];
    size_t count;
    OK(shmsync_members(self, members, COUNT_OF(members), &count));
    return count;
}

/* ---- Attaching as a vital member, whose death ends the space if and only if it has joined ---- */

static void attach_vital(void)
{
    self = attach("victim", SHMSYNC_VITAL);
}

static bool attach_killed(void)
{
    bool seen = member_count() == 2;

    victim_kill();
    victim_await_gone();
    bool joined = shmsync_check(self) < 0;
    CHECK(joined || !seen);
    if (joined)
        CHECK_WOKEN(&waiter, SHMSYNC_EPEERDIED);
    else
        check_unharmed();
    return joined;
}

static bool attach_stopped(void)
{
    bool seen = member_count() == 2;

    check_newcomer_is_served();
    victim_resume();
    CHECK_EQ(member_count(), 2);
    check_unharmed();
    return seen;
}

static const struct plot attaching = {
    .gather = waiter_gather, .killed = attach_killed, .stopped = attach_stopped, .attaches = true};

/* ---- Opening as the only signaler ---- */

static void open_as_signaler(void)
{
    sem = open_signaler(self, "s", 1, 0);
}

static bool is_frozen(void)
{
    return shmsync_sem_wait_value(sem, 1, 0) != SHMSYNC_ETIMEDOUT;
}

static bool open_killed(void)
{
    victim_kill();
    victim_await_gone();
    bool opened = is_frozen();
    if (opened)
        CHECK_WOKEN(&waiter, SHMSYNC_EPEERDIED);
    else
        check_unharmed();
    return opened;
}

static bool open_stopped(void)
{
    check_newcomer_is_served();
    bool opened = victim_is_listed("signalers");
    victim_resume();
    CHECK_EQ(status_number("objects", "opened"), 1);
    victim_kill();
    CHECK_WOKEN(&waiter, SHMSYNC_EPEERDIED);
    return opened;
}

static const struct plot opening = {
    .gather = waiter_gather, .killed = open_killed, .stopped = open_stopped};

/* ---- Closing or aborting as the only signaler ---- */

static void close_sem(void)
{
    CLOSE(sem);
}

static void abort_sem(void)
{
    OK(shmsync_sem_abort(sem, REASON));
}

/* The first fault that anyone is told is the one that stays. */
static void check_finished(int code)
{
    CHECK_WOKEN(&waiter, code);
    CHECK_TOLD(shmsync_sem_poll(sem), code);
    if (code == SHMSYNC_EABORTED)
        CHECK_TEXT(waiter.fault.reason, REASON);
}

static int intended_code(void)
{
    return scenario->operate == close_sem ? SHMSYNC_ECLOSED : SHMSYNC_EABORTED;
}

static bool finish_killed(void)
{
    bool seen = is_frozen();

    victim_kill();
    bool finished = sleeper_join(&waiter) != SHMSYNC_EPEERDIED;
    CHECK(finished || !seen);
    victim_await_gone();
    check_finished(finished ? intended_code() : SHMSYNC_EPEERDIED);
    return finished;
}

static bool finish_stopped(void)
{
    bool seen = is_frozen();

    check_newcomer_is_served();
    victim_resume();
    check_finished(intended_code());
    return seen;
}

static const struct plot finishing = {
    .enter = open_as_signaler,
    .gather = waiter_gather,
    .killed = finish_killed,
    .stopped = finish_stopped,
};

/* ---- Buffers ---- */

static shmsync_buffer *buffer; /* each process's own */

static void buffer_enter(void)
{
    buffer = open_buffer(self, "b", 0);
}

static void buffer_fill(shmsync_buffer *handle, char mark)
{
    void *data;

    OK(shmsync_buffer_allocate(handle, BUFFER_SIZE, &data));
    CHECK(!memchr(data, 'v', BUFFER_SIZE));
    memset(data, mark, BUFFER_SIZE);
    OK(shmsync_buffer_publish(handle, &mark, 1));
}

static void check_filled(shmsync_buffer *handle, char mark)
{
    const shmsync_view *view;

    OK(shmsync_buffer_wait(handle, PATIENCE));
    OK(shmsync_buffer_view(handle, &view));
    const char *data = view->data;
    CHECK(view->size == BUFFER_SIZE && view->metadata_size == 1);
    CHECK(data[0] == mark && data[BUFFER_SIZE - 1] == mark && *(char *)view->metadata == mark);
}

static int inherit(void *handle)
{
    int result = shmsync_buffer_begin(handle, FOREVER);
    if (result > 0)
        buffer_fill(handle, 's');
    return result;
}

static void publish_enter(void)
{
    buffer_enter();
    CHECK_EQ(shmsync_buffer_begin(buffer, 0), SHMSYNC_CHOSEN);
}

static void publish_gather(void)
{
    buffer_enter();
    sleeper_start(&waiter, inherit, buffer);
}

static void publish(void)
{
    buffer_fill(buffer, 'v');
}

static bool publish_killed(void)
{
    bool published = !victim_is_listed("owner");

    victim_kill();
    CHECK_WOKEN(&waiter, published ? 0 : SHMSYNC_OWNER_DIED);
    victim_await_gone();
    check_filled(buffer, published ? 'v' : 's');
    check_filled(open_buffer(self, "b", 0), published ? 'v' : 's');
    return published;
}

static bool publish_stopped(void)
{
    bool published = !victim_is_listed("owner");
    shmsync_buffer *late = open_buffer(self, "b", 0);

    if (published)
        check_filled(late, 'v');
    else
        FAILS(shmsync_buffer_begin(late, 0), SHMSYNC_ETIMEDOUT, "held by victim");
    victim_resume();
    CHECK_WOKEN(&waiter, 0);
    check_filled(buffer, 'v');
    return published;
}

static const struct plot publishing = {
    .enter = publish_enter,
    .gather = publish_gather,
    .killed = publish_killed,
    .stopped = publish_stopped,
};

static void fetch_gather(void)
{
    buffer_enter();
    CHECK_EQ(inherit(buffer), SHMSYNC_CHOSEN);
}

static void fetch(void)
{
    check_filled(buffer, 's');
}

static bool fetch_killed(void)
{
    victim_kill();
    check_filled(open_buffer(self, "b", 0), 's');
    return false;
}

static bool fetch_stopped(void)
{
    check_filled(open_buffer(self, "b", 0), 's');
    victim_resume();
    return false;
}

static const struct plot fetching = {.enter = buffer_enter,
                                     .gather = fetch_gather,
                                     .killed = fetch_killed,
                                     .stopped = fetch_stopped};

TEST(step_through_the_system_calls_of_requests)
{
    static const struct scenario scenarios[] = {
        {"attach", &attaching, attach_vital, .least = 50},
        {"open", &opening, open_as_signaler, .least = 5},
        {"close", &finishing, close_sem, .least = 5},
        {"abort a semaphore", &finishing, abort_sem, .least = 5},
        {"publish a buffer", &publishing, publish, .least = 16},
        {"fetch a buffer", &fetching, fetch, .least = 6, .one_outcome = true},
    };
    SWEEP(scenarios, EVERY_SYSTEM_CALL);
}

TEST(step_through_the_keepers_part_in_requests)
{
    static const struct scenario scenarios[] = {
        {"attach", &attaching, attach_vital, .least = 12},
        {"fetch a buffer", &fetching, fetch, .least = 8, .one_outcome = true},
    };
    SWEEP(scenarios, EVERY_LIFE_THREAD_CALL);
}

/* A close does its work in shared memory, between the system calls. */
TEST(step_through_closing)
{
    static const struct scenario scenarios[] = {{"close", &finishing, close_sem, .least = 150}};
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
