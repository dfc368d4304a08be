/* Channels and queues while the daemon is stopped, is killed, or comes back. */
#include "tests/crash/letter.h"
#include "tests/crash/sleeper.h"
#include "tests/crash/tracer.h"

#define ROUNDS 3

/* For the ring, for a queue's heap, and for a channel's. */
static const size_t sizes[] = {0, LETTER_SHORT, LETTER_HEAPED, 1 << 20, LETTER_MOST};

static size_t size_of(uint32_t number)
{
    return sizes[number % COUNT_OF(sizes)];
}

/* Returns when the child has prepared itself, and waits to be killed. */
static pid_t victim_start(const char *label, void (*prepare)(shmsync_space *space))
{
    pid_t pid;

    steps_reset();
    CHILD(pid) {
        prepare(attach(label, 0));
        step_post();
        child_park();
    }
    step_await(1);
    return pid;
}

/* ---- Nobody else dies ---- */

struct traffic {
    _Atomic uint32_t sent;
    _Atomic uint32_t answered;
    _Atomic bool over;
};

static void traffic_send(struct traffic *traffic)
{
    shmsync_channel *writer =
        track_writer(attach("source", 0), 1, &(shmsync_channel_options){.limit = 2 * LETTER_MOST});

    for (uint32_t i = 0; !traffic->over; traffic->sent = ++i)
        OK(shmsync_channel_send(writer, letter(i), size_of(i), FOREVER));
}

static void traffic_relay(struct traffic *traffic)
{
    shmsync_space *space = attach("relay", 0);
    shmsync_channel *reader = track_reader(space, 0);
    shmsync_queue *caller = track_caller(space, NULL);
    shmsync_call call;
    int result;

    for (uint32_t i = 0; (result = letter_recv(reader, i, size_of(i), FOREVER)) == 0;
         traffic->answered = ++i) {
        letter_start(caller, i, size_of(i), &call);
        letter_collect(&call, i, size_of(i));
        step_post();
    }
    CHECK_EQ(result, SHMSYNC_ECLOSED);
}

static void traffic_work(void)
{
    shmsync_queue *worker = track_worker(attach("worker", 0), NULL);

    for (shmsync_job job;; letter_echo(&job))
        OK(shmsync_queue_take(worker, FOREVER, &job));
}

static void traffic_await(const struct traffic *traffic)
{
    step_await(traffic->answered + 3 * COUNT_OF(sizes));
}

TEST(restarts_in_mid_traffic_lose_no_message_and_a_late_caller_is_answered)
{
    struct traffic *traffic = shared_alloc(sizeof(*traffic));
    shmsync_call call;
    pid_t pids[2];
    pid_t worker;

    CHILD(pids[0])
        traffic_send(traffic);
    CHILD(pids[1])
        traffic_relay(traffic);
    CHILD(worker)
        traffic_work();

    for (uint32_t round = 0; round < ROUNDS; round++) {
        traffic_await(traffic);
        daemon_stop(SIGKILL);
        traffic_await(traffic);
        daemon_start();
        letter_start(track_caller(attach("late", 0), NULL), round, LETTER_MOST, &call);
        letter_collect(&call, round, LETTER_MOST);
        rig_close_all();
    }
    traffic->over = true;
    children_join(pids, COUNT_OF(pids));
    CHECK_EQ(traffic->answered, traffic->sent);
    child_kill(worker);
}

static void send_each_size(shmsync_space *space)
{
    shmsync_channel *writer = track_writer(space, 1, NULL);
    shmsync_queue *caller = track_caller(space, NULL);

    for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
        OK(shmsync_channel_send(writer, letter(i), sizes[i], 0));
        OK(shmsync_queue_put(caller, letter(i), sizes[i], 0));
    }
}

