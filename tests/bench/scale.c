/* A space of 1,000 member processes and 100,000 open semaphores, beside one of a tenth the size. */
#include <stdio.h>
#include <sys/stat.h>

#include "tests/bench/bench.h"

#define MEMBERS 1000
#define OBJECTS_EACH 100
#define OPENS 2000
#define ATTACHES 300
#define DEATHS 40
#define KIB 1024.0

static struct {
    pid_t pids[MEMBERS];
    uint32_t count;
    shmsync_space *space;
} crowd;

static void semaphores_open(shmsync_space *space, const char *prefix, uint32_t owner, int count)
{
    for (int i = 0; i < count; i++) {
        char name[64];
        snprintf(name, sizeof(name), "%s%u/layer%d", prefix, owner, i);
        open_signaler(space, name, 1, SHMSYNC_TRANSIENT);
    }
}

/* Each measurement has a daemon of its own. */
static void crowd_gather(uint32_t count)
{
    rig_create();
    daemon_start();
    for (crowd.count = 0; crowd.count < count; crowd.count++) {
        CHILD(crowd.pids[crowd.count]) {
            semaphores_open(member(), "worker", crowd.count, OBJECTS_EACH);
            step_post();
            child_park();
        }
        step_await(crowd.count + 1);
    }
    crowd.space = member();
}

static void crowd_disperse(void)
{
    rig_close_all();
    while (crowd.count)
        child_kill(crowd.pids[--crowd.count]);
    EVENTUALLY(rig_regions("", NULL) == 0);
}

static void crowd_end(void)
{
    crowd_disperse();
    daemon_stop(SIGTERM);
    rig_destroy();
}

static void opens(void)
{
    pin(daemon_pid, 1);
    pin(0, 0);
    for (int i = 0; i < OPENS; i++) {
        char name[64];
        snprintf(name, sizeof(name), "worker%u/new%d", (uint32_t)i * 7919 % crowd.count, i);
        int64_t start = clock_now();
        open_waiter(crowd.space, name, 0);
        sample((double)(clock_now() - start));
    }
}

static void attaches(void)
{
    for (int i = 0; i < ATTACHES; i++) {
        int64_t start = clock_now();
        shmsync_space *space = member();
        sample((double)(clock_now() - start));
        CLOSE(space);
        sleep_for(MILLISECOND);
    }
}

/* From the kill until a waiter knows, or until it has the permit too, which is handed over last. */
static void death_time(uint32_t number, bool until_repaired)
{
    pid_t victim;

    steps_reset();
    CHILD(victim) {
        shmsync_space *space = member();
        CHECK(shmsync_lock_acquire(open_lock(space, "permit", 1), FOREVER, NULL) >= 0);
        semaphores_open(space, "victim", number, OBJECTS_EACH);
        step_post();
        child_park();
    }
    step_await(1);
    char name[64];
    snprintf(name, sizeof(name), "victim%u/layer0", number);
    shmsync_sem *sem = open_waiter(crowd.space, name, 0);
    shmsync_lock *lock = open_lock(crowd.space, "permit", 1);
    sleep_for(5 * MILLISECOND);

    int64_t start = clock_now();
    OK(kill(victim, SIGKILL));
    CHECK_EQ(shmsync_sem_wait(sem, FOREVER), SHMSYNC_EPEERDIED);
    if (until_repaired)
        CHECK_EQ(shmsync_lock_acquire(lock, FOREVER, NULL), SHMSYNC_OWNER_DIED);
    sample((double)(clock_now() - start));
    CLOSE(lock);
    CLOSE(sem);
    child_reap(victim);
}

static void repairs(void)
{
    for (uint32_t i = 0; i < DEATHS; i++)
        death_time(i, true);
}

static void deaths_during_status(void)
{
    pid_t reader;

    CHILD(reader) {
        for (;;)
            CHECK(status_read_whole() > (size_t)MEMBERS * OBJECTS_EACH * 100);
    }
    for (uint32_t i = 0; i < DEATHS; i++)
        death_time(i, false);
    child_kill(reader);
}

/* The regions count as RssShmem. */
static void daemon_memory(void)
{
    sample((double)(daemon_proc_sum("RssAnon:") + daemon_proc_sum("RssFile:")) / KIB);
}

static void memory_after_a_status(void)
{
    CHECK(status_read_whole() > (size_t)MEMBERS * OBJECTS_EACH * 100);
    daemon_memory();
}

static void memory_after_they_left(void)
{
    crowd_disperse();
    sleep_for(200 * MILLISECOND);
    daemon_memory();
}

static void restarts(void)
{
    for (int i = 0; i < 3; i++) {
        int64_t start = clock_now();
        daemon_restart();
        open_waiter(member(), "after", 0);
        sample((double)(clock_now() - start));
        sleep_for(500 * MILLISECOND);
    }
}

static double region_bytes;

static void region_count(const char *path)
{
    struct stat status;
    OK(stat(path, &status));
    region_bytes += (double)status.st_blocks * 512;
}

static void shared_memory(void)
{
    rig_regions("", region_count);
    sample(region_bytes / KIB / MAX(crowd.count * OBJECTS_EACH, 1));
}

#define AMONG(name, count, measure) \
    static void name(void)          \
    {                               \
        crowd_gather(count);        \
        measure();                  \
        crowd_end();                \
    }

AMONG(opens_large, MEMBERS, opens)
AMONG(opens_small, MEMBERS / 10, opens)
AMONG(attaches_large, MEMBERS, attaches)
AMONG(attaches_small, MEMBERS / 10, attaches)
AMONG(repairs_large, MEMBERS, repairs)
AMONG(repairs_small, MEMBERS / 10, repairs)
AMONG(memory_large, MEMBERS, memory_after_a_status)
AMONG(memory_fresh, 0, memory_after_they_left)
AMONG(memory_emptied, MEMBERS, memory_after_they_left)
AMONG(restarts_large, MEMBERS, restarts)
AMONG(space_empty, 0, shared_memory)
AMONG(semaphore_each, MEMBERS, shared_memory)
AMONG(status_large, MEMBERS, deaths_during_status)

#define AGAINST_A_TENTH(title, large, small)                                       \
    {                                                                              \
        .name = "Scale: " title, .rounds = 3, .subject = {"1,000 members", large}, \
        .references = {{"100 members", small}}, .at_most = 2,                      \
    }
#define AT_MOST(title, run, most, in)                                                    \
    {                                                                                    \
        .name = "Scale: " title, .unit = (in), .rounds = 1, .subject = {"shmsync", run}, \
        .limit = (most), .limit_on_max = true,                                           \
    }

const struct row scale_rows[] = {
    AGAINST_A_TENTH("an open", opens_large, opens_small),
    AGAINST_A_TENTH("an attach", attaches_large, attaches_small),
    AGAINST_A_TENTH("a death's repair", repairs_large, repairs_small),
    AT_MOST("the daemon's memory", memory_large, 64, "MiB"),
    AT_MOST("the daemon's memory with no members", memory_fresh, 4, "MiB"),
    AT_MOST("the daemon's memory when all those members have gone", memory_emptied, 4, "MiB"),
    AT_MOST("SIGKILL of the daemon until a new one has served an attach", restarts_large, SECOND,
            NULL),
    AT_MOST("an empty space in /dev/shm", space_empty, 256, "KiB"),
    AT_MOST("each semaphore, with a handle, in /dev/shm", semaphore_each, 1, "KiB"),
    AT_MOST("a death's report during a full status", status_large, 10 * MILLISECOND, NULL),
    {0},
};
