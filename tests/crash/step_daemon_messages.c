/* The daemon is killed at every point of what it does for channels, queues and events. */
#include "tests/crash/letter.h"
#include "tests/crash/outage.h"

static const shmsync_channel_options channel_options = {.capacity = 4096, .limit = LETTER_HEAPED};
static const shmsync_queue_options queue_options = {.slots = 4, .limit = (size_t)3 * LETTER_HEAPED};

/* The actor is two members. */
static shmsync_space *actor;
static shmsync_space *peer;

static void enter(void)
{
    peer = attach("peer", 0);
    actor = attach("actor", 0);
}

/* ---- Opening a channel. The first end makes the spool, and the writer gives it its size. ---- */

static shmsync_channel *writer;
static shmsync_channel *reader;

/* Done twice, either would fail with EBUSY. A second spool would lack the letters. */
static void writer_opens(void)
{
    writer = track_writer(actor, 1, &channel_options);
    OK(shmsync_channel_send(writer, letter(1), LETTER_SHORT, 0));
    OK(shmsync_channel_send(writer, letter(2), LETTER_HEAPED, 0));
}

static void reader_opens(void)
{
    reader = track_reader(peer, 0);
}

static void writer_enter(void)
{
    enter();
    writer_opens();
}

static void reader_enter(void)
{
    enter();
    reader_opens();
}

static void channel_check(void)
{
    if (!writer)
        writer_opens();
    if (!reader)
        reader_opens();
    OK(shmsync_channel_wait_connected(writer, 0));
    CLOSE(writer);
    OK(letter_recv(reader, 1, LETTER_SHORT, 0));
    OK(letter_recv(reader, 2, LETTER_HEAPED, 0));
    CHECK_EQ(shmsync_channel_poll(reader, 0, 0), SHMSYNC_ECLOSED);
}

TEST(step_daemon_through_opening_a_channel)
{
    static const struct outage outages[] = {
        {"writer first", enter, writer_opens, channel_check, 20, 20, WHILE_SERVING},
        {"reader second", writer_enter, reader_opens, channel_check, 12, 10, WHILE_SERVING},
        {"reader first", enter, reader_opens, channel_check, 20, 20, WHILE_SERVING},
        {"writer second", reader_enter, writer_opens, channel_check, 20, 20, WHILE_SERVING},
    };
    SWEEP(outages);
}

/* ---- Opening a queue, and an event ---- */

static shmsync_queue *caller;
static shmsync_queue *worker;
static shmsync_call call;
static shmsync_event_handle *event;

static void caller_opens(void)
{
    caller = track_caller(actor, &queue_options);
    letter_start(caller, 1, LETTER_HEAPED, &call);
}

static void worker_opens(void)
{
    worker = track_worker(peer, NULL);
}

static void caller_enter(void)
{
    enter();
    caller_opens();
}

/* A worker that had been opened twice would leave one behind. */
static void queue_check(void)
{
    shmsync_piece reply;
    shmsync_job job;

    if (!worker)
        worker_opens();
    OK(shmsync_queue_take(worker, 0, &job));
    letter_echo(&job);
    letter_collect(&call, 1, LETTER_HEAPED);

    CLOSE(worker);
    letter_start(caller, 2, LETTER_SHORT, &call);
    FAILS(shmsync_call_next(&call, PATIENCE, &reply), SHMSYNC_ECLOSED, "peer");
}

static void event_opens(void)
{
    event = track_event(actor);
    OK(shmsync_event_set(event));
}

static void event_check(void)
{
    OK(shmsync_event_wait(track_event(peer), 0));
    CHECK_EQ(status_count("objects"), 2); /* the other is the bystanders' */
}

TEST(step_daemon_through_opening_a_queue_and_an_event)
{
    static const struct outage outages[] = {
        {"caller first", enter, caller_opens, queue_check, 20, 20, WHILE_SERVING},
        {"worker second", caller_enter, worker_opens, queue_check, 12, 10, WHILE_SERVING},
        {"spool comes back", caller_enter, worker_opens, queue_check, 24, 10, WHILE_RECONNECTING},
        {"event", enter, event_opens, event_check, 8, 12, WHILE_SERVING},
    };
    SWEEP(outages);
}

/* ---- A worker dies with a call, a put, a call that it has begun to answer, and a reserve ---- */

static shmsync_call begun;
static shmsync_job jobs[3];
static pid_t victim;

static void death_enter(void)
{
    shmsync_piece part;

    caller_enter();
    OK(shmsync_queue_put(caller, letter(2), LETTER_SHORT, 0));
    letter_start(caller, 3, LETTER_SHORT, &begun);
    worker_opens();
    CHILD(victim) {
        void *data;

        worker = track_worker(attach("victim", 0), NULL);
        for (size_t i = 0; i < COUNT_OF(jobs); i++)
            OK(shmsync_queue_take(worker, 0, &jobs[i]));
        OK(shmsync_job_reserve(&jobs[0], LETTER_HEAPED, 0, &data));
        OK(shmsync_queue_reserve(worker, LETTER_HEAPED, 0, &call, &data));
        OK(shmsync_job_send(&jobs[2], letter(4), LETTER_HEAPED, 0));
        child_park();
    }
    CHECK_EQ(shmsync_call_next(&begun, PATIENCE, &part), SHMSYNC_PART);
}

/* The jobs are taken as soon as they are free, so that a second repair would have some to spoil. */
static void death(void)
{
    shmsync_piece part;

    child_kill(victim);
    for (uint32_t i = 0; i < 2; i++) {
        CHECK_EQ(shmsync_queue_take(worker, PATIENCE, &jobs[i]), SHMSYNC_OWNER_DIED);
        CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", victim);
        CHECK(jobs[i].id == i + 1 && jobs[i].attempt == 2);
    }
    CHECK_EQ(shmsync_call_next(&begun, PATIENCE, &part), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", victim);
    OK(shmsync_queue_poll_room(caller, 0, PATIENCE));
}

static void death_check(void)
{
    CHECK_EQ(shmsync_queue_take(worker, 0, &jobs[2]), SHMSYNC_ETIMEDOUT);
    CHECK_LETTER(jobs[1].message, 2, LETTER_SHORT);
    OK(shmsync_job_finish(&jobs[1]));
    letter_echo(&jobs[0]);
    letter_collect(&call, 1, LETTER_HEAPED);
    shmsync_call_close(&begun);

    letter_exchange(caller, worker, 5, queue_options.limit);
    for (uint32_t i = 0; i < queue_options.slots; i++)
        OK(shmsync_queue_put(caller, NULL, 0, 0));
}

TEST(step_daemon_through_giving_a_dead_workers_jobs_to_another)
{
    static const struct outage outages[] = {
        {"death of a worker", death_enter, death, death_check, 24, 30, WHILE_SERVING},
    };
    SWEEP(outages);
}