TEST(a_reader_and_a_worker_that_open_after_a_restart_get_what_was_sent_before)
{
    pid_t pid = victim_start("sender", send_each_size);
    shmsync_job job;

    daemon_restart();
    shmsync_space *space = attach("late", 0);
    shmsync_channel *reader = track_reader(space, 0);
    shmsync_queue *worker = track_worker(space, NULL);
    child_kill(pid);
    for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
        OK(letter_recv(reader, i, sizes[i], 0));
        OK(shmsync_queue_take(worker, 0, &job));
        CHECK_LETTER(job.message, i, sizes[i]);
        OK(shmsync_job_finish(&job));
    }
}

/* Each message in a heap asks for a review, and the last round has more than a socket holds. */
TEST(a_stopped_daemon_holds_up_no_message_of_any_size)
{
    shmsync_space *space = attach("test", 0);
    shmsync_channel *writer = track_writer(space, 1, NULL);
    shmsync_channel *reader = track_reader(space, 0);
    shmsync_queue *caller = track_caller(space, NULL);
    shmsync_queue *worker = track_worker(space, NULL);

    child_stop(daemon_pid);
    for (uint32_t i = 0; i < ROUNDS * COUNT_OF(sizes); i++) {
        OK(shmsync_channel_send(writer, letter(i), size_of(i), 0));
        OK(letter_recv(reader, i, size_of(i), 0));
        letter_exchange(caller, worker, i, size_of(i));
    }
    for (uint32_t i = 0; i < 2000; i++)
        letter_exchange(caller, worker, i, LETTER_HEAPED);
    OK(kill(daemon_pid, SIGCONT));
}

/* ---- Deaths while no daemon runs ---- */

static void write_one_and_a_half(shmsync_space *space)
{
    shmsync_channel *writer = track_writer(space, 1, NULL);
    void *data;

    OK(shmsync_channel_send(writer, letter(1), LETTER_MOST, 0));
    OK(shmsync_channel_reserve(writer, LETTER_SHORT, 0, &data));
}

TEST(without_a_daemon_a_writers_death_comes_after_its_messages_and_the_next_daemon_agrees)
{
    shmsync_channel *reader = track_reader(attach("test", 0), 0);
    pid_t pid = victim_start("writer", write_one_and_a_half);

    daemon_stop(SIGKILL);
    child_kill(pid);
    OK(letter_recv(reader, 1, LETTER_MOST, 0));
    FAILS(shmsync_channel_poll(reader, 0, FOREVER), SHMSYNC_EPEERDIED, "writer");
    daemon_start();
    CHECK_TEXT(status_text(), "\"fault\":{\"cause\":\"died\",\"message\":\"writer");
    CHECK_EQ(shmsync_channel_poll(reader, 0, 0), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "writer", pid);
}

static void be_reader_0(shmsync_space *space)
{
    track_reader(space, 0);
}

static void be_reader_1(shmsync_space *space)
{
    track_reader(space, 1);
}

static int sleep_on_writer(void *writer)
{
    return shmsync_channel_send(writer, NULL, 0, FOREVER);
}

TEST(without_a_daemon_a_readers_death_wakes_the_writer_and_the_next_daemon_agrees)
{
    shmsync_channel *writer =
        track_writer(attach("test", 0), 2, &(shmsync_channel_options){.capacity = 4096});
    pid_t first = victim_start("first", be_reader_0);
    pid_t second = victim_start("second", be_reader_1);
    struct sleeper sleeper;

    OK(shmsync_channel_send(writer, letter(1), 4096 - 16, 0));
    sleeper_start(&sleeper, sleep_on_writer, writer);
    daemon_stop(SIGKILL);
    child_kill(second);
    CHECK_EQ(sleeper_join(&sleeper), SHMSYNC_EPEERDIED);
    CHECK_EQ(sleeper.fault.pid, second);

    child_kill(first); /* the one that a daemon would come to first */
    daemon_start();
    CHECK_TEXT(status_text(), "\"fault\":{\"cause\":\"died\",\"message\":\"second");
    CHECK_EQ(sleep_on_writer(writer), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "second", second);
}

