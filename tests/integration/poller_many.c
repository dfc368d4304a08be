/* A poller with thousands of waits, and objects that several members poll. */
#include <stdio.h>

#include "tests/support/test.h"

#define WAITS 2000

TEST(pollable_waits_on_one_semaphore_complete_in_the_order_of_their_targets)
{
    shmsync_space *space = attach("test", 0);
    shmsync_sem *sem = open_signaler(space, "s", 1, 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_event event;

    for (uint64_t i = 0; i < WAITS; i++) {
        uint64_t target = 1 + i * 7919 % WAITS;
        OK(shmsync_sem_wait_value_async(sem, target, poller, target));
    }
    OK(shmsync_poller_next(poller, &event));
    for (uint64_t target = 3; target <= WAITS; target += 3)
        OK(shmsync_poller_cancel(poller, target));

    for (uint64_t target = 1; target <= WAITS; target++) {
        OK(shmsync_sem_signal(sem));
        if (target % 3)
            CHECK_EQ(await_event(poller).tag, target);
        OK(shmsync_poller_next(poller, &event));
    }
}

TEST(a_signal_completes_its_own_wait_among_thousands_on_other_semaphores)
{
    static shmsync_sem *sems[WAITS];
    shmsync_space *space = attach("test", 0);
    shmsync_poller *pollers[] = {open_poller(space), open_poller(space)};
    shmsync_event event;

    for (uint64_t i = 0; i < WAITS; i++) {
        char name[16];
        snprintf(name, sizeof(name), "s%lu", i);
        OK(shmsync_sem_open_signaler(space, name, 1, 0, &sems[i]));
        OK(shmsync_sem_wait_async(sems[i], pollers[i % 2], i));
    }
    for (uint64_t i = 0; i < WAITS; i++) {
        uint64_t chosen = i * 7919 % WAITS;
        OK(shmsync_poller_next(pollers[chosen % 2], &event));
        OK(shmsync_sem_signal(sems[chosen]));
        OK(shmsync_poller_next(pollers[!(chosen % 2)], &event)); /* which takes the bit */
        CHECK_EQ(await_event(pollers[chosen % 2]).tag, chosen);
        shmsync_sem_close(sems[chosen]);
    }
}

TEST(every_member_that_polls_a_semaphore_hears_of_it_whichever_came_first)
{
    shmsync_sem *signaler = open_signaler(attach("signaler", 0), "s", 1, 0);
    shmsync_poller *pollers[3];
    shmsync_sem *sems[COUNT_OF(pollers)];

    for (size_t i = 0; i < COUNT_OF(pollers); i++) {
        shmsync_space *space = attach("waiter", 0);
        pollers[i] = open_poller(space);
        sems[i] = open_waiter(space, "s", 0);
    }
    for (size_t round = 0; round < 2 * COUNT_OF(pollers); round++) {
        for (size_t i = 0; i < COUNT_OF(pollers); i++) {
            size_t who = (round + i) % COUNT_OF(pollers);
            OK(shmsync_sem_wait_async(sems[who], pollers[who], round));
            OK(shmsync_poller_next(pollers[who], &(shmsync_event){0}));
        }
        OK(shmsync_sem_signal(signaler));
        for (size_t i = 0; i < COUNT_OF(pollers); i++)
            CHECK_EQ(await_event(pollers[i]).tag, round);
    }
}

TEST(waits_that_share_a_handle_show_one_that_is_pending_and_do_not_reset_its_age)
{
    shmsync_space *space = attach("test", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_sem *sem = open_signaler(space, "s", 1, 0);

    OK(shmsync_sem_wait_value_async(sem, 100, poller, 0));
    int64_t between = clock_now();
    status_text();
    OK(shmsync_sem_wait_value_async(sem, 1, poller, 1));
    int64_t age = clock_now() - between;
    CHECK(status_number("waits", "waited_ns") >= (double)age);

    OK(shmsync_sem_signal(sem));
    CHECK_EQ(await_event(poller).tag, 1);
    OK(shmsync_poller_next(poller, &(shmsync_event){0}));
    CHECK_EQ(status_number("waits", "target"), 100);
}
