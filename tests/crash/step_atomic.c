/* A member is killed or stopped at every instruction of changing an atomic from 0. */
#include "tests/crash/victim.h"

/* Each has bits in both halves of the word, where a torn store would show. */
#define VICTIMS UINT64_C(0x100000001)
#define SURVIVORS UINT64_C(0x1000000010)

static shmsync_atomic *word; /* each process's own */

static void word_open(void)
{
    word = open_atomic(self, "a", 0);
}

static void store(void)
{
    OK(shmsync_atomic_store(word, VICTIMS));
}

static void add(void)
{
    OK(shmsync_atomic_add(word, VICTIMS, NULL));
}

static void exchange(void)
{
    OK(shmsync_atomic_exchange(word, VICTIMS, NULL));
}

static void compare_exchange(void)
{
    uint64_t expected = 0;
    CHECK(shmsync_atomic_compare_exchange(word, &expected, VICTIMS) >= 0);
}

static bool word_killed(void)
{
    bool changed = load(word);

    victim_kill();
    victim_await_gone();
    CHECK_EQ(load(word), changed ? VICTIMS : 0);
    return changed;
}

/* The result is that of the two changes in one order or the other. */
static bool word_stopped(void)
{
    uint64_t before;

    OK(shmsync_atomic_add(word, SURVIVORS, &before));
    victim_resume();
    if (before || scenario->operate == add)
        CHECK_EQ(load(word), VICTIMS + SURVIVORS);
    else
        CHECK_EQ(load(word), scenario->operate == compare_exchange ? SURVIVORS : VICTIMS);
    return before;
}

static const struct plot changing = {
    .enter = word_open, .gather = word_open, .killed = word_killed, .stopped = word_stopped};

TEST(step_through_atomics)
{
    static const struct scenario scenarios[] = {
        {"store", &changing, store, .least = 10},
        {"add", &changing, add, .least = 10},
        {"exchange", &changing, exchange, .least = 10},
        {"compare and exchange", &changing, compare_exchange, .least = 10},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
