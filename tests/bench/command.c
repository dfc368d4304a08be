/* What `shmsync why` and `shmsync metrics` cost beside 1,000 members and 100,000 semaphores. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "tests/bench/bench.h"

#define MEMBERS 1000
#define OBJECTS_EACH 100
#define KIB 1024.0

static struct rusage command_measure(const char *command)
{
    struct rusage usage;
    int status;
    pid_t pid;

    CHILD(pid) {
        CHECK(dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO) >= 0);
        OK(execl(program("shmsync"), "shmsync", command, NULL));
    }
    CHECK_EQ(wait4(pid, &status, 0, &usage), pid);
    CHECK_EQ(status, 0);
    return usage;
}

/* Runs both commands against a daemon of their own, in whose space nobody waits. */
static void commands_sample(uint32_t members, double (*measure)(struct rusage, uint32_t objects))
{
    pid_t pids[MEMBERS];

    rig_create();
    daemon_start();
    for (uint32_t i = 0; i < members; i++) {
        CHILD(pids[i]) {
            shmsync_space *space = member();
            for (int layer = 0; layer < OBJECTS_EACH; layer++) {
                char name[64];
                snprintf(name, sizeof(name), "worker%u/layer%d", i, layer);
                open_signaler(space, name, 1, SHMSYNC_TRANSIENT);
            }
            step_post();
            child_park();
        }
        step_await(i + 1);
    }

    sample(measure(command_measure("why"), members * OBJECTS_EACH));
    sample(measure(command_measure("metrics"), members * OBJECTS_EACH));

    for (uint32_t i = 0; i < members; i++)
        child_kill(pids[i]);
    daemon_stop(SIGTERM);
    rig_destroy();
}

static double peak_memory(struct rusage usage, uint32_t objects)
{
    (void)objects;
    return (double)usage.ru_maxrss / KIB;
}

static double time_each(struct rusage usage, uint32_t objects)
{
    struct timeval time;
    timeradd(&usage.ru_utime, &usage.ru_stime, &time);
    return (double)(time.tv_sec * SECOND + time.tv_usec * MICROSECOND) / objects;
}

static void memory_large(void)
{
    commands_sample(MEMBERS, peak_memory);
}

static void time_large(void)
{
    commands_sample(MEMBERS, time_each);
}

static void time_small(void)
{
    commands_sample(MEMBERS / 10, time_each);
}

const struct row command_rows[] = {
    {
        .name = "Command: `why` and `metrics` at 100,000 objects, peak memory",
        .unit = "MiB",
        .rounds = 1,
        .subject = {"shmsync", memory_large},
        .limit = 16,
        .limit_on_max = true,
    },
    {
        .name = "Command: `why` and `metrics` at 100,000 objects, CPU time for each object",
        .rounds = 3,
        .subject = {"100,000 objects", time_large},
        .references = {{"10,000 objects", time_small}},
        .at_most = 2,
    },
    {0},
};
