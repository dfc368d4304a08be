/* Locks and barriers among several processes on two cores. */
#include <fcntl.h>
#include <sys/file.h>

#include "tests/bench/bench.h"

#define PROCESSES_MAX 8
#define INTERVAL (20 * MILLISECOND)
#define INTERVALS 15

pthread_mutex_t *robust_mutex_new(void)
{
    pthread_mutex_t *mutex = shared_alloc(sizeof(pthread_mutex_t));
    pthread_mutexattr_t attributes;

    OK(pthread_mutexattr_init(&attributes));
    OK(pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
    OK(pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST));
    OK(pthread_mutex_init(mutex, &attributes));
    return mutex;
}

/* ---- Locks: each process takes the lock, adds 1 to a shared counter and releases it ---- */

static struct {
    _Alignas(128) volatile uint64_t counter;
    _Alignas(128) _Atomic bool stop;
} * contest;

#define CONTEND(acquire, release)                    \
    for (step_post(); !contest->stop; OK(release)) { \
        OK(acquire);                                 \
        contest->counter = contest->counter + 1;     \
    }

static pthread_mutex_t *mutex;

static void contend_shmsync(void)
{
    shmsync_lock *lock = open_lock(member(), "l", 1);
    CONTEND(shmsync_lock_acquire(lock, FOREVER, NULL), shmsync_lock_release(lock, 0))
}

static void contend_mutex(void)
{
    CONTEND(pthread_mutex_lock(mutex), pthread_mutex_unlock(mutex))
}

static void contend_flock(void)
{
    int fd = open(rig_dir, O_RDONLY | O_CLOEXEC);
    CONTEND(flock(fd, LOCK_EX), flock(fd, LOCK_UN))
}

/* A sample is an interval's length over the turns taken in it, so less is more throughput. */
static void lock_contest(void (*contend)(void), uint32_t processes)
{
    pid_t pids[PROCESSES_MAX];

    contest = shared_alloc(sizeof(*contest));
    mutex = robust_mutex_new();
    for (uint32_t i = 0; i < processes; i++) {
        CHILD(pids[i]) {
            pin(0, (int)i % 2);
            contend();
        }
    }
    step_await(processes);

    for (int interval = 0; interval < INTERVALS; interval++) {
        int64_t start = clock_now();
        uint64_t before = contest->counter;
        sleep_for(INTERVAL);
        uint64_t turns = contest->counter - before;
        sample((double)(clock_now() - start) / (double)MAX(turns, 1));
    }
    contest->stop = true;
    children_join(pids, processes);
}

/* ---- Barriers ---- */

static pthread_barrier_t *posix_barrier;

#define MEET(rank, batches, each, wait)                                \
    if ((rank) == 0) {                                                 \
        SAMPLE_BATCHES(batches, each, wait)                            \
    } else {                                                           \
        for (int round = 0; round < ((batches) + 1) * (each); round++) \
            (wait);                                                    \
    }

static void meet_shmsync(uint32_t rank, uint32_t ranks)
{
    shmsync_barrier *barrier = open_barrier(member(), "b", ranks, rank, 0);
    MEET(rank, 200, ranks > 2 ? 10 : 100, OK(shmsync_barrier_wait(barrier, FOREVER)))
}

static void meet_posix(uint32_t rank, uint32_t ranks)
{
    (void)ranks;
    MEET(rank, 200, 10, pthread_barrier_wait(posix_barrier))
}

static void barrier_meeting(void (*meet)(uint32_t rank, uint32_t ranks), uint32_t ranks)
{
    pthread_barrierattr_t attributes;
    pid_t pids[PROCESSES_MAX];

    posix_barrier = shared_alloc(sizeof(*posix_barrier));
    OK(pthread_barrierattr_init(&attributes));
    OK(pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED));
    OK(pthread_barrier_init(posix_barrier, &attributes, ranks));
    for (uint32_t rank = 0; rank < ranks; rank++) {
        CHILD(pids[rank]) {
            pin(0, (int)rank % 2);
            meet(rank, ranks);
        }
    }
    children_join(pids, ranks);
}

#define FOR_2_AND_8(run, part) \
    static void part##_2(void) \
    {                          \
        run(part, 2);          \
    }                          \
    static void part##_8(void) \
    {                          \
        run(part, 8);          \
    }

FOR_2_AND_8(lock_contest, contend_shmsync)
FOR_2_AND_8(lock_contest, contend_mutex)
FOR_2_AND_8(lock_contest, contend_flock)
FOR_2_AND_8(barrier_meeting, meet_shmsync)
FOR_2_AND_8(barrier_meeting, meet_posix)

const struct row contention_rows[] = {
    {
        .name = "Lock throughput, 2 processes (time for each turn)",
        .rounds = 5,
        .subject = {"shmsync", contend_shmsync_2},
        .references = {{"robust pthread_mutex", contend_mutex_2}, {"flock", contend_flock_2}},
        .faster_by = 1,
    },
    {
        .name = "Lock throughput, 8 processes (time for each turn)",
        .rounds = 5,
        .subject = {"shmsync", contend_shmsync_8},
        .references = {{"robust pthread_mutex", contend_mutex_8}, {"flock", contend_flock_8}},
        .faster_by = 1,
    },
    {
        .name = "Barrier, 2 processes on two cores",
        .rounds = 10,
        .subject = {"shmsync", meet_shmsync_2},
        .references = {{"pthread_barrier", meet_posix_2}},
        .faster_by = 20,
    },
    {
        .name = "Barrier, 8 processes on two cores",
        .rounds = 10,
        .subject = {"shmsync", meet_shmsync_8},
        .references = {{"pthread_barrier", meet_posix_8}},
        .at_most = 1.2,
    },
    {0},
};
