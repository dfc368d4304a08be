/* A queue's caller is killed or stopped at every instruction of sending, reading and cancelling. */
#include "tests/crash/crew.h"

#define LAP 64 /* the entries in the order of a small queue */

/* Variants. */
enum {
    OVERTAKEN = FIRST_OWN_VARIANT,     /* another lap goes by while the victim is at its point */
    TAKEN = FIRST_OWN_VARIANT << 1,    /* the survivor has the victim's job */
    ANSWERED = FIRST_OWN_VARIANT << 2, /* or has had it, and replied */
};

/* Each process's own. The victim's job is letter 1. */
static shmsync_call call;
static shmsync_job job;

static void caller_open(void)
{
    small_queue = track_caller(self, NULL);
}

static void put(void)
{
    OK(shmsync_queue_put(small_queue, letter(1), small_size(), FOREVER));
}

static void start(void)
{
    letter_start(small_queue, 1, small_size(), &call);
}

/* ---- Sending to workers that sleep ---- */

/* In this order, since one of the crew may take it at any moment. */
static bool is_sent(void)
{
    return shmsync_queue_poll_job(small_queue, 0) == 0 || strstr(status_text(), "\"taken\":1,");
}

/* A job from a put stays. A call is dropped, or else its worker finds it cancelled. */
static bool send_killed(void)
{
    bool sent = is_sent();
    bool called = scenario->operate == start;

    victim_kill();
    victim_await_gone();
    bool taken = sent && (!called || is_sent());
    struct hand *hand = taken ? crew_await(1) : NULL;
    crew_dismiss(taken);
    if (hand) {
        CHECK_EQ(shmsync_job_cancelled(&hand->job), called);
        letter_echo(&hand->job);
    }
    small_check_empty();
    return sent;
}

static bool send_stopped(void)
{
    bool sent = is_sent();

    OK(shmsync_queue_put(small_queue, letter(2), small_size(), PATIENCE));
    struct hand *other = crew_await(2);
    if (sent)
        crew_await(1);
    victim_resume();
    struct hand *hand = crew_await(1);
    crew_dismiss(2);

    CHECK_EQ(hand->job.id, sent ? 1 : 2);
    CHECK_LETTER(other->job.message, 2, small_size());
    letter_echo(&other->job);
    letter_echo(&hand->job);
    if (scenario->operate == put)
        small_check_empty();
    return sent;
}

static void send_leave(void)
{
    if (scenario->operate == start)
        letter_collect(&call, 1, small_size());
}

static const struct plot sending = {
    .prepare = small_open_worker,
    .enter = caller_open,
    .gather = crew_start,
    .killed = send_killed,
    .stopped = send_stopped,
    .leave = send_leave,
    .visits_most = QUEUE_VISITS,
};

