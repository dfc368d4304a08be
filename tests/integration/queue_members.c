/* How the callers and workers of a queue come, go and die. */
#include "tests/integration/messages.h"

#define IDLE_WORKERS 64

static void job_retake(shmsync_queue *worker, shmsync_job *job, uint32_t attempt, pid_t victim)
{
    OK(shmsync_queue_poll_job(worker, FOREVER));
    CHECK_EQ(shmsync_queue_take(worker, 0, job), SHMSYNC_OWNER_DIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", victim);
    CHECK_EQ(job->attempt, attempt);
}

/* ---- Workers ---- */

TEST(queue_gives_a_dead_workers_job_to_the_next)
{
    shmsync_space *space = attach("main", 0);
    shmsync_queue *queue = open_worker(space, "q", NULL);
    shmsync_job job;

    for (size_t size = 8; size <= MIB; size += MIB - 8) {
        shmsync_call call = start_nth(queue, 0, size);
        pid_t pid = victim_take(0);
        child_stop(pid);
        CHECK_EQ(shmsync_queue_poll_job(queue, MILLISECOND), SHMSYNC_ETIMEDOUT);
        child_kill(pid);

        job_retake(queue, &job, 2, pid);
        CHECK_EQ(job.id, call.id);
        IS_NTH(job.message, 0, size);
        OK(shmsync_job_reply(&job, nth(1), size, 0));
        next_nth(&call, 0, 1, size);
        shmsync_call_close(&call);
    }
    CHECK_EQ(object_number("q", "retried"), 2);
}

TEST(queue_puts_a_dead_workers_batch_at_the_front_in_order)
{
    shmsync_queue *queue = open_worker(attach("main", 0), "q", NULL);
    shmsync_job jobs[8];
    size_t count;
    pid_t pid;

    for (size_t n = 0; n < 5; n++)
        put_nth(queue, n, 8);
    PEER(pid)
    {
        OK(shmsync_queue_take_batch(open_worker(attach("victim", 0), "q", NULL), jobs, 3, &count, 0,
                                    0));
        OK(shmsync_job_finish(&jobs[0]));
    }
    put_nth(queue, 5, 8); /* in the lowest slot */
    child_kill(pid);
    EVENTUALLY(object_number("q", "queued") == 5);

    OK(shmsync_queue_take_batch(queue, jobs, COUNT_OF(jobs), &count, 0, 0));
    CHECK_EQ(count, 5);
    for (size_t i = 0; i < count; i++) {
        IS_NTH(jobs[i].message, i + 1, 8);
        CHECK_EQ(shmsync_job_owner_died(&jobs[i]), i < 2 ? SHMSYNC_OWNER_DIED : 0);
        CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", pid);
    }
}

TEST(queue_gives_up_on_a_job_after_three_deaths)
{
    shmsync_queue *queue = open_worker(attach("main", 0), "q", NULL);
    shmsync_call call = start_nth(queue, 0, 8);
    pid_t pid = 0;

    for (int attempt = 1; attempt <= 3; attempt++) {
        pid = victim_take(0);
        CHECK_EQ(next_within(&call, 0), SHMSYNC_ETIMEDOUT);
        child_kill(pid);
    }
    FAILS(next_within(&call, FOREVER), SHMSYNC_EPEERDIED, "attempt 3");
    CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", pid);
    CHECK_EQ(shmsync_queue_poll_job(queue, 0), SHMSYNC_ETIMEDOUT);
}

TEST(queue_records_the_drop_of_a_put_that_has_had_its_attempts)
{
    shmsync_queue *queue = open_worker(attach("main", 0), "q", QUEUE(.slots = 1, .attempts = 1));

    put_nth(queue, 0, 8);
    child_kill(victim_take(0));
    OK(shmsync_queue_put(queue, nth(1), 8, FOREVER));
    finish_nth(queue, 1, 8);
    CHECK_EQ(object_number("q", "dropped"), 1);
    CHECK_TEXT(status_text(), "job 1 was dropped");
}

TEST(queue_does_not_repeat_a_job_whose_reply_has_begun)
{
    shmsync_queue *queue = open_worker(attach("main", 0), "q", NULL);
    shmsync_call call = start_nth(queue, 0, 8);
    pid_t pid = victim_take(2);

    child_kill(pid);
    EVENTUALLY(object_number("q", "taken") == 0);
    for (size_t n = 0; n < 2; n++)
        next_nth(&call, SHMSYNC_PART, n, 8);
    FAILS(next_within(&call, FOREVER), SHMSYNC_EPEERDIED, "in the middle of the reply");
    CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", pid);
    CHECK_EQ(shmsync_queue_poll_job(queue, 0), SHMSYNC_ETIMEDOUT);
}

TEST(queue_counts_no_attempt_for_a_worker_that_closes)
{
    shmsync_queue *queue = open_worker(attach("main", 0), "q", QUEUE(.attempts = 1));
    shmsync_space *leaver = attach("leaver", 0);
    shmsync_call call = start_nth(queue, 0, 8);

    put_nth(queue, 1, 8);
    for (int round = 0; round < 3; round++) {
        shmsync_queue *worker = open_worker(leaver, "q", NULL);
        shmsync_job job = take_nth(worker, 0, 8);
        CHECK_EQ(job.attempt, 1);
        if (round == 2)
            OK(shmsync_job_send(&job, nth(2), 8, 0));
        CLOSE(worker);
    }
    next_nth(&call, SHMSYNC_PART, 2, 8);
    CHECK_EQ(next_within(&call, FOREVER), SHMSYNC_ECLOSED);
    CHECK_FAULT(SHMSYNC_ECLOSED, "leaver", getpid());
    finish_nth(queue, 1, 8);
}

TEST(queue_keeps_what_it_lent_to_a_member_that_detached_until_that_closes)
{
    shmsync_queue *queue = open_worker(attach("main", 0), "q", NULL);
    shmsync_space *leaver = attach("leaver", 0);
    shmsync_queue *left = open_worker(leaver, "q", NULL);

    put_nth(queue, 0, 8);
    shmsync_job lent = take_nth(left, 0, 8);
    start_nth(left, 1, 8);
    shmsync_job called = take_nth(queue, 1, 8);
    CLOSE(leaver);
    CHECK_EQ(shmsync_job_finish(&lent), SHMSYNC_ECLOSED);
    CHECK_EQ(object_number("q", "taken"), 2);
    CHECK_EQ(shmsync_job_cancelled(&called), 0);
    IS_NTH(lent.message, 0, 8);

    CLOSE(left);
    CHECK_EQ(shmsync_job_cancelled(&called), 1);
    finish_nth(queue, 0, 8);
}

TEST(queue_counts_an_attempt_for_a_worker_that_abandons_its_space)
{
    shmsync_queue *queue = open_worker(attach("main", 0), "q", NULL);
    shmsync_space *space;
    shmsync_job job;

    put_nth(queue, 0, 8);
    OK(shmsync_attach(NULL, &(shmsync_options){.label = "victim"}, &space));
    shmsync_queue *worker = open_worker(space, "q", NULL);
    take_nth(worker, 0, 8);
    shmsync_abandon(space, "out of memory");
    CLOSE(worker);
    job_retake(queue, &job, 2, getpid());
    CHECK_TEXT(shmsync_last_fault()->reason, "out of memory");
}

/* ---- The last worker ---- */

static void check_last_worker_ends(bool dies)
{
    int code = dies ? SHMSYNC_EPEERDIED : SHMSYNC_ECLOSED;
    shmsync_space *space = attach("main", 0);
    shmsync_queue *caller = open_caller(space, "q", QUEUE(.slots = 2));
    shmsync_poller *poller = open_poller(space);
    struct sleeper sleepers[8];
    pid_t pid;

    put_nth(caller, 0, 8);
    shmsync_call call = start_nth(caller, 1, 8);
    CHECK_EQ(next_within(&call, MILLISECOND), SHMSYNC_ETIMEDOUT);
    CHILD(pid) {
        open_worker(attach("last", 0), "q", NULL);
        step_post();
        step_await(2);
    }
    step_await(1);
    CLOSE(open_worker(space, "q", NULL));
    sleeper_start(&sleepers[0], sleep_on_next, &call);
    for (size_t i = 1; i < COUNT_OF(sleepers); i++)
        sleeper_start(&sleepers[i], sleep_on_put, caller);
    OK(shmsync_queue_poll_room_async(caller, 0, poller, 1));
    NO_EVENT(poller);
    if (dies) {
        child_kill(pid);
    } else {
        step_post();
        child_join(pid);
    }
    for (size_t i = 0; i < COUNT_OF(sleepers); i++) {
        CHECK_EQ(sleeper_join(&sleepers[i]), code);
        CHECK_EQ(sleepers[i].fault.pid, pid);
    }
    CHECK_EQ(await_result(poller, 1), code);

    shmsync_call_close(&call);
    FAILS(shmsync_queue_call(caller, NULL, 0, NULL, 0, &(size_t){0}, FOREVER), code, "last worker");
    CHECK_FAULT(code, "last", pid);
    put_nth(caller, 2, 8);

    shmsync_queue *worker = open_worker(space, "q", NULL);
    CHECK_EQ(shmsync_queue_put(caller, NULL, 0, 0), SHMSYNC_ETIMEDOUT);
    finish_nth(worker, 0, 8);
    finish_nth(worker, 2, 8);
}

TEST(queue_fails_calls_from_its_last_workers_death_until_another_comes)
{
    check_last_worker_ends(true);
}

TEST(queue_fails_calls_from_its_last_workers_close_until_another_comes)
{
    check_last_worker_ends(false);
}

TEST(queue_grace_rides_out_the_restart_of_a_lone_worker)
{
    shmsync_space *space = attach("main", 0);
    shmsync_call patient = start_nth(open_caller(space, "q", QUEUE(.grace_ns = FOREVER)), 0, 8);
    shmsync_call hasty =
        start_nth(open_caller(space, "q", QUEUE(.grace_ns = 20 * MILLISECOND)), 1, 8);
    struct sleeper sleeper;
    shmsync_job job;

    pid_t pid = victim_take(0);
    shmsync_poller *poller = open_poller(space);
    sleeper_start(&sleeper, sleep_on_next, &patient);
    OK(shmsync_call_poll_async(&hasty, poller, 1));
    child_kill(pid);
    CHECK_EQ(await_result(poller, 1), SHMSYNC_EPEERDIED);

    int64_t start = clock_now(); /* each wait has the whole grace */
    CHECK_EQ(next_within(&hasty, FOREVER), SHMSYNC_EPEERDIED);
    CHECK(clock_now() - start >= 20 * MILLISECOND);
    FAILS(next_within(&hasty, 0), SHMSYNC_ETIMEDOUT, "there is none since");

    job_retake(open_worker(space, "q", NULL), &job, 2, pid);
    OK(shmsync_job_reply(&job, NULL, 0, 0));
    OK(sleeper_join(&sleeper));
}

/* ---- Callers ---- */

static void check_caller_ends(bool dies)
{
    shmsync_queue *queue =
        open_worker(attach("main", 0), "q", QUEUE(.slots = 5, .limit = 40 * KIB));
    shmsync_call call;
    pid_t pid;

    CHILD(pid) {
        shmsync_queue *caller = open_caller(attach("caller", 0), "q", NULL);
        OK(shmsync_queue_reserve(caller, 8 * KIB, 0, &call, &(void *){0}));
        for (size_t n = 0; n < 3; n++)
            start_nth(caller, n, 8 * KIB);
        put_nth(caller, 3, 8 * KIB);
        step_post();
        step_await(2);
    }
    step_await(1);
    child_stop(pid); /* in mid-message */
    shmsync_job job = take_nth(queue, 0, 8 * KIB);
    OK(shmsync_job_reply(&job, nth(0), 40 * KIB, 0));
    job = take_nth(queue, 1, 8 * KIB);
    if (dies) {
        child_kill(pid);
    } else {
        OK(kill(pid, SIGCONT));
        step_post();
        child_join(pid);
    }
    OK(shmsync_job_send(&job, nth(0), 8 * KIB, FOREVER));
    EVENTUALLY(object_number("q", "used") == 2);
    CHECK_EQ(shmsync_job_cancelled(&job), 1);
    IS_NTH(job.message, 1, 8 * KIB);
    OK(shmsync_job_finish(&job));
    finish_nth(queue, 3, 8 * KIB);

    CHECK_EQ(object_number("q", "used"), 0);
    call = start_nth(queue, 4, 40 * KIB);
    job = take_nth(queue, 4, 40 * KIB);
    OK(shmsync_job_reply(&job, nth(5), 40 * KIB, 0));
    next_nth(&call, 0, 5, 40 * KIB);
}

TEST(queue_drops_the_calls_of_a_caller_that_dies_and_keeps_its_puts)
{
    check_caller_ends(true);
}

TEST(queue_drops_the_calls_of_a_caller_that_closes_and_keeps_its_puts)
{
    check_caller_ends(false);
}

TEST(queue_does_not_repeat_a_cancelled_job)
{
    shmsync_queue *queue = open_worker(attach("main", 0), "q", QUEUE(.slots = 1));
    shmsync_call call = start_nth(queue, 0, 8);
    pid_t pid = victim_take(0);

    shmsync_call_close(&call);
    child_kill(pid);
    OK(shmsync_queue_put(queue, nth(1), 8, FOREVER));
    finish_nth(queue, 1, 8);
}

/* ---- Crowds ---- */

/* It answers empty jobs, and keeps the first that has bytes. */
static void idle_work(void)
{
    shmsync_queue *worker = open_worker(attach("idle", 0), "q", NULL);
    shmsync_job job;

    for (;;) {
        OK(shmsync_queue_take(worker, FOREVER, &job));
        if (job.message.size)
            break;
        OK(shmsync_job_finish(&job));
    }
    step_post();
    child_park();
}

TEST(queue_with_64_idle_workers_strands_no_job_behind_stopped_ones)
{
    shmsync_queue *caller = open_caller(attach("main", 0), "q", NULL);
    pid_t pids[IDLE_WORKERS];

    for (size_t i = 0; i < IDLE_WORKERS; i++) {
        CHILD(pids[i])
            idle_work();
    }
    await_waits(IDLE_WORKERS);
    for (size_t i = 0; i < IDLE_WORKERS - 1; i++) {
        child_stop(pids[i]);
        for (int calls = 0; calls < 10; calls++)
            OK(shmsync_queue_call(caller, NULL, 0, NULL, 0, &(size_t){0}, FOREVER));
    }

    /* With one still stopped, a burst must reach each of the others. */
    for (size_t i = 1; i < IDLE_WORKERS - 1; i++)
        OK(kill(pids[i], SIGCONT));
    await_waits(IDLE_WORKERS);
    for (size_t n = 0; n < IDLE_WORKERS; n++)
        put_nth(caller, n, 8);
    step_await(IDLE_WORKERS - 1);
    CHECK_EQ(object_number("q", "queued"), 1);
    OK(kill(pids[0], SIGCONT));
    step_await(IDLE_WORKERS);
    for (size_t i = 0; i < IDLE_WORKERS; i++)
        child_kill(pids[i]);
}

TEST(queue_crowd_does_each_job_once_and_answers_its_own_caller)
{
    const size_t each = 1000;
    pid_t callers[8];
    pid_t workers[6];
    _Atomic uint8_t *done = shared_alloc(COUNT_OF(callers) * each);
    shmsync_queue *queue =
        open_caller(attach("main", 0), "q", QUEUE(.slots = 3, .limit = 16 * KIB));
    shmsync_job job;

    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        CHILD(workers[i]) {
            queue = open_worker(attach("worker", 0), "q", NULL);
            while (shmsync_queue_take(queue, FOREVER, &job) == 0 && job.message.size) {
                size_t n = *(const size_t *)job.message.data;
                done[n]++;
                OK(shmsync_job_reply(&job, nth(n), job.message.size, FOREVER));
            }
            OK(shmsync_job_finish(&job));
        }
    }
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        CHILD(callers[i]) {
            size_t buffer[9 * KIB / sizeof(size_t)] = {0};
            shmsync_piece reply = {buffer, 0};

            queue = open_caller(attach("caller", 0), "q", NULL);
            for (size_t n = i * each; n < (i + 1) * each; n++) {
                size_t size = n % 7 ? 16 : sizeof(buffer);
                buffer[0] = n;
                OK(shmsync_queue_call(queue, buffer, size, buffer, size, &reply.size, FOREVER));
                IS_NTH(reply, n, size);
            }
        }
    }
    children_join(callers, COUNT_OF(callers));
    for (size_t n = 0; n < COUNT_OF(callers) * each; n++)
        CHECK_EQ(done[n], 1);
    await_waits(COUNT_OF(workers));
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        OK(sleep_on_put(queue));
    children_join(workers, COUNT_OF(workers));
}
