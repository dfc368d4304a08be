/* What waiting costs when there is a great deal of it. */
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>

#include "tests/bench/bench.h"

#define CROWD 1000
#define HOLD (200 * MICROSECOND)
#define SIGNALS 200
#define BATCH 200
#define BATCHES 40
#define VOLUNTARY "voluntary_ctxt_switches:"

static pid_t pids[CROWD];

/* ---- Each of 1,000 processes takes one lock once, and holds it for a short sleep ---- */

struct herd {
    _Atomic long sleeps;
    _Atomic int64_t cpu;
};

static long thread_sleeps(void)
{
    struct rusage usage;
    OK(getrusage(RUSAGE_THREAD, &usage));
    return usage.ru_nvcsw;
}

static int take(shmsync_lock *lock, pthread_mutex_t *mutex)
{
    return lock ? shmsync_lock_acquire(lock, FOREVER, NULL) : pthread_mutex_lock(mutex);
}

static int give(shmsync_lock *lock, pthread_mutex_t *mutex)
{
    return lock ? shmsync_lock_release(lock, 0) : pthread_mutex_unlock(mutex);
}

/* The figures are those of the two calls. Each process then leaves, while the rest still wait. */
static struct herd *herd_run(bool ours)
{
    struct herd *herd = shared_alloc(sizeof(*herd));
    pthread_mutex_t *mutex = robust_mutex_new();
    shmsync_lock *gate = ours ? open_lock(member(), "l", 1) : NULL;

    OK(take(gate, mutex));
    for (uint32_t i = 0; i < CROWD; i++) {
        CHILD(pids[i]) {
            shmsync_lock *lock = ours ? open_lock(member(), "l", 1) : NULL;
            step_post();
            long sleeps = thread_sleeps();
            int64_t start = clock_read(CLOCK_THREAD_CPUTIME_ID);
            OK(take(lock, mutex));
            herd->cpu += clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
            herd->sleeps += thread_sleeps() - sleeps;
            sleep_for(HOLD);
            start = clock_read(CLOCK_THREAD_CPUTIME_ID);
            OK(give(lock, mutex));
            herd->cpu += clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
        }
        step_await(i + 1);
    }
    sleep_for(100 * MILLISECOND);
    OK(give(gate, mutex));
    children_join(pids, CROWD);
    return herd;
}

static void herd_sleeps(void)
{
    sample((double)herd_run(true)->sleeps / CROWD);
}

static void herd_cpu(void)
{
    sample((double)herd_run(true)->cpu / CROWD);
}

static void herd_cpu_of_a_mutex(void)
{
    sample((double)herd_run(false)->cpu / CROWD);
}

/* ---- One poller with many waits pending ---- */

enum phase {
    STARTING,
    COMPLETING,
    CANCELLING,
};

static shmsync_sem *sem_numbered(shmsync_space *space, uint32_t number)
{
    char name[32];
    shmsync_sem *sem;

    snprintf(name, sizeof(name), "s%u", number);
    OK(shmsync_sem_open_signaler(space, name, SHMSYNC_ANYONE, SHMSYNC_TRANSIENT, &sem));
    return sem;
}

/* Half of the waits are on a semaphore each, and the rest are for distant counts of one. */
static void pending_run(uint32_t pending, enum phase timed)
{
    shmsync_space *space = member();
    shmsync_poller *poller = open_poller(space);
    shmsync_sem *common = sem_numbered(space, 0);
    shmsync_sem *own[BATCH / 2];
    shmsync_event event;

    for (uint32_t i = 1; i <= pending; i++)
        OK(shmsync_sem_wait_value_async(i % 2 ? sem_numbered(space, i) : common, UINT32_MAX - i,
                                        poller, (uint64_t)i * GOLDEN_RATIO));
    for (uint32_t i = 0; i < BATCH / 2; i++)
        own[i] = sem_numbered(space, pending + 1 + i);

    for (uint64_t batch = 0; batch < BATCHES; batch++) {
        int64_t times[] = {clock_now(), 0, 0};
        for (uint64_t i = 0; i < BATCH; i++) {
            uint64_t target = i % 2 ? batch + 1 : batch * BATCH / 2 + i / 2 + 1;
            OK(shmsync_sem_wait_value_async(i % 2 ? own[i / 2] : common, target, poller, i));
            OK(shmsync_poller_next(poller, &event));
        }
        times[1] = clock_now();
        for (uint64_t i = 0; i < BATCH; i++) {
            if (timed == CANCELLING) {
                OK(shmsync_poller_cancel(poller, i));
            } else {
                OK(shmsync_sem_signal(i % 2 ? own[i / 2] : common));
                CHECK(shmsync_poller_next(poller, &event) == 1 && event.tag == i);
            }
            OK(shmsync_poller_next(poller, &event));
        }
        times[2] = clock_now();
        sample((double)(timed == STARTING ? times[1] - times[0] : times[2] - times[1]) / BATCH);
    }
}

