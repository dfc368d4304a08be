/* Uncontended calls, each through its shared library. */
#include <pthread.h>
#include <semaphore.h>

#include "tests/bench/bench.h"

/* Rounds are short and many, because the speed of a virtual core changes by the millisecond. */
#define SAMPLE(body) SAMPLE_BATCHES(10, 10000, body)

static void signal_and_wait(void)
{
    shmsync_space *space = member();
    shmsync_sem *out = open_signaler(space, "s", 1, 0);
    shmsync_sem *in = open_waiter(space, "s", 0);
    SAMPLE(OK(shmsync_sem_signal(out)); OK(shmsync_sem_wait(in, FOREVER)))
}

static void post_and_wait(void)
{
    sem_t *sem = shared_alloc(sizeof(*sem));
    OK(sem_init(sem, true, 0));
    SAMPLE(OK(sem_post(sem)); OK(sem_wait(sem)))
}

static int publish_nothing(shmsync_once *once, void *arg)
{
    return shmsync_once_publish(once, arg, 0);
}

static void once_done(void)
{
    shmsync_once *once = open_once(member(), "o");
    SAMPLE(OK(shmsync_once_call(once, publish_nothing, NULL, FOREVER)))
}

static void do_nothing(void)
{
}

static void pthread_once_done(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    SAMPLE(OK(pthread_once(&once, do_nothing)))
}

static void lock_and_unlock(void)
{
    shmsync_lock *lock = open_lock(member(), "l", 1);
    uint32_t permit;
    SAMPLE(OK(shmsync_lock_acquire(lock, FOREVER, &permit)); OK(shmsync_lock_release(lock, permit)))
}

static void mutex_lock_and_unlock(void)
{
    pthread_mutex_t *mutex = robust_mutex_new();
    SAMPLE(OK(pthread_mutex_lock(mutex)); OK(pthread_mutex_unlock(mutex)))
}

static void doing(void)
{
    static const char *const peers[] = {"rank1", NULL};
    shmsync_space *space = member();
    uint64_t span;
    SAMPLE(OK(shmsync_doing_begin(space, "all-reduce 812", peers, &span));
           shmsync_doing_end(space, span))
}

static void read_clock_twice(void)
{
    SAMPLE(clock_now(); clock_now())
}

const struct row fast_path_rows[] = {
    {
        .name = "A `doing` span",
        .rounds = 21,
        .subject = {"shmsync", doing},
        .references = {{"two readings of the clock", read_clock_twice}},
        .limit = 100,
    },
    {
        .name = "Signal plus wait, uncontended",
        .rounds = 500,
        .subject = {"shmsync", signal_and_wait},
        .references = {{"sem_post plus sem_wait", post_and_wait}},
        .at_most = 0.8,
    },
    {
        .name = "A once that is already done",
        .rounds = 500,
        .subject = {"shmsync", once_done},
        .references = {{"pthread_once", pthread_once_done}},
        .at_most = 1.5,
    },
    {
        .name = "Lock plus unlock, uncontended",
        .rounds = 500,
        .subject = {"shmsync", lock_and_unlock},
        .references = {{"robust pthread_mutex", mutex_lock_and_unlock}},
        .at_most = 1.0,
    },
    {0},
};
