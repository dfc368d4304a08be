/* A once's initialiser, resetter or reader is killed or stopped at every instruction. */
#include "tests/crash/victim.h"

/* Several words long, so that a kill can fall inside the copy. */
static const char victims[] = "the value that the victim made";
static const char survivors[] = "another, which a survivor has published";

static shmsync_once *once; /* each process's own */

static void once_enter(void)
{
    once = open_once(self, "o");
}

static int look(void)
{
    return shmsync_once_get(once, NULL, 0, NULL, NULL);
}

static void check_value(const char *expected, uint64_t expected_generation)
{
    char value[64] = "";
    size_t size;
    uint64_t generation;

    OK(shmsync_once_get(once, value, sizeof(value), &size, &generation));
    CHECK_EQ(size, strlen(expected) + 1);
    OK(strcmp(value, expected));
    CHECK_EQ(generation, expected_generation);
}

/* Begins, and publishes if it is chosen. */
static int inherit(void *handle)
{
    int result = shmsync_once_begin(handle, FOREVER);
    if (result > 0)
        OK(shmsync_once_publish(handle, survivors, sizeof(survivors)));
    return result;
}

static int consume(void *handle)
{
    return shmsync_once_wait(handle, FOREVER);
}

/* ---- Beginning, while a consumer sleeps ---- */

enum {
    BEHIND_ANOTHER = 1
}; /* a variant: the victim waits until the survivor's attempt fails */

static struct sleeper consumer;
static bool survivor_owns;

static void begin(void)
{
    CHECK_EQ(shmsync_once_begin(once, FOREVER), SHMSYNC_CHOSEN);
}

static void publish(void)
{
    OK(shmsync_once_publish(once, victims, sizeof(victims)));
}

static void begin_gather(void)
{
    once_enter();
    survivor_owns = scenario->variant == BEHIND_ANOTHER;
    if (survivor_owns)
        begin();
    sleeper_start(&consumer, consume, open_once(self, "o"));
}

static void begin_unblock(void)
{
    if (survivor_owns)
        OK(shmsync_once_fail(once));
    survivor_owns = false;
}

static uint64_t victims_attempt(void)
{
    return scenario->variant == BEHIND_ANOTHER ? 2 : 1;
}

static bool victim_has_begun(void)
{
    uint64_t attempt;
    OK(shmsync_once_attempt(once, &attempt));
    return attempt == victims_attempt();
}

static bool begin_killed(void)
{
    bool begun = victim_has_begun();

    victim_kill();
    begin_unblock();
    /* The victim may still be noted as an heir, and must not be taken for its own. */
    if (begun)
        CHECK_WOKEN(&consumer, SHMSYNC_EPEERDIED);
    CHECK_TOLD(inherit(once), begun ? SHMSYNC_OWNER_DIED : SHMSYNC_CHOSEN);
    if (!begun)
        CHECK_WOKEN(&consumer, 0);
    check_value(survivors, victims_attempt() + begun);
    return begun;
}

static bool begin_stopped(void)
{
    bool begun = victim_has_begun();

    /* An attempt that comes and goes leaves the state as vacant as the victim may have seen it. */
    begin_unblock();
    CHECK_EQ(shmsync_once_begin(once, 0), begun ? SHMSYNC_ETIMEDOUT : SHMSYNC_CHOSEN);
    if (!begun)
        OK(shmsync_once_fail(once));

    victim_resume();
    FAILS(shmsync_once_begin(once, 0), SHMSYNC_ETIMEDOUT, "held by victim");
    victim_kill();
    CHECK_WOKEN(&consumer, SHMSYNC_EPEERDIED);
    CHECK_TOLD(inherit(once), SHMSYNC_OWNER_DIED);
    check_value(survivors, victims_attempt() + 1 + !begun);
    return begun;
}

static const struct plot beginning = {
    .enter = once_enter,
    .gather = begin_gather,
    .unblock = begin_unblock,
    .killed = begin_killed,
    .stopped = begin_stopped,
};

