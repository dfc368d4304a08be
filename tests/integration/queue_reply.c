/* The ways in which a job is answered, and what becomes of an answer that nobody wants. */
#include "tests/integration/messages.h"

static shmsync_space *space;
static shmsync_queue *caller;
static shmsync_queue *worker;
static shmsync_call call;
static shmsync_job job;

static void job_begin(void)
{
    shmsync_call_close(&call);
    call = start_nth(caller, 0, 8);
    job = take_nth(worker, 0, 8);
}

static void job_open(const shmsync_queue_options *options)
{
    space = attach("main", 0);
    caller = open_caller(space, "q", options);
    worker = open_worker(space, "q", NULL);
    job_begin();
}

/* Sends parts until there is no room, and returns how many. */
static size_t fill(size_t size)
{
    size_t count = 0;
    int result;

    while ((result = shmsync_job_send(&job, nth(count), size, 0)) == 0)
        count++;
    CHECK_EQ(result, SHMSYNC_ETIMEDOUT);
    return count;
}

static int sleep_on_part(void *size)
{
    return shmsync_job_send(&job, nth(0), *(size_t *)size, FOREVER);
}

TEST(queue_call_joins_the_parts_of_a_reply)
{
    char buffer[100];
    shmsync_piece reply = {buffer, 0};
    pid_t pid;

    caller = open_caller(attach("main", 0), "q", QUEUE(.slots = 1));
    FAILS(shmsync_queue_call(caller, "x", 1, NULL, 0, &reply.size, MILLISECOND), SHMSYNC_ETIMEDOUT,
          "none has taken one yet");
    CHILD(pid) {
        worker = open_worker(attach("worker", 0), "q", NULL);
        for (size_t i = 0; i < 3; i++) {
            OK(shmsync_queue_take(worker, FOREVER, &job));
            IS_NTH(job.message, i, 8);
            OK(shmsync_job_sendv(&job, (shmsync_piece[]){{nth(0), 3}, {nth(3), 7}}, 2, false, 0));
            OK(shmsync_job_send(&job, NULL, 0, 0));
            OK(i < 2 ? shmsync_job_reply(&job, nth(10), 90, 0) : shmsync_job_finish(&job));
        }
    }
    OK(shmsync_queue_call(caller, nth(0), 8, buffer, 100, &reply.size, FOREVER));
    IS_NTH(reply, 0, 100);
    CHECK_EQ(shmsync_queue_call(caller, nth(1), 8, buffer, 99, &reply.size, FOREVER),
             SHMSYNC_ERANGE);
    OK(shmsync_queue_call(caller, nth(2), 8, buffer, 100, &reply.size, FOREVER));
    IS_NTH(reply, 0, 10);
    child_join(pid);
}

TEST(queue_tells_an_empty_reply_from_none_and_from_a_failure)
{
    char text[2 * KIB] = "";
    shmsync_piece part;

    job_open(NULL);
    FAILS(next_within(&call, MILLISECOND), SHMSYNC_ETIMEDOUT, "job 1 was taken");
    OK(shmsync_job_cancelled(&job));
    OK(shmsync_job_reply(&job, NULL, 0, 0));
    next_nth(&call, 0, 0, 0);

    job_begin();
    OK(shmsync_job_finish(&job));
    OK(shmsync_call_next(&call, 0, &part));
    CHECK(!part.data && !part.size);

    job_begin();
    OK(shmsync_job_send(&job, nth(1), 8, 0));
    OK(shmsync_job_fail(&job, "bad prompt"));
    next_nth(&call, SHMSYNC_PART, 1, 8);
    FAILS(next_within(&call, 0), SHMSYNC_EFAILED, "job 3 of queue 'q' failed: bad prompt");

    job_begin();
    OK(shmsync_job_fail(&job, NULL));
    FAILS(next_within(&call, 0), SHMSYNC_EFAILED, "no reason");

    job_begin();
    OK(shmsync_job_fail(&job, memset(text, 'x', sizeof(text) - 1)));
    FAILS(next_within(&call, 0), SHMSYNC_EFAILED, text + sizeof(text) - 900);
    CHECK_EQ(shmsync_queue_poll_job(worker, 0), SHMSYNC_ETIMEDOUT);
    CHECK_EQ(object_number("q", "failed"), 3);
}

TEST(queue_job_that_is_over_cannot_touch_the_next_in_its_slot)
{
    job_open(QUEUE(.slots = 1));
    shmsync_job stale = job;

    OK(shmsync_job_finish(&job));
    FAILS(shmsync_job_finish(&job), SHMSYNC_EPERM, "job 1 is over");
    job_begin();
    CHECK_EQ(shmsync_job_reply(&stale, "x", 1, 0), SHMSYNC_EPERM);
    CHECK_EQ(shmsync_job_fail(&stale, "x"), SHMSYNC_EPERM);
    CHECK_EQ(shmsync_job_finish(&stale), SHMSYNC_EPERM);
    CHECK_EQ(next_within(&call, 0), SHMSYNC_ETIMEDOUT);
}

