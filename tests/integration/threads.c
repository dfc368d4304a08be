/*
 * Plain data that passes from one thread to another under each kind of object.
 *
 * These tests are for ThreadSanitizer, which reports a missing acquire or release even where the
 * processor forgives it. It goes by addresses, so the threads share one member and its mapping.
 * They keep in step through relaxed words, so that only the object under test orders the data.
 */
#include <pthread.h>
#include <stdio.h>

#include "tests/support/test.h"

#define ROUNDS 36

#define PEEK(word) atomic_load_explicit(&(word), memory_order_relaxed)
#define POKE(word, value) atomic_store_explicit(&(word), value, memory_order_relaxed)

/* Each takes another path through a wait: the first look, the spin, and the look after a sleep. */
enum timing {
    GIVER_FIRST,
    TOGETHER,
    TAKER_FIRST,
    TIMINGS
};

/* In each round, the side that gives has handle 0 and the side that takes has handle 1. */
struct route {
    void (*give)(uint32_t round);
    void (*take)(uint32_t round);
};

static uint32_t messages[ROUNDS];
static _Atomic uint32_t given;
static _Atomic uint32_t taken;

/* Picks one of several calls, so that each meets every timing. */
static uint32_t form(uint32_t round, uint32_t forms)
{
    return round / TIMINGS % forms;
}

static void *take_all(void *route)
{
    for (uint32_t round = 0; round < ROUNDS; round++) {
        if (round % TIMINGS == GIVER_FIRST)
            EVENTUALLY(PEEK(given) > round);
        ((struct route *)route)->take(round);
        CHECK_EQ(messages[round], round + 1);
        POKE(taken, round + 1);
    }
    return NULL;
}

static void hand_over(struct route route)
{
    pthread_t taker;

    OK(pthread_create(&taker, NULL, take_all, &route));
    for (uint32_t round = 0; round < ROUNDS; round++) {
        if (round % TIMINGS == TAKER_FIRST)
            EVENTUALLY(status_count("waits") > 0);
        messages[round] = round + 1;
        route.give(round);
        POKE(given, round + 1);
        EVENTUALLY(PEEK(taken) > round);
    }
    OK(pthread_join(taker, NULL));
}

/* Opening takes mutexes, which would order the data, so each round's object is opened ahead. */
static const char *name_of(uint32_t round)
{
    static char name[16];
    snprintf(name, sizeof(name), "round %u", round);
    return name;
}

/* ---- Semaphores ---- */

static shmsync_sem *sems[2];
static shmsync_sem *silent;
static shmsync_poller *poller;

static void open_semaphores(void)
{
    shmsync_space *space = attach("threads", 0);
    sems[0] = open_signaler(space, "s", 1, 0);
    sems[1] = open_waiter(space, "s", 0);
    silent = open_waiter(space, "silent", 0);
    poller = open_poller(space);
}

static void raise_count(uint32_t round)
{
    if (form(round, 3) == 0)
        OK(shmsync_sem_signal(sems[0]));
    else if (form(round, 3) == 1)
        OK(shmsync_sem_add(sems[0], 1));
    else
        OK(shmsync_sem_advance(sems[0], round + 1));
}

static void wait_for_next(uint32_t round)
{
    if (round % TIMINGS != TAKER_FIRST && form(round, 2))
        EVENTUALLY(shmsync_sem_poll(sems[1]) == 1);
    else
        OK(shmsync_sem_wait(sems[1], FOREVER));
}

static void wait_for_value(uint32_t round)
{
    if (round % TIMINGS != TAKER_FIRST && form(round, 2))
        EVENTUALLY(value_of(sems[1]) > round);
    else
        OK(shmsync_sem_wait_value(sems[1], round + 1, FOREVER));
}

static void wait_for_several(uint32_t round)
{
    bool any = form(round, 2);
    shmsync_sem_target targets[] = {{silent, any}, {sems[1], round + 1}};
    OK((any ? shmsync_sem_wait_any : shmsync_sem_wait_all)(targets, 2, FOREVER, NULL));
}

static void wait_through_poller(uint32_t round)
{
    OK(shmsync_sem_wait_async(sems[1], poller, round));
    OK(await_event(poller).result);
}