static void take_two_and_begin_one(shmsync_space *space)
{
    shmsync_queue *worker = track_worker(space, NULL);
    shmsync_job job;

    OK(shmsync_queue_take(worker, 0, &job));
    OK(shmsync_queue_take(worker, 0, &job));
    OK(shmsync_job_send(&job, letter(3), LETTER_SHORT, 0));
}

TEST(without_a_daemon_a_dead_workers_begun_reply_fails_and_its_other_job_waits_for_the_next)
{
    shmsync_queue *queue = track_worker(attach("test", 0), NULL);
    shmsync_call calls[2];
    shmsync_piece part;
    shmsync_job job;

    for (uint32_t i = 0; i < COUNT_OF(calls); i++)
        letter_start(queue, i, LETTER_HEAPED, &calls[i]);
    pid_t pid = victim_start("worker", take_two_and_begin_one);
    daemon_stop(SIGKILL);
    child_kill(pid);
    CHECK_EQ(shmsync_call_next(&calls[1], 0, &part), SHMSYNC_PART);
    FAILS(shmsync_call_next(&calls[1], FOREVER, &part), SHMSYNC_EPEERDIED, "worker");
    FAILS(shmsync_call_next(&calls[0], 0, &part), SHMSYNC_ETIMEDOUT, "no daemon runs");
    letter_exchange(queue, queue, 2, LETTER_HEAPED);

    daemon_start();
    CHECK_EQ(shmsync_queue_take(queue, FOREVER, &job), SHMSYNC_OWNER_DIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "worker", pid);
    letter_echo(&job);
    letter_collect(&calls[0], 0, LETTER_HEAPED);
    CHECK_EQ(shmsync_call_next(&calls[1], 0, &part), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "worker", pid);
    CHECK_EQ(shmsync_queue_take(queue, 0, &job), SHMSYNC_ETIMEDOUT);
}

static void be_worker(shmsync_space *space)
{
    track_worker(space, NULL);
}

static int sleep_on_call(void *caller)
{
    return shmsync_queue_call(caller, NULL, 0, NULL, 0, &(size_t){0}, FOREVER);
}

TEST(without_a_daemon_the_last_workers_death_fails_calls_and_the_next_daemon_agrees)
{
    shmsync_space *space = attach("test", 0);
    shmsync_queue *caller = track_caller(space, NULL);
    pid_t first = victim_start("first", be_worker);
    pid_t last = victim_start("last", be_worker);
    struct sleeper sleeper;
    shmsync_job job;

    OK(shmsync_queue_put(caller, letter(1), LETTER_HEAPED, 0));
    child_kill(first);
    EVENTUALLY(status_count("members") == 2);
    sleeper_start(&sleeper, sleep_on_call, caller);
    daemon_stop(SIGKILL);
    child_kill(last);
    CHECK_EQ(sleeper_join(&sleeper), SHMSYNC_EPEERDIED);
    CHECK_EQ(sleeper.fault.pid, last);

    daemon_start();
    CHECK_EQ(sleep_on_call(caller), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "last", last);
    shmsync_queue *worker = track_worker(space, NULL);
    OK(shmsync_queue_take(worker, 0, &job));
    CHECK_LETTER(job.message, 1, LETTER_HEAPED);
    letter_exchange(caller, worker, 2, LETTER_SHORT);
}

static void call_and_reserve(shmsync_space *space)
{
    shmsync_queue *caller = track_caller(space, NULL);
    shmsync_call call;
    void *data;

    letter_start(caller, 1, LETTER_SHORT, &call);
    OK(shmsync_queue_reserve(caller, LETTER_MOST, 0, &call, &data));
}

static int sleep_on_caller(void *job)
{
    return shmsync_job_send(job, letter(2), LETTER_MOST, FOREVER);
}

