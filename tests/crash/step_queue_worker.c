/* A queue's worker is killed or stopped at every instruction of taking a job and of ending it. */
#include "tests/crash/crew.h"

#define REASON "it gave up"

/* Variants. */
enum {
    AWAITED = FIRST_OWN_VARIANT,  /* the job comes only when the victim is about to sleep */
    PUT = FIRST_OWN_VARIANT << 1, /* it has no caller */
};

static shmsync_call call; /* the survivor's, which is letter 1 */
static shmsync_job job;   /* each process's own */

static void job_offer(void)
{
    if (scenario->variant & PUT)
        OK(shmsync_queue_put(small_queue, letter(1), small_size(), 0));
    else
        letter_start(small_queue, 1, small_size(), &call);
}

/* Exactly one of the crew gets the job, with that news, and does it. */
static void crew_inherit(int news, size_t jobs)
{
    struct hand *hand = crew_await(1);

    CHECK_WOKEN(&hand->sleeper, news);
    CHECK_EQ(hand->job.attempt, news ? 2 : 1);
    crew_dismiss(jobs);
    letter_echo(&hand->job);
}

/* ---- Taking ---- */

static bool offered;

static void take(void)
{
    OK(shmsync_queue_take(small_queue, FOREVER, &job));
}

/* The crew sleep beside the victim. Each must be woken for a job, before the one for the victim. */
static void take_unblock(void)
{
    struct hand *hands[CREW_SIZE];

    if (offered)
        return;
    for (uint32_t i = 0; scenario->variant & AWAITED && i < CREW_SIZE; i++) {
        OK(shmsync_queue_put(small_queue, letter(5 + i), small_size(), 0));
        hands[i] = crew_await(5 + i);
    }
    if (scenario->variant & AWAITED) {
        crew_dismiss(CREW_SIZE);
        for (size_t i = 0; i < CREW_SIZE; i++)
            OK(shmsync_job_finish(&hands[i]->job));
    }
    job_offer();
    offered = true;
}

static void take_gather(void)
{
    offered = false;
    if (scenario->variant & AWAITED)
        crew_start();
    else
        take_unblock();
}

static bool take_killed(void)
{
    bool held = victim_is_listed("holders");
    bool early = !offered;

    if (!early)
        crew_start();
    victim_kill();
    if (early) {
        take_unblock();
        crew_start();
    }
    victim_await_gone();
    crew_inherit(held ? SHMSYNC_OWNER_DIED : 0, 1);
    letter_collect(&call, 1, small_size());
    small_check_empty();
    return held;
}

/* The job that the victim may have seen is gone when it goes on, and another is in that slot. */
static bool take_stopped(void)
{
    bool held = victim_is_listed("holders");

    take_unblock();
    CHECK_EQ(shmsync_queue_take(small_queue, 0, &job), held ? SHMSYNC_ETIMEDOUT : 0);
    if (!held) {
        letter_echo(&job);
        letter_collect(&call, 1, small_size());
        job_offer();
    }
    victim_resume();
    CHECK(victim_is_listed("holders"));
    CHECK_EQ(status_number("objects", "taken"), 1);
    letter_exchange(small_queue, small_queue, 2, small_size());
    return held;
}

static void take_leave(void)
{
    CHECK_LETTER(job.message, 1, small_size());
    letter_echo(&job); /* this fails unless the job has the ticket that the victim believes */
}