TEST(step_through_beginning_a_once)
{
    static const struct scenario scenarios[] = {
        {"begin", &beginning, begin, .least = 100},
        {"begin behind another", &beginning, begin, .least = 300, .variant = BEHIND_ANOTHER},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Ending an attempt, while two heirs sleep ---- */

static struct sleeper heirs[2];

static void publish_bound(void)
{
    OK(shmsync_once_publish_bound(once, victims, sizeof(victims)));
}

static void fail(void)
{
    OK(shmsync_once_fail(once));
}

static void fail_for_good(void)
{
    OK(shmsync_once_fail_for_good(once, "out of luck"));
}

static void end_enter(void)
{
    once_enter();
    begin();
}

static void end_gather(void)
{
    once_enter();
    for (size_t i = 0; i < COUNT_OF(heirs); i++)
        sleeper_start(&heirs[i], inherit, open_once(self, "o"));
}

/* It looks without waking anyone, which would do the victim's or the daemon's work for it. */
static bool victim_has_ended(void)
{
    return look() != SHMSYNC_EAGAIN || !victim_is_listed("owner");
}

/* Of the heirs and a latecomer, exactly one gets `chosen`, and its value is the one that stays. */
static void check_one_takes_over(int chosen)
{
    int takers = 0;

    for (size_t i = 0; i < COUNT_OF(heirs); i++) {
        takers += sleeper_join(&heirs[i]) != 0;
        CHECK_WOKEN(&heirs[i], heirs[i].result ? chosen : 0);
    }
    int late = inherit(once);
    CHECK_TOLD(late, late ? chosen : 0);
    CHECK_EQ(takers + (late != 0), 1);
    check_value(survivors, 2);
}

static void check_ended(void)
{
    if (scenario->operate == fail) {
        check_one_takes_over(SHMSYNC_CHOSEN);
        return;
    }
    for (size_t i = 0; i < COUNT_OF(heirs); i++)
        CHECK_WOKEN(&heirs[i], scenario->operate == fail_for_good ? SHMSYNC_EFAILED : 0);
    if (scenario->operate == fail_for_good)
        FAILS(inherit(once), SHMSYNC_EFAILED, "for good: out of luck");
    else
        check_value(victims, 1);
}

static bool end_killed(void)
{
    bool ended = victim_has_ended();
    bool bound = ended && scenario->operate == publish_bound;

    victim_kill();
    if (bound)
        CHECK_TOLD(shmsync_once_wait_dropped(once, 1, PATIENCE), SHMSYNC_OWNER_DIED);
    if (!ended || bound)
        check_one_takes_over(SHMSYNC_OWNER_DIED);
    else
        check_ended();
    return ended;
}

static bool end_stopped(void)
{
    bool ended = victim_has_ended();

    if (!ended)
        FAILS(shmsync_once_begin(once, 0), SHMSYNC_ETIMEDOUT, "held by victim");
    else if (scenario->operate == fail_for_good)
        FAILS(shmsync_once_begin(once, 0), SHMSYNC_EFAILED, "for good: out of luck");
    else if (scenario->operate != fail)
        check_value(victims, 1);
    else if (shmsync_once_begin(once, PATIENCE) == SHMSYNC_CHOSEN)
        OK(shmsync_once_publish(once, survivors, sizeof(survivors)));

    victim_resume();
    if (!ended || scenario->operate != fail) {
        check_ended();
        return ended;
    }
    for (size_t i = 0; i < COUNT_OF(heirs); i++)
        CHECK(sleeper_join(&heirs[i]) >= 0);
    check_value(survivors, 2);
    return ended;
}

static const struct plot ending = {
    .enter = end_enter, .gather = end_gather, .killed = end_killed, .stopped = end_stopped};

TEST(step_through_ending_an_attempt)
{
    static const struct scenario scenarios[] = {
        {"publish", &ending, publish, .least = 100},
        {"publish bound", &ending, publish_bound, .least = 100},
        {"fail", &ending, fail, .least = 80},
        {"fail for good", &ending, fail_for_good, .least = 100},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Resetting, while a reader waits for the drop ---- */

static struct sleeper watcher;
static _Atomic int *clean_ups; /* shared */

static void clean_up(const void *value, size_t size, void *argument)
{
    (void)value, (void)argument;
    CHECK_EQ(size, sizeof(survivors));
    ++*clean_ups;
}

static void reset(void)
{
    CHECK(shmsync_once_reset(once, 1, clean_up, NULL) >= 0);
}

static int await_drop(void *handle)
{
    return shmsync_once_wait_dropped(handle, 1, FOREVER);
}

static void value_gather(void)
{
    once_enter();
    CHECK_EQ(inherit(once), SHMSYNC_CHOSEN);
}

static void reset_gather(void)
{
    *clean_ups = 0;
    value_gather();
    sleeper_start(&watcher, await_drop, open_once(self, "o"));
}

static bool reset_killed(void)
{
    bool withdrawn = look() == SHMSYNC_EAGAIN;

    victim_kill();
    CHECK_EQ(shmsync_once_reset(once, 1, clean_up, NULL), withdrawn ? 0 : SHMSYNC_CHOSEN);
    CHECK(sleeper_join(&watcher) >= 0);

    /* A clean-up is never done twice. If it was cut short, the next initialiser is told. */
    int result = inherit(once);
    bool cut_short = withdrawn && result != SHMSYNC_CHOSEN;
    CHECK_TOLD(result, cut_short ? SHMSYNC_OWNER_DIED : SHMSYNC_CHOSEN);
    CHECK(*clean_ups == 1 || (cut_short && *clean_ups == 0));
    check_value(survivors, 2);
    return withdrawn;
}

static bool reset_stopped(void)
{
    bool withdrawn = look() == SHMSYNC_EAGAIN;

    CHECK_EQ(shmsync_once_reset(once, 1, clean_up, NULL), withdrawn ? 0 : SHMSYNC_CHOSEN);
    /* The victim meant the first generation, and must leave the second alone. */
    if (!withdrawn)
        CHECK_EQ(inherit(once), SHMSYNC_CHOSEN);
    victim_resume();

    CHECK_WOKEN(&watcher, 0);
    CHECK_EQ(inherit(once), withdrawn ? SHMSYNC_CHOSEN : 0);
    CHECK_EQ(*clean_ups, 1);
    check_value(survivors, 2);
    return withdrawn;
}

static const struct plot resetting = {
    .enter = once_enter, .gather = reset_gather, .killed = reset_killed, .stopped = reset_stopped};

/* ---- Reading, while the value is replaced ---- */

static char copy[64];
static uint64_t copy_generation;

static void get(void)
{
    OK(shmsync_once_get(once, copy, sizeof(copy), NULL, &copy_generation));
}

static void replace_value(void)
{
    CHECK_EQ(shmsync_once_reset(once, 1, NULL, NULL), SHMSYNC_CHOSEN);
    begin();
    publish();
}

static bool get_killed(void)
{
    victim_kill();
    replace_value();
    return false;
}

static bool get_stopped(void)
{
    replace_value();
    victim_resume();
    return false;
}

static void get_leave(void)
{
    OK(strcmp(copy, copy_generation == 1 ? survivors : victims));
}

static const struct plot reading = {
    .enter = once_enter,
    .gather = value_gather,
    .killed = get_killed,
    .stopped = get_stopped,
    .leave = get_leave,
};

TEST(step_through_resetting_and_reading_a_once)
{
    static const struct scenario scenarios[] = {
        {"reset", &resetting, reset, .least = 150},
        {"get", &reading, get, .least = 60, .one_outcome = true},
    };
    clean_ups = shared_alloc(sizeof(*clean_ups));
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