TEST(without_a_daemon_a_callers_death_wakes_its_worker_and_the_next_daemon_frees_what_it_had)
{
    shmsync_queue *queue =
        track_worker(attach("test", 0), &(shmsync_queue_options){.slots = 2, .limit = LETTER_MOST});
    pid_t pid = victim_start("caller", call_and_reserve);
    struct sleeper sleeper;
    shmsync_job job;

    OK(shmsync_queue_take(queue, 0, &job));
    OK(sleep_on_caller(&job));
    sleeper_start(&sleeper, sleep_on_caller, &job);
    daemon_stop(SIGKILL);
    CHECK(!atomic_load(&sleeper.done));
    child_kill(pid);
    OK(sleeper_join(&sleeper));
    CHECK_EQ(shmsync_job_cancelled(&job), 1);

    daemon_start();
    CHECK_EQ(shmsync_job_cancelled(&job), 1);
    OK(shmsync_job_finish(&job));
    letter_exchange(queue, queue, 3, LETTER_MOST);
    for (int i = 0; i < 2; i++)
        OK(shmsync_queue_put(queue, NULL, 0, 0));
}

/* ---- The spool ---- */

TEST(jobs_that_a_restart_loses_while_nobody_has_the_queue_open_are_a_fault_and_it_works_on)
{
    shmsync_space *space = attach("test", 0);
    shmsync_queue *queue = track_caller(space, &(shmsync_queue_options){.limit = LETTER_MOST});

    OK(shmsync_queue_put(queue, letter(1), LETTER_SHORT, 0));
    OK(shmsync_queue_put(queue, letter(2), LETTER_MOST, 0));
    CLOSE(queue);
    daemon_restart();

    queue = track_worker(space, NULL);
    CHECK_EQ(shmsync_queue_poll_job(queue, 0), SHMSYNC_ETIMEDOUT);
    CHECK_TEXT(status_text(), "and 1 more were dropped, because the daemon restarted");
    CHECK_EQ(status_number("objects", "dropped"), 2);
    CHECK_EQ(status_number("objects", "used"), 0);
    letter_exchange(queue, queue, 3, LETTER_SHORT);
    letter_exchange(queue, queue, 4, LETTER_MOST);
}

TEST(messages_that_a_restart_loses_while_nobody_has_the_channel_open_are_an_error)
{
    shmsync_space *space = attach("test", 0);
    shmsync_channel *channel = track_writer(space, 1, NULL);

    OK(shmsync_channel_send(channel, letter(1), LETTER_SHORT, 0));
    CLOSE(channel);
    daemon_restart();
    FAILS(shmsync_channel_open_reader(space, "c", 0, 0, &channel), SHMSYNC_EABORTED, "were lost");
}

/* The daemon's loop is led to where it has taken the chunks, and has yet to free them. */
TEST(a_daemon_that_is_killed_as_it_gives_memory_back_spoils_no_message_and_keeps_no_chunk)
{
    const shmsync_queue_options options = {.limit = LETTER_MOST + LETTER_HEAPED};
    struct tracee loop;
    shmsync_job job;

    tracer_require();
    shmsync_queue *queue = track_worker(attach("test", 0), &options);
    OK(shmsync_queue_put(queue, letter(1), LETTER_HEAPED, 0));
    OK(shmsync_queue_take(queue, 0, &job));
    tracee_seize(&loop, daemon_pid);
    letter_exchange(queue, queue, 2, LETTER_MOST);
    while (shmsync_queue_poll_room(queue, LETTER_MOST, 0) == 0)
        CHECK(tracee_run(&loop) != STOP_END);
    CHECK_EQ(daemon_stop(SIGKILL), SIGKILL);
    letter_exchange(queue, queue, 3, LETTER_SHORT);

    daemon_start();
    OK(shmsync_queue_poll_room(queue, LETTER_MOST, PATIENCE));
    CHECK(status_number("objects", "memory") < 1 << 20);
    CHECK_LETTER(job.message, 1, LETTER_HEAPED);
    letter_exchange(queue, queue, 4, LETTER_MOST);
}
