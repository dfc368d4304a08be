/*
 * Threads that share channels, queues and events, for ThreadSanitizer. It goes by addresses, and
 * each handle maps its spool anew. So the callers and workers of a queue share one handle, and at a
 * channel it can follow only the turns that threads take at one end.
 */
#include "tests/integration/messages.h"

#define THREADS 3
#define EACH 400

static size_t asked[THREADS * EACH];
static size_t answered[THREADS * EACH];
static shmsync_channel *writer;
static shmsync_channel *reader;
static shmsync_queue *queue;

struct side {
    void (*turn)(size_t n);
    size_t first;
    pthread_t thread;
};

static void *side_run(void *argument)
{
    const struct side *side = argument;

    for (size_t n = side->first; n < side->first + EACH; n++)
        side->turn(n);
    return NULL;
}

/* Each is called once for every number, on one of its THREADS. */
static void sides_run(void (*one)(size_t n), void (*other)(size_t n))
{
    struct side sides[2 * THREADS];

    nth(0); /* the first call takes a lock */
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        sides[i] = (struct side){.turn = i % 2 ? one : other, .first = i / 2 * EACH};
        OK(pthread_create(&sides[i].thread, NULL, side_run, &sides[i]));
    }
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        OK(pthread_join(sides[i].thread, NULL));
    for (size_t n = 0; n < COUNT_OF(answered); n++)
        CHECK_EQ(answered[n], 1);
}

static size_t size_of(size_t n)
{
    return n % 8 ? n % 200 : 8 * KIB;
}

static size_t message_check(shmsync_piece message)
{
    size_t n = *(const size_t *)message.data;
    shmsync_piece rest = {(const char *)message.data + sizeof(n), message.size - sizeof(n)};

    IS_NTH(rest, n, size_of(n));
    return n;
}

/* ---- Channels ---- */

static void channel_write(size_t n)
{
    OK(shmsync_channel_sendv(writer, (shmsync_piece[]){{&n, sizeof(n)}, {nth(n), size_of(n)}}, 2,
                             FOREVER));
}

static void channel_read(size_t turn)
{
    static size_t counts[THREADS]; /* the loan keeps the turn, and so guards these */
    shmsync_piece message;

    (void)turn;
    OK(shmsync_channel_borrow(reader, FOREVER, &message));
    size_t n = message_check(message);
    CHECK_EQ(n % EACH, counts[n / EACH]++);
    answered[n]++;
    OK(shmsync_channel_release(reader));
}

TEST(threads_take_turns_at_both_ends_of_a_channel)
{
    shmsync_space *space = attach("threads", 0);

    reader = open_reader(space, "c", 0, 0);
    writer = open_writer(space, "c", 1, CHANNEL(.capacity = 512, .limit = 24 * KIB), 0);
    sides_run(channel_write, channel_read);
}

/* ---- Queues ---- */

static void queue_ask(size_t n)
{
    shmsync_piece pieces[] = {{&n, sizeof(n)}, {nth(n), size_of(n)}};
    shmsync_piece part;
    shmsync_call call;

    asked[n] = n + 1;
    OK(shmsync_queue_start(queue, pieces, COUNT_OF(pieces), FOREVER, &call));
    for (size_t parts = 0; parts < n % 3; parts++) {
        CHECK_EQ(shmsync_call_next(&call, FOREVER, &part), SHMSYNC_PART);
        CHECK_EQ(message_check(part), n);
    }
    if (n % 5 || n % 3 == 0) { /* the others cancel as their jobs end */
        CHECK_EQ(shmsync_call_next(&call, FOREVER, &part), n % 4 ? 0 : SHMSYNC_EFAILED);
        CHECK_EQ(answered[n], 1);
    }
    shmsync_call_close(&call);
}

static void queue_serve(size_t turn)
{
    shmsync_job job;

    (void)turn;
    OK(shmsync_queue_take(queue, FOREVER, &job));
    size_t n = message_check(job.message);
    CHECK_EQ(asked[n], n + 1);
    for (size_t parts = 0; parts < n % 3; parts++)
        OK(shmsync_job_send(&job, job.message.data, job.message.size, FOREVER));
    answered[n]++;
    OK(n % 4 == 0   ? shmsync_job_fail(&job, "failed")
       : n % 4 == 1 ? shmsync_job_finish(&job)
                    : shmsync_job_reply(&job, nth(n), 8 * KIB, FOREVER));
}

TEST(threads_call_and_work_through_one_handle_of_a_queue)
{
    queue = open_worker(attach("threads", 0), "q", QUEUE(.slots = 2, .limit = 24 * KIB));
    sides_run(queue_ask, queue_serve);
}

/* ---- Events ---- */

static shmsync_event_handle *events[2];

static void *event_answer(void *unused)
{
    for (size_t n = 0; n < EACH; n++) {
        if (n % 2)
            OK(shmsync_event_wait(events[0], FOREVER));
        else
            EVENTUALLY(shmsync_event_is_set(events[0]));
        answered[n] = asked[n];
        OK(shmsync_event_clear(events[0]));
        OK(shmsync_event_set(events[1]));
    }
    return unused;
}

TEST(threads_pass_data_by_setting_an_event)
{
    shmsync_space *space = attach("threads", 0);
    pthread_t thread;

    events[0] = open_event(space, "asked", 0);
    events[1] = open_event(space, "answered", 0);
    OK(pthread_create(&thread, NULL, event_answer, NULL));
    for (size_t n = 0; n < EACH; n++) {
        asked[n] = n + 1;
        OK(shmsync_event_set(events[0]));
        OK(shmsync_event_wait(events[1], FOREVER));
        CHECK_EQ(answered[n], n + 1);
        OK(shmsync_event_clear(events[1]));
    }
    OK(pthread_join(thread, NULL));
}