TEST(threads_pass_data_with_each_signal)
{
    open_semaphores();
    hand_over((struct route){raise_count, wait_for_next});
}

TEST(threads_pass_data_with_a_count)
{
    open_semaphores();
    hand_over((struct route){raise_count, wait_for_value});
}

TEST(threads_pass_data_to_a_wait_for_several)
{
    open_semaphores();
    hand_over((struct route){raise_count, wait_for_several});
}

TEST(threads_pass_data_through_a_poller)
{
    open_semaphores();
    hand_over((struct route){raise_count, wait_through_poller});
}

/* ---- Onces ---- */

static shmsync_once *onces[ROUNDS][2];

static void begin_onces(void)
{
    shmsync_space *space = attach("threads", 0);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        onces[round][0] = open_once(space, name_of(round));
        onces[round][1] = open_once(space, name_of(round));
        CHECK_EQ(shmsync_once_begin(onces[round][0], 0), SHMSYNC_CHOSEN);
    }
}

/* An empty value, since the words of any other would order the data by themselves. */
static void publish_nothing(uint32_t round)
{
    OK(shmsync_once_publish(onces[round][0], NULL, 0));
}

static void wait_for_publication(uint32_t round)
{
    OK((form(round, 2) ? shmsync_once_wait : shmsync_once_begin)(onces[round][1], FOREVER));
}

static void end_attempt(uint32_t round)
{
    if (form(round, 2))
        OK(shmsync_once_fail(onces[round][0]));
    else
        CLOSE(onces[round][0]);
}

static void take_over(uint32_t round)
{
    CHECK_EQ(shmsync_once_begin(onces[round][1], FOREVER), SHMSYNC_CHOSEN);
}

TEST(threads_pass_data_with_a_publication)
{
    begin_onces();
    hand_over((struct route){publish_nothing, wait_for_publication});
}

TEST(threads_pass_data_to_the_next_attempt)
{
    begin_onces();
    hand_over((struct route){end_attempt, take_over});
}

/* ---- Buffers ---- */

static shmsync_buffer *buffers[ROUNDS][2];

static void fill_buffer(uint32_t round)
{
    void *data;
    OK(shmsync_buffer_allocate(buffers[round][0], sizeof(round), &data));
    memcpy(data, &round, sizeof(round));
    OK(shmsync_buffer_publish(buffers[round][0], &round, sizeof(round)));
}

static void read_buffer(uint32_t round)
{
    const shmsync_view *view;
    OK(shmsync_buffer_wait(buffers[round][1], FOREVER));
    OK(shmsync_buffer_view(buffers[round][1], &view));
    CHECK_EQ(*(const uint32_t *)view->data, round);
    CHECK_EQ(*(const uint32_t *)view->metadata, round);
}

/* A handle of its own has the taker fetch the memory. A shared one shows it the same addresses. */
TEST(threads_pass_data_in_a_buffer)
{
    shmsync_space *space = attach("threads", 0);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        shmsync_buffer *buffer = open_buffer(space, name_of(round), 0);
        buffers[round][0] = buffer;
        buffers[round][1] = form(round, 2) ? buffer : open_buffer(space, name_of(round), 0);
        CHECK_EQ(shmsync_buffer_begin(buffer, 0), SHMSYNC_CHOSEN);
    }
    hand_over((struct route){fill_buffer, read_buffer});
}

/* ---- Locks ---- */

static shmsync_lock *locks[ROUNDS][2];

static void free_permit(uint32_t round)
{
    if (form(round, 2))
        OK(shmsync_lock_release(locks[round][0], 0));
    else
        CLOSE(locks[round][0]);
}

static void take_permit(uint32_t round)
{
    OK(shmsync_lock_acquire(locks[round][1], FOREVER, NULL));
}

TEST(threads_pass_data_with_a_permit)
{
    shmsync_space *space = attach("threads", 0);
    for (uint32_t round = 0; round < ROUNDS; round++) {
        locks[round][0] = open_lock(space, name_of(round), 1);
        locks[round][1] = open_lock(space, name_of(round), 1);
        OK(shmsync_lock_acquire(locks[round][0], 0, NULL));
    }
    hand_over((struct route){free_permit, take_permit});
}
