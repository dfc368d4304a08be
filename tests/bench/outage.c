/* A large space while its daemon is down, and as the next one starts. */
#include <stdio.h>

#include "tests/bench/bench.h"

#define MEMBERS_MAX 4000
#define IDLING (5 * SECOND)
#define DEATHS 20

static pid_t pids[MEMBERS_MAX];

/* Each member sleeps in a wait. A signal has it make a request, which must not fail. */
static shmsync_sem *members_start(uint32_t count)
{
    rig_create();
    daemon_start();
    shmsync_sem *go = open_signaler(member(), "go", 1, 0);

    for (uint32_t i = 0; i < count; i++) {
        CHILD(pids[i]) {
            shmsync_space *space = member();
            shmsync_sem *sem = open_waiter(space, "go", 0);
            for (step_post(); shmsync_sem_wait(sem, FOREVER) == 0; step_post())
                open_atomic(space, "a", 0);
        }
        step_await(i + 1);
    }
    return go;
}

static void members_end(uint32_t count)
{
    for (uint32_t i = 0; i < count; i++)
        child_kill(pids[i]);
    rig_close_all();
    daemon_stop(SIGTERM);
    rig_destroy();
}

static int64_t members_cpu(uint32_t count)
{
    int64_t total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += process_cpu(pids[i]);
    return total;
}

static void idling(void)
{
    members_start(1000);
    daemon_stop(SIGKILL);
    sleep_for(SECOND);

    int64_t cpu = members_cpu(1000);
    int64_t start = clock_now();
    sleep_for(IDLING);
    sample(100.0 * (double)(members_cpu(1000) - cpu) / (double)(clock_now() - start));
    daemon_start();
    members_end(1000);
}

static void deaths(uint32_t bystanders)
{
    shmsync_sem *sems[DEATHS];
    pid_t victims[DEATHS];

    members_start(bystanders);
    shmsync_space *space = member();
    for (uint32_t i = 0; i < DEATHS; i++) {
        char name[32];
        snprintf(name, sizeof(name), "victim%u", i);
        CHILD(victims[i]) {
            open_signaler(member(), name, 1, 0);
            step_post();
            child_park();
        }
        step_await(bystanders + i + 1);
        sems[i] = open_waiter(space, name, 0);
    }

    daemon_stop(SIGKILL);
    for (uint32_t i = 0; i < DEATHS; i++) {
        sleep_for((100 + 7 * i) * MILLISECOND);
        int64_t start = clock_now();
        OK(kill(victims[i], SIGKILL));
        CHECK_EQ(shmsync_sem_wait(sems[i], FOREVER), SHMSYNC_EPEERDIED);
        sample((double)(clock_now() - start));
        child_reap(victims[i]);
    }
    daemon_start();
    members_end(bystanders);
}

static void deaths_among_few_and_many(void)
{
    pid_t pid;

    CHILD(pid)
        deaths(0);
    child_join(pid);
    steps_reset();
    deaths(1000);
}

static void restarts(uint32_t count)
{
    shmsync_sem *go = members_start(count);

    for (uint32_t round = 2; round < 5; round++) {
        sleep_for(500 * MILLISECOND);
        int64_t start = clock_now();
        daemon_restart();
        OK(shmsync_sem_signal(go));
        step_await(round * count);
        sample((double)(clock_now() - start));
    }
    members_end(count);
}

static void restarts_large(void)
{
    restarts(MEMBERS_MAX);
}

static void restarts_small(void)
{
    restarts(MEMBERS_MAX / 4);
}

const struct row outage_rows[] = {
    {
        .name = "Outage: CPU of 1,000 idle members",
        .unit = "% of a core",
        .rounds = 1,
        .subject = {"shmsync", idling},
        .limit = 3,
    },
    {
        .name = "Outage: SIGKILL of a signaler until its waiter returns",
        .rounds = 1,
        .subject = {"shmsync", deaths_among_few_and_many},
        .limit = 250 * MILLISECOND,
        .limit_on_max = true,
    },
    {
        .name = "Outage: SIGKILL of the daemon until the next has served every member",
        .rounds = 2,
        .subject = {"4,000 members", restarts_large},
        .references = {{"1,000 members", restarts_small}},
        .at_most = 5,
    },
    {0},
};