TEST(step_through_putting_a_job)
{
    static const struct scenario scenarios[] = {
        {"put to the line", &sending, put, .least = 200, .variant = CROWDED},
        {"put in the heap", &sending, put, .least = 400, .variant = HEAPED},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

TEST(step_through_starting_a_call)
{
    static const struct scenario scenarios[] = {
        {"call", &sending, start, .least = 200},
        {"call in the heap", &sending, start, .least = 400, .variant = HEAPED},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Sending over the entry of a job that still waits, which is letter 0 ---- */

static void cancel_jobs(size_t count)
{
    while (count--) {
        letter_start(small_queue, 2, small_size(), &call);
        shmsync_call_close(&call);
    }
}

static void lap_prepare(void)
{
    small_open_worker();
    OK(shmsync_queue_put(small_queue, letter(0), small_size(), 0));
    cancel_jobs(LAP - 1);
}

/* Returns whether there is a job. It must be that letter, and is finished. */
static bool finish_letter(uint32_t number)
{
    int result = shmsync_queue_take(small_queue, 0, &job);
    if (result == SHMSYNC_ETIMEDOUT)
        return false;
    CHECK(result == 0 && job.attempt == 1);
    CHECK_LETTER(job.message, number, small_size());
    OK(shmsync_job_finish(&job));
    return true;
}

static bool lap_killed(void)
{
    cancel_jobs(scenario->variant & OVERTAKEN ? LAP + 1 : 0);
    victim_kill();
    victim_await_gone();
    CHECK(finish_letter(0));
    bool sent = finish_letter(1);
    small_check_empty();
    return sent;
}

static bool lap_stopped(void)
{
    cancel_jobs(scenario->variant & OVERTAKEN ? LAP + 1 : 0);
    CHECK(finish_letter(0));
    bool sent = finish_letter(1);
    victim_resume();
    CHECK_EQ(finish_letter(1), !sent);
    small_check_empty();
    return sent;
}

TEST(step_through_putting_after_a_lap_of_cancelled_jobs)
{
    static const struct plot lapping = {
        .prepare = lap_prepare, .enter = caller_open, .killed = lap_killed, .stopped = lap_stopped};
    static const struct scenario scenarios[] = {
        {"put over a live entry", &lapping, put, .least = 200},
        {"put and be lapped", &lapping, put, .least = 200, .variant = OVERTAKEN},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Ending a call, while another sender sleeps until it can have the slot ---- */

static shmsync_call fillers[SMALL_SLOTS - 1];
static struct sleeper sleeper;
static shmsync_piece parts[2];

static void call_enter(void)
{
    caller_open();
    start();
}

static int sleep_on_room(void *queue)
{
    return shmsync_queue_poll_room(queue, 0, FOREVER);
}

static void end_gather(void)
{
    void *data;

    if (scenario->variant & (TAKEN | ANSWERED))
        OK(shmsync_queue_take(small_queue, 0, &job));
    if (scenario->variant & ANSWERED)
        letter_echo(&job);
    for (size_t i = 0; i < COUNT_OF(fillers); i++)
        OK(shmsync_queue_reserve(small_queue, 0, 0, &fillers[i], &data));
    sleeper_start(&sleeper, sleep_on_room, small_queue);
}

static void cancel(void)
{
    shmsync_call_close(&call);
}

static void collect(void)
{
    letter_collect(&call, 1, small_size());
}

/* The worker answers the job if it has it or can get it. Returns whether the slot is free then. */
static bool end_answer(void)
{
    if (scenario->variant & TAKEN || shmsync_queue_take(small_queue, 0, &job) == 0) {
        CHECK_LETTER(job.message, 1, small_size());
        letter_echo(&job);
    }
    return shmsync_queue_poll_room(small_queue, 0, 0) == 0;
}

static void end_check(void)
{
    OK(sleeper_join(&sleeper));
    for (size_t i = 0; i < COUNT_OF(fillers); i++)
        shmsync_call_close(&fillers[i]);
    small_check_empty();
}

static bool end_killed(void)
{
    bool ended = scenario->variant & TAKEN ? shmsync_job_cancelled(&job)
                                           : shmsync_queue_poll_room(small_queue, 0, 0) == 0;

    victim_kill();
    victim_await_gone();
    if (scenario->variant & TAKEN)
        CHECK_EQ(shmsync_job_cancelled(&job), 1);
    CHECK(end_answer());
    end_check();
    return ended;
}

/* A slot that is free has its next job at once, which the victim must leave alone. */
static bool end_stopped(void)
{
    bool freed = end_answer();

    if (freed)
        letter_start(small_queue, 2, small_size(), &call);
    victim_resume();
    if (freed) {
        OK(shmsync_queue_take(small_queue, 0, &job));
        letter_echo(&job);
        letter_collect(&call, 2, small_size());
    }
    end_check();
    return freed;
}

static const struct plot ending = {
    .prepare = small_open_worker,
    .enter = call_enter,
    .gather = end_gather,
    .killed = end_killed,
    .stopped = end_stopped,
    .visits_most = QUEUE_VISITS,
};

/* ---- Reading a reply in parts, while its worker waits for chunks for the next ---- */

#define PARTS 2 /* which fill the first half of the heap */

static int sleep_on_caller(void *unused)
{
    (void)unused;
    return shmsync_job_reply(&job, letter(1), LETTER_HEAPED, FOREVER);
}

static void stream_gather(void)
{
    OK(shmsync_queue_take(small_queue, 0, &job));
    for (uint32_t i = 0; i < PARTS; i++)
        OK(shmsync_job_send(&job, letter(2 + i), LETTER_HEAPED, 0));
    sleeper_start(&sleeper, sleep_on_caller, NULL);
}

static void read_two_parts(void)
{
    CHECK_EQ(shmsync_call_next(&call, FOREVER, &parts[0]), SHMSYNC_PART);
    CHECK_EQ(shmsync_call_next(&call, FOREVER, &parts[1]), SHMSYNC_PART);
}

static bool stream_killed(void)
{
    victim_kill();
    OK(sleeper_join(&sleeper));
    victim_await_gone();
    small_check_empty();
    return false;
}

/* Other calls go on. */
static bool stream_stopped(void)
{
    letter_exchange(small_queue, small_queue, 9, LETTER_SHORT);
    victim_resume();
    OK(sleeper_join(&sleeper));
    if (scenario->operate == cancel)
        small_check_empty();
    return false;
}

static void stream_leave(void)
{
    if (scenario->operate == cancel)
        return;
    CHECK_LETTER(parts[1], 3, LETTER_HEAPED);
    letter_collect(&call, 1, LETTER_HEAPED);
}

static const struct plot streaming = {
    .prepare = small_open_worker,
    .enter = call_enter,
    .gather = stream_gather,
    .killed = stream_killed,
    .stopped = stream_stopped,
    .leave = stream_leave,
    .visits_most = QUEUE_VISITS,
};

TEST(step_through_reading_a_reply)
{
    static const struct scenario scenarios[] = {
        {"read and close", &ending, collect, .least = 200, .variant = ANSWERED | HEAPED},
        {"read parts", &streaming, read_two_parts, .least = 200, .one_outcome = true},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

TEST(step_through_cancelling_a_call)
{
    static const struct scenario scenarios[] = {
        {"cancel a job that waits", &ending, cancel, .least = 80, .variant = HEAPED},
        {"cancel a job that is taken", &ending, cancel, .least = 40, .variant = TAKEN},
        {"cancel in mid-reply", &streaming, cancel, .least = 40, .one_outcome = true},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