TEST(queue_worker_can_be_64_kib_or_1024_short_parts_ahead)
{
    static const size_t fits[][2] = {{0, 1024}, {48, 1024}, {49, 512}, {4080, 16}, {7 * KIB, 9}};
    struct sleeper sleeper;

    job_open(NULL);
    shmsync_poller *poller = open_poller(space);
    for (size_t i = 0; i < COUNT_OF(fits); i++) {
        size_t size = fits[i][0];
        CHECK_EQ(fill(size), fits[i][1]);
        CHECK_TEXT(shmsync_last_error(), "has not been read");
        OK(shmsync_job_poll_async(&job, size, poller, 1));
        next_nth(&call, SHMSYNC_PART, 0, size);
        NO_EVENT(poller); /* that part is still lent */
        next_nth(&call, SHMSYNC_PART, 1, size);
        OK(await_result(poller, 1));
        for (size_t n = 2; n < fits[i][1]; n++)
            next_nth(&call, SHMSYNC_PART, n, size);
        CHECK_EQ(next_within(&call, 0), SHMSYNC_ETIMEDOUT);
    }

    fill(0);
    sleeper_start(&sleeper, sleep_on_part, &(size_t){0});
    for (int i = 0; i < 2; i++)
        next_nth(&call, SHMSYNC_PART, 0, 0);
    OK(sleeper_join(&sleeper));
    OK(shmsync_job_finish(&job)); /* it needs no room */
}

/* The slot's word counts the lines of a reply in 24 bits. */
TEST(queue_reply_goes_on_past_1_gib_of_parts)
{
    shmsync_piece part;
    void *data;

    job_open(NULL);
    for (size_t n = 0; n < GIB / (6 * KIB); n++) {
        size_t size = 7 * KIB - n % KIB;
        OK(shmsync_job_reserve(&job, size, 0, &data));
        memcpy(data, &n, sizeof(n));
        ((char *)data)[size - 1] = (char)n;
        OK(shmsync_job_commit(&job, size, false));

        CHECK_EQ(shmsync_call_next(&call, 0, &part), SHMSYNC_PART);
        CHECK(part.size == size && !memcmp(part.data, &n, sizeof(n)));
        CHECK_EQ(((const char *)part.data)[size - 1], (char)n);
    }
    OK(shmsync_job_reply(&job, nth(0), 8, 0));
    next_nth(&call, 0, 0, 8);
}

TEST(queue_large_part_waits_for_the_room_of_another_callers_reply)
{
    struct sleeper sleeper;

    job_open(QUEUE(.limit = 16 * KIB));
    shmsync_call hog = start_nth(caller, 1, 8);
    shmsync_job hogs = take_nth(worker, 1, 8);
    OK(shmsync_job_send(&hogs, nth(0), 16 * KIB, 0));
    FAILS(shmsync_job_reply(&job, nth(0), 8 * KIB, 0), SHMSYNC_ETIMEDOUT,
          "replies that are unread");

    sleeper_start(&sleeper, sleep_on_part, &(size_t){16 * KIB});
    next_nth(&hog, SHMSYNC_PART, 0, 16 * KIB);
    CHECK_EQ(next_within(&hog, 0), SHMSYNC_ETIMEDOUT);
    OK(sleeper_join(&sleeper));
    next_nth(&call, SHMSYNC_PART, 0, 16 * KIB);
}

TEST(queue_lends_room_for_a_part_and_takes_back_what_is_not_sent)
{
    static const size_t sizes[] = {100, 16 * KIB};
    void *data;

    job_open(QUEUE(.limit = 16 * KIB));
    CHECK_EQ(shmsync_job_commit(&job, 0, false), SHMSYNC_EINVAL);
    for (size_t n = 0; n < 4 * COUNT_OF(sizes); n++) {
        size_t size = sizes[n / 4];
        size_t sent = size * (n % 4) / 3;

        OK(shmsync_job_reserve(&job, size, 0, &data));
        OK(shmsync_job_reserve(&job, size, 0, &data));
        CHECK_EQ((uintptr_t)data % 16, 0);
        memcpy(data, nth(n), size);
        CHECK_EQ(shmsync_job_commit(&job, size + 1, false), SHMSYNC_EINVAL);
        OK(shmsync_job_commit(&job, sent, false));
        next_nth(&call, SHMSYNC_PART, n, sent);
        CHECK_EQ(next_within(&call, 0), SHMSYNC_ETIMEDOUT);
    }
    OK(shmsync_job_reserve(&job, 8, 0, &data));
    OK(shmsync_job_commit(&job, 0, true));
    next_nth(&call, 0, 0, 0);
}

/* The only slot, and all the room for replies, must come free. */
static void check_answer_is_discarded(void)
{
    CHECK_EQ(shmsync_job_reserve(&job, 8, FOREVER, &(void *){0}), SHMSYNC_ECANCELED);
    for (int i = 0; i < 2000; i++)
        OK(shmsync_job_send(&job, nth(0), i % 2 ? 16 * KIB : 8, 0));
    CHECK_EQ(shmsync_queue_poll_room(caller, 0, 0), SHMSYNC_ETIMEDOUT);
    OK(shmsync_job_reply(&job, nth(0), 8, 0));

    job_begin();
    OK(shmsync_job_reply(&job, nth(1), 16 * KIB, 0));
    next_nth(&call, 0, 1, 16 * KIB);
    shmsync_call_close(&call);
}

TEST(queue_discards_what_is_sent_for_a_cancelled_job_or_a_put)
{
    struct sleeper sleeper;

    job_open(QUEUE(.slots = 1, .limit = 16 * KIB));
    CHECK_EQ(fill(8 * KIB), 2);
    sleeper_start(&sleeper, sleep_on_part, &(size_t){8 * KIB});
    shmsync_call_close(&call);
    OK(sleeper_join(&sleeper));
    CHECK_EQ(shmsync_job_cancelled(&job), 1);
    check_answer_is_discarded();

    put_nth(caller, 0, 8);
    job = take_nth(worker, 0, 8);
    CHECK_EQ(shmsync_job_cancelled(&job), 0);
    check_answer_is_discarded();
}
