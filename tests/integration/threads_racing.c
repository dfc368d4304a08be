/*
 * Several threads of one member at the same object at once. As in threads.c, what they share is
 * plain data, so that ThreadSanitizer reports whatever the library fails to order.
 */
#include <pthread.h>

#include "tests/support/test.h"

#define THREADS 4
#define ROUNDS 500
#define ENDINGS 20
#define PERMITS 2

static shmsync_space *space;

struct racer {
    pthread_t thread;
    uint32_t index;
    void (*run)(uint32_t index);
};

static void *racer_run(void *argument)
{
    struct racer *racer = argument;
    racer->run(racer->index);
    return NULL;
}

/* `meanwhile`, which may be NULL, runs on the caller's thread. */
static void race(void (*run)(uint32_t index), void (*meanwhile)(void))
{
    struct racer racers[THREADS];

    for (uint32_t i = 0; i < THREADS; i++) {
        racers[i] = (struct racer){.index = i, .run = run};
        OK(pthread_create(&racers[i].thread, NULL, racer_run, &racers[i]));
    }
    if (meanwhile)
        meanwhile();
    for (uint32_t i = 0; i < THREADS; i++)
        OK(pthread_join(racers[i].thread, NULL));
}

/* ---- Sharing data ---- */

static shmsync_lock *lock;
static uint32_t uses[PERMITS];

static void use_permits(uint32_t index)
{
    for (uint32_t round = 0, permit; round < ROUNDS; round++) {
        OK(shmsync_lock_acquire(lock, FOREVER, &permit));
        uint32_t before = uses[permit];
        if (round % THREADS == index)
            sched_yield(); /* so that the others find the permit held, on any number of cores */
        uses[permit] = before + 1;
        OK(shmsync_lock_release(lock, permit));
    }
}

TEST(threads_share_the_permits_of_a_lock)
{
    lock = open_lock(attach("threads", 0), "l", PERMITS);
    race(use_permits, NULL);
    CHECK_EQ(uses[0] + uses[1], THREADS * ROUNDS);
}

static shmsync_barrier *ranks[THREADS];
static uint32_t slots[THREADS];

static void write_then_read(uint32_t rank)
{
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        slots[rank] = round;
        OK(shmsync_barrier_wait(ranks[rank], FOREVER));
        for (uint32_t other = 0; other < THREADS; other++)
            CHECK_EQ(slots[other], round);
        OK(shmsync_barrier_wait(ranks[rank], FOREVER));
    }
}

TEST(threads_see_all_that_came_before_a_barrier)
{
    space = attach("threads", 0);
    for (uint32_t rank = 0; rank < THREADS; rank++)
        ranks[rank] = open_barrier(space, "b", THREADS, rank, 0);
    race(write_then_read, NULL);
}

static shmsync_once *onces[THREADS];
static uint64_t made;
static uint64_t cleaned;

static int make(shmsync_once *once, void *unused)
{
    (void)unused;
    CHECK_EQ(cleaned, made++);
    return shmsync_once_publish(once, (uint64_t[]){made, made}, 2 * sizeof(made));
}

static void clean_up(const void *value, size_t size, void *unused)
{
    (void)size, (void)unused;
    CHECK_EQ(*(const uint64_t *)value, made);
    CHECK_EQ(++cleaned, made);
}

static void make_and_reset(uint32_t index)
{
    for (uint32_t round = 0; round < ROUNDS; round++) {
        uint64_t value[2];
        uint64_t generation;

        OK(shmsync_once_call(onces[index], make, NULL, FOREVER));
        int result = shmsync_once_get(onces[index], value, sizeof(value), NULL, &generation);
        if (result == SHMSYNC_EAGAIN)
            continue; /* another thread has reset it already */
        OK(result);
        CHECK(value[0] == generation && value[1] == generation);
        sched_yield();
        CHECK(shmsync_once_reset(onces[index], generation, clean_up, NULL) >= 0);
    }
}

TEST(threads_make_and_clean_up_a_once_by_turns)
{
    space = attach("threads", 0);
    for (uint32_t i = 0; i < THREADS; i++)
        onces[i] = open_once(space, "o");
    race(make_and_reset, NULL);
    CHECK(made > 0 && cleaned == made);
}

/* ---- Ending waits ---- */

static shmsync_sem *signaler;
static shmsync_sem *waiter;
static shmsync_poller *poller;
static uint32_t ending;
static int expected;

/* Nothing that these open will ever be ready. */
static void prepare_waits(void)
{
    space = attach("threads", 0);
    signaler = open_signaler(space, "s", 1, 0);
    waiter = open_waiter(space, "s", 0);
    poller = open_poller(space);
    ranks[0] = open_barrier(space, "b", 2, 0, 0);
}

static void wait_in_vain(uint32_t index)
{
    shmsync_sem_target targets[] = {{waiter, 1}, {waiter, 2}};
    int result;

    if (index == 0)
        result = shmsync_sem_wait(waiter, FOREVER);
    else if (index == 1)
        result = shmsync_sem_wait_any(targets, COUNT_OF(targets), FOREVER, NULL);
    else if (index == 2)
        result = shmsync_barrier_wait(ranks[0], FOREVER);
    else if ((result = shmsync_sem_wait_value_async(waiter, 1, poller, 0)) == 0)
        result = await_event(poller).result;
    CHECK_EQ(result, expected);
}

/* The end finds the threads asleep, or else anywhere on their way there. */
static void sometimes_let_them_sleep(void)
{
    if (ending % 2)
        EVENTUALLY(status_count("waits") >= 2);
}

static void race_with_end(void (*end)(void), int code)
{
    expected = code;
    for (ending = 0; ending < ENDINGS; ending++) {
        prepare_waits();
        race(wait_in_vain, end);
        rig_close_all();
        EVENTUALLY(status_count("members") == 0);
    }
}

static void cancel(void)
{
    sometimes_let_them_sleep();
    OK(shmsync_cancel(space));
}

static void detach(void)
{
    sometimes_let_them_sleep();
    CLOSE(space);
}

static void close_other_sides(void)
{
    shmsync_barrier *other_rank = open_barrier(space, "b", 2, 1, 0);
    sometimes_let_them_sleep();
    CLOSE(signaler);
    CLOSE(other_rank);
}

TEST(threads_race_with_a_cancel)
{
    race_with_end(cancel, SHMSYNC_ECANCELED);
}

TEST(threads_race_with_a_detach)
{
    race_with_end(detach, SHMSYNC_ECLOSED);
}

TEST(threads_race_with_a_close)
{
    race_with_end(close_other_sides, SHMSYNC_ECLOSED);
}