#define AT_TWO_SIZES(name, phase)  \
    static void name##_large(void) \
    {                              \
        pending_run(10000, phase); \
    }                              \
    static void name##_small(void) \
    {                              \
        pending_run(1000, phase);  \
    }

AT_TWO_SIZES(starting, STARTING)
AT_TWO_SIZES(completing, COMPLETING)
AT_TWO_SIZES(cancelling, CANCELLING)

/* ---- 1,000 members, whose event loops wait for a semaphore each and a common one ---- */

static _Noreturn void event_loop(uint32_t number)
{
    shmsync_space *space = member();
    shmsync_poller *poller = open_poller(space);
    shmsync_sem *sem = sem_numbered(space, number);
    struct pollfd readable = {.fd = shmsync_poller_fd(poller), .events = POLLIN};
    shmsync_event event;

    OK(shmsync_sem_wait_async(open_waiter(space, "shutdown", 0), poller, 0));
    for (;;) {
        OK(shmsync_sem_wait_async(sem, poller, 0));
        OK(shmsync_poller_next(poller, &event));
        step_post();
        while (!shmsync_poller_next(poller, &event))
            poll(&readable, 1, -1);
    }
}

static long crowd_sleeps(void)
{
    long sleeps = 0;
    for (uint32_t i = 0; i < CROWD; i++)
        sleeps += process_sum(pids[i], VOLUNTARY) - process_sum(pids[i], "non" VOLUNTARY);
    return sleeps;
}

static void async_signals(void)
{
    shmsync_space *space = member();

    for (uint32_t i = 0; i < CROWD; i++) {
        CHILD(pids[i])
            event_loop(i);
        step_await(i + 1);
    }
    sleep_for(100 * MILLISECOND);
    long before = crowd_sleeps();
    for (uint32_t i = 0; i < SIGNALS; i++) {
        OK(shmsync_sem_signal(sem_numbered(space, i * 7919 % CROWD)));
        step_await(CROWD + i + 1);
        sleep_for(MILLISECOND);
    }
    sample((double)(crowd_sleeps() - before) / SIGNALS);
    for (uint32_t i = 0; i < CROWD; i++)
        child_kill(pids[i]);
}

/* ---- The daemon's CPU time for a status of many spaces ---- */

static void statuses(uint32_t spaces)
{
    char path[PATH_MAX];

    rig_create();
    snprintf(path, sizeof(path), "%s/shmsyncd.json", rig_dir);
    FILE *file = fopen(path, "we");
    CHECK(file && fputs("{\"quotas\": {\"spaces\": 4096}}", file) >= 0 && fclose(file) == 0);
    daemon_config = path;
    daemon_start();

    for (uint32_t i = 0; i < spaces; i++) {
        char name[32];
        snprintf(name, sizeof(name), "job%u", i);
        open_atomic(attach_with(name, (shmsync_options){0}), "kept", SHMSYNC_PERSIST);
        rig_close_all();
    }
    for (int i = 0; i < 20; i++) {
        int64_t start = process_cpu(daemon_pid);
        CHECK(status_read_whole() > spaces * (size_t)100);
        sleep_for(MILLISECOND);
        sample((double)(process_cpu(daemon_pid) - start));
    }
    daemon_stop(SIGTERM);
    unlink(path);
    rig_destroy();
}

static void statuses_large(void)
{
    statuses(2500);
}

static void statuses_small(void)
{
    statuses(1000);
}

#define PENDING(title, run)                                             \
    {                                                                   \
        .name = "Crowd: " title " an async wait", .rounds = 5,          \
        .subject = {"10,000 pending", run##_large},                     \
        .references = {{"1,000 pending", run##_small}}, .at_most = 1.5, \
    }

const struct row crowd_rows[] = {
    {
        .name = "Crowd: sleeps for each acquisition of a lock, at 1,000 waiters",
        .unit = "sleeps",
        .rounds = 3,
        .subject = {"shmsync", herd_sleeps},
        .limit = 4,
    },
    {
        .name = "Crowd: CPU time for each acquisition of a lock, at 1,000 waiters",
        .rounds = 5,
        .subject = {"shmsync", herd_cpu},
        .references = {{"robust pthread_mutex", herd_cpu_of_a_mutex}},
        .at_most = 2,
    },
    PENDING("starting", starting),
    PENDING("completing", completing),
    PENDING("cancelling", cancelling),
    {
        .name = "Crowd: an async signal, where 1,000 members have pollers",
        .unit = "sleeps",
        .rounds = 1,
        .subject = {"shmsync", async_signals},
        .limit = 3,
    },
    {
        .name = "Crowd: the daemon's CPU time for a status of many spaces",
        .rounds = 3,
        .subject = {"2,500 spaces", statuses_large},
        .references = {{"1,000 spaces", statuses_small}},
        .at_most = 3,
    },
    {0},
};
