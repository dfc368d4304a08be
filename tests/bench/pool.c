/* A pool of workers: what the idle ones cost, and how soon a dead one's job moves on. */
#include <poll.h>
#include <sys/syscall.h>

#include "tests/bench/bench.h"

#define WORKERS 64
#define JOBS 500

static shmsync_queue *queue_open(bool worker)
{
    shmsync_queue *queue;
    OK((worker ? shmsync_queue_open_worker : shmsync_queue_open)(member(), "q", NULL, 0, &queue));
    return queue;
}

static long workers_sleeps(const pid_t *pids)
{
    long sleeps = 0;
    for (size_t i = 0; i < WORKERS; i++) /* the first name is also the end of the second */
        sleeps += process_sum(pids[i], "voluntary_ctxt_switches:") -
                  process_sum(pids[i], "nonvoluntary_ctxt_switches:");
    return sleeps;
}

static void idle_sleeps(void)
{
    pid_t pids[WORKERS];
    size_t size;

    for (uint32_t i = 0; i < WORKERS; i++) {
        CHILD(pids[i]) {
            shmsync_queue *queue = queue_open(true);
            step_post();
            while (shmsync_queue_get(queue, &(char){0}, 1, &size, FOREVER) == 0 && !size)
                continue;
        }
        step_await(i + 1);
    }

    shmsync_queue *queue = queue_open(false);
    sleep_for(100 * MILLISECOND);
    long before = workers_sleeps(pids);
    for (int job = 0; job < JOBS; job++) {
        OK(shmsync_queue_call(queue, NULL, 0, NULL, 0, &size, FOREVER));
        sleep_for(MILLISECOND);
    }
    sample((double)(workers_sleeps(pids) - before) / JOBS);
    for (size_t i = 0; i < WORKERS; i++)
        OK(shmsync_queue_put(queue, "!", 1, FOREVER));
    children_join(pids, WORKERS);
}

/* ---- A death. The reference hears of the same kill, and hands its time over. ---- */

static double *pidfd_time;

__attribute__((constructor)) static void pidfd_time_create(void)
{
    pidfd_time = shared_alloc(sizeof(*pidfd_time));
}

static void redelivery(void)
{
    _Atomic int64_t *killed_at = shared_alloc(sizeof(*killed_at));
    shmsync_job job;
    pid_t victim;
    pid_t heir;

    CHILD(victim) {
        shmsync_queue *queue = queue_open(true);
        OK(shmsync_queue_put(queue, NULL, 0, 0));
        OK(shmsync_queue_take(queue, 0, &job));
        step_post();
        child_park();
    }
    step_await(1);
    CHILD(heir) {
        shmsync_queue *queue = queue_open(true);
        step_post();
        CHECK_EQ(shmsync_queue_take(queue, FOREVER, &job), SHMSYNC_OWNER_DIED);
        sample((double)(clock_now() - *killed_at));
        OK(shmsync_job_finish(&job));
    }
    struct pollfd ended = {.fd = (int)syscall(SYS_pidfd_open, victim, 0), .events = POLLIN};
    step_await(2);
    sleep_for(20 * MILLISECOND);

    *killed_at = clock_now();
    OK(kill(victim, SIGKILL));
    CHECK_EQ(poll(&ended, 1, -1), 1);
    *pidfd_time = (double)(clock_now() - *killed_at);
    child_reap(victim);
    child_join(heir);
}

static void pidfd_on_that_death(void)
{
    sample(*pidfd_time);
}

const struct row pool_rows[] = {
    {
        .name = "Messages: the workers' sleeps for each job, with 64 idle",
        .unit = "sleeps",
        .rounds = 3,
        .subject = {"shmsync", idle_sleeps},
        .limit = 3,
    },
    {
        .name = "Messages: SIGKILL of a small worker until another has its job",
        .rounds = 100,
        .subject = {"shmsync", redelivery},
        .references = {{"pidfd, on the same kill", pidfd_on_that_death}},
        .slower_by = MILLISECOND,
    },
    {0},
};