TEST(step_through_taking_a_job)
{
    static const struct plot taking = {.prepare = small_open_worker,
                                       .enter = small_open_worker,
                                       .gather = take_gather,
                                       .unblock = take_unblock,
                                       .killed = take_killed,
                                       .stopped = take_stopped,
                                       .leave = take_leave};
    static const struct scenario scenarios[] = {
        {"take", &taking, take, .least = 100},
        {"take after a sleep in the line", &taking, take, .least = 400,
         .variant = AWAITED | CROWDED},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Answering, with letter 2, while the caller and the crew sleep ---- */

static struct sleeper caller;
static shmsync_piece answer;

static void answer_prepare(void)
{
    small_open_worker();
    job_offer();
}

static void answer_enter(void)
{
    OK(shmsync_queue_open_worker(self, "q", NULL, 0, &small_queue));
    take();
}

static int sleep_on_call(void *awaited)
{
    return shmsync_call_next(awaited, FOREVER, &answer);
}

static void answer_gather(void)
{
    crew_start();
    if (!(scenario->variant & PUT))
        sleeper_start(&caller, sleep_on_call, &call);
}

static void send_part(void)
{
    OK(shmsync_job_send(&job, letter(2), small_size(), FOREVER));
}

static void reply(void)
{
    OK(shmsync_job_reply(&job, letter(2), small_size(), FOREVER));
}

static void fail(void)
{
    OK(shmsync_job_fail(&job, REASON));
}

static void finish(void)
{
    OK(shmsync_job_finish(&job));
}

static void close_worker(void)
{
    shmsync_queue_close(small_queue);
}

/* The caller has been woken for the victim's answer, or else for the crew's. */
static void caller_check(bool by_victim)
{
    if (scenario->variant & PUT)
        return;
    if (by_victim && scenario->operate == fail) {
        CHECK_EQ(sleeper_join(&caller), SHMSYNC_EFAILED);
        FAILS(sleep_on_call(&call), SHMSYNC_EFAILED, REASON);
        return;
    }
    CHECK_EQ(sleeper_join(&caller), by_victim && scenario->operate == send_part ? SHMSYNC_PART : 0);
    CHECK_LETTER(answer, by_victim ? 2 : 1, small_size());
}

/* A job that has sent a part is not tried again, though the victim still had it. */
static bool answer_killed(void)
{
    bool in_parts = scenario->operate == send_part;
    bool answered = !victim_is_listed("holders");

    victim_kill();
    victim_await_gone();
    if (in_parts) {
        SOON(atomic_load(&caller.done) || crew_busy());
        answered = !crew_busy();
    }
    if (answered)
        crew_dismiss(0);
    else
        crew_inherit(SHMSYNC_OWNER_DIED, 1);

    caller_check(answered);
    if (in_parts && answered)
        CHECK_TOLD(sleep_on_call(&call), SHMSYNC_EPEERDIED);
    shmsync_call_close(&call);
    small_check_empty();
    return answered;
}

/* Another call is made and answered meanwhile, with its own chunks. */
static void call_meanwhile(void)
{
    shmsync_call other;

    letter_start(small_queue, 3, small_size(), &other);
    struct hand *hand = crew_await(3);
    letter_echo(&hand->job);
    victim_resume();
    letter_collect(&other, 3, small_size());
}

static bool answer_stopped(void)
{
    bool answered =
        !victim_is_listed("holders") || (!(scenario->variant & PUT) && atomic_load(&caller.done));

    call_meanwhile();
    crew_dismiss(1);
    caller_check(true);
    shmsync_call_close(&call);
    if (scenario->operate != send_part)
        small_check_empty();
    return answered;
}

static const struct plot answering = {
    .prepare = answer_prepare,
    .enter = answer_enter,
    .gather = answer_gather,
    .killed = answer_killed,
    .stopped = answer_stopped,
    .leave = close_worker,
    .visits_most = QUEUE_VISITS,
};

TEST(step_through_replying_to_a_job)
{
    static const struct scenario scenarios[] = {
        {"send a part", &answering, send_part, .least = 200},
        {"reply beside the line", &answering, reply, .least = 200, .variant = CROWDED},
        {"reply in the heap", &answering, reply, .least = 400, .variant = HEAPED},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}

/* ---- Closing with a job. Until it has been given back, a death costs an attempt. ---- */

static bool close_killed(void)
{
    victim_kill();
    victim_await_gone();
    bool given = crew_await(1)->sleeper.result == 0;

    crew_inherit(given ? 0 : SHMSYNC_OWNER_DIED, 1);
    caller_check(false);
    shmsync_call_close(&call);
    small_check_empty();
    return given;
}

static bool close_stopped(void)
{
    bool given = !victim_is_listed("holders");

    call_meanwhile();
    crew_inherit(0, 2);
    caller_check(false);
    shmsync_call_close(&call);
    small_check_empty();
    return given;
}

TEST(step_through_ending_a_job_without_a_reply)
{
    static const struct plot closing = {.prepare = answer_prepare,
                                        .enter = answer_enter,
                                        .gather = answer_gather,
                                        .killed = close_killed,
                                        .stopped = close_stopped};
    static const struct scenario scenarios[] = {
        {"fail", &answering, fail, .least = 100},
        {"finish a put", &answering, finish, .least = 100, .variant = PUT | HEAPED},
        {"close before the line", &closing, close_worker, .least = 300, .variant = CROWDED},
    };
    SWEEP(scenarios, EVERY_INSTRUCTION);
}
