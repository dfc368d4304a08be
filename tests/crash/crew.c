#include "tests/crash/crew.h"

#include "shm/line.h"

const shmsync_queue_options small_options = {.slots = SMALL_SLOTS, .limit = SMALL_LIMIT};
shmsync_queue *small_queue;

static struct hand crew[CREW_SIZE];

void small_open_worker(void)
{
    small_queue = track_worker(self, &small_options);
}

size_t small_size(void)
{
    return scenario->variant & HEAPED ? LETTER_HEAPED : LETTER_SHORT;
}

void small_check_empty(void)
{
    shmsync_call calls[SMALL_SLOTS];
    shmsync_job job;

    CHECK_EQ(shmsync_queue_take(small_queue, 0, &job), SHMSYNC_ETIMEDOUT);
    for (uint32_t i = 0; i < SMALL_SLOTS; i++)
        letter_start(small_queue, 10 + i, i ? LETTER_SHORT : SMALL_LIMIT, &calls[i]);
    CHECK_EQ(shmsync_queue_poll_room(small_queue, 0, 0), SHMSYNC_ETIMEDOUT);

    for (uint32_t i = 0; i < SMALL_SLOTS; i++) {
        OK(shmsync_queue_take(small_queue, 0, &job));
        letter_echo(&job);
        letter_collect(&calls[i], 10 + i, i ? LETTER_SHORT : SMALL_LIMIT);
    }
}

static int sleep_on_queue(void *argument)
{
    struct hand *hand = argument;
    return shmsync_queue_take(hand->queue, FOREVER, &hand->job);
}

/* The poller's waits make a crowd, as line_force() does for a lock. */
void crew_start(void)
{
    shmsync_poller *fillers = scenario->variant & CROWDED ? open_poller(self) : NULL;

    for (int i = 0; fillers && i <= LINE_THRESHOLD; i++)
        OK(shmsync_queue_poll_job_async(small_queue, fillers, 0));
    for (struct hand *hand = crew; hand < crew + CREW_SIZE; hand++) {
        hand->queue = track_worker(fillers ? survivor_attach() : self, NULL);
        sleeper_start(&hand->sleeper, sleep_on_queue, hand);
    }
}

static bool hand_is_busy(const struct hand *hand)
{
    return atomic_load(&hand->sleeper.done) && hand->sleeper.result >= 0;
}

size_t crew_busy(void)
{
    size_t busy = 0;
    for (size_t i = 0; i < CREW_SIZE; i++)
        busy += hand_is_busy(&crew[i]);
    return busy;
}

static struct hand *crew_find(uint32_t number)
{
    for (struct hand *hand = crew; hand < crew + CREW_SIZE; hand++) {
        if (hand_is_busy(hand) && memcmp(hand->job.message.data, letter(number), LETTER_SHORT) == 0)
            return hand;
    }
    return NULL;
}

struct hand *crew_await(uint32_t number)
{
    struct hand *hand;

    SOON((hand = crew_find(number)));
    CHECK_LETTER(hand->job.message, number, small_size());
    return hand;
}

void crew_dismiss(size_t jobs)
{
    for (struct hand *hand = crew; hand < crew + CREW_SIZE; hand++) {
        OK(shmsync_queue_cancel(hand->queue));
        int result = sleeper_join(&hand->sleeper);
        CHECK(result >= 0 || result == SHMSYNC_ECANCELED);
    }
    CHECK_EQ(crew_busy(), jobs);
}
