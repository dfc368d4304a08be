#include "daemon/base/watch.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <uv.h>

#include "daemon/base/marks.h"
#include "daemon/base/process.h"
#include "shm/life.h"

#ifdef __SANITIZE_THREAD__
#define STACK_SIZE ((size_t)2 << 20) /* the sanitizer keeps a thread's state there */
#else
#define STACK_SIZE ((size_t)256 << 10) /* with its guard page; aarch64 asks for 128 KiB */
#endif

#define WAKE_TIME (130 * MICROSECOND) /* what an idle core of a virtual machine may take */
#define MARK_POLL (20 * MILLISECOND)

struct report {
    struct watch *watch;
    STAILQ_ENTRY(report) link;
};

struct watch {
    _Atomic uint32_t *life;
    uint32_t armed;
    int32_t pid;
    int lock_fd;
    void *context; /* the loop's alone */
    struct report marked;
    struct report unlocked;
    pthread_t thread;
    void *stack; /* its own: the C library would keep megabytes of them after their threads */
    uv_work_t burial;
};

static struct {
    void (*marked)(void *context);
    void (*unlocked)(void *context);
    bool must_poll; /* the kernel may mark a word and wake nobody */
    uv_async_t async;
    pthread_mutex_t mutex;
    STAILQ_HEAD(, report) reports;
    pthread_t loop;
    _Atomic bool loop_diverted;
    cpu_set_t loop_cpus; /* where it may run otherwise */
} watches = {
    .mutex = PTHREAD_MUTEX_INITIALIZER,
    .reports = STAILQ_HEAD_INITIALIZER(watches.reports),
};

static void report_post(struct report *report)
{
    pthread_mutex_lock(&watches.mutex);
    STAILQ_INSERT_TAIL(&watches.reports, report, link);
    pthread_mutex_unlock(&watches.mutex);
    uv_async_send(&watches.async);
}

/* Keeps the loop off this thread's core, or else on it. Returns false if it changes nothing. */
static bool loop_divert(bool away)
{
    cpu_set_t cpus;
    bool done = false;

    CPU_ZERO(&cpus);
    CPU_SET((size_t)sched_getcpu(), &cpus);
    pthread_mutex_lock(&watches.mutex);
    if (away != watches.loop_diverted &&
        (!away || pthread_getaffinity_np(watches.loop, sizeof(cpus), &watches.loop_cpus) == 0)) {
        CPU_AND(&cpus, &cpus, &watches.loop_cpus);
        if (away)
            CPU_XOR(&cpus, &cpus, &watches.loop_cpus);
        done = pthread_setaffinity_np(watches.loop, sizeof(cpus), &cpus) == 0;
        watches.loop_diverted |= done;
    }
    pthread_mutex_unlock(&watches.mutex);
    return done;
}

/*
 * A dying process keeps a core busy while it frees its memory, and a loop that wakes behind it
 * waits for the next tick. That core is often this thread's, so the loop is sent elsewhere first.
 * If it does not run there at once, it is given this one. It is free again when it takes the
 * report.
 */
static void report_post_death(struct report *report)
{
    bool diverted = loop_divert(true);

    report_post(report);
    if (!diverted)
        return;
    for (int64_t end = clock_now() + WAKE_TIME; watches.loop_diverted && clock_now() < end;)
        cpu_relax();
    loop_divert(false);
}

static struct report *report_take(void)
{
    pthread_mutex_lock(&watches.mutex);
    if (watches.loop_diverted)
        pthread_setaffinity_np(watches.loop, sizeof(watches.loop_cpus), &watches.loop_cpus);
    watches.loop_diverted = false;

    struct report *report = STAILQ_FIRST(&watches.reports);
    if (report)
        STAILQ_REMOVE_HEAD(&watches.reports, link);
    pthread_mutex_unlock(&watches.mutex);
    return report;
}

static void *watch_run(void *argument)
{
    struct watch *watch = argument;

    /* A wake proves nothing. The wait ends when the kernel finds another value, or no page. */
    for (int result = 0; watch->life && (result == 0 || result == -EINTR || result == -ETIMEDOUT);)
        result = futex_wait(watch->life, watch->armed, FUTEX_EVERYONE,
                            watches.must_poll ? clock_now() + MARK_POLL : NEVER);
    if (watch->life && futex_wait(watch->life, LIFE_LEFT, FUTEX_EVERYONE, 0) == -EAGAIN) {
        process_await_ending(watch->pid); /* it did not leave, so it died */
        report_post_death(&watch->marked);
    } else {
        report_post(&watch->marked);
    }

    while (watch->lock_fd >= 0 && life_lock(watch->lock_fd, F_SETLKW) < 0 && errno == EINTR)
        continue;
    report_post(&watch->unlocked);
    return NULL;
}

static void watch_free(struct watch *watch)
{
    if (watch->stack != MAP_FAILED)
        munmap(watch->stack, STACK_SIZE);
    free(watch);
}

/* The thread has made its last report, but may not have a core to end on. */
static void bury(uv_work_t *work)
{
    struct watch *watch = work->data;
    pthread_join(watch->thread, NULL);
}

static void on_buried(uv_work_t *work, int status)
{
    (void)status;
    watch_free(work->data);
}

static void on_reports(uv_async_t *async)
{
    (void)async;
    for (struct report *report; (report = report_take());) {
        struct watch *watch = report->watch;
        bool last = report == &watch->unlocked;

        if (watch->context)
            (last ? watches.unlocked : watches.marked)(watch->context);
        if (last) {
            fd_close(&watch->lock_fd);
            watch->burial.data = watch;
            uv_queue_work(uv_default_loop(), &watch->burial, bury, on_buried);
        }
    }
}

void watches_init(void (*marked)(void *context), void (*unlocked)(void *context))
{
    watches.loop = pthread_self();
    watches.must_poll = !marks_wake();
    watches.marked = marked;
    watches.unlocked = unlocked;
    uv_async_init(uv_default_loop(), &watches.async, on_reports);
}

static int thread_start(struct watch *watch)
{
    pthread_attr_t attributes;

    watch->stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (watch->stack == MAP_FAILED || mprotect(watch->stack, (size_t)getpagesize(), PROT_NONE) < 0)
        return errno;

    pthread_attr_init(&attributes);
    int error = pthread_attr_setstack(&attributes, watch->stack, STACK_SIZE);

    pthread_mutex_lock(&watches.mutex); /* the thread must not inherit a diversion */
    if (!error && watches.loop_diverted)
        error = pthread_attr_setaffinity_np(&attributes, sizeof(cpu_set_t), &watches.loop_cpus);
    if (!error)
        error = pthread_create(&watch->thread, &attributes, watch_run, watch);
    pthread_mutex_unlock(&watches.mutex);
    pthread_attr_destroy(&attributes);
    return error;
}

int watch_start(_Atomic uint32_t *life, uint32_t armed, int32_t pid, int *lock_fd, void *context,
                struct watch **out)
{
    struct watch *watch = malloc(sizeof(*watch));
    if (!watch)
        return ENOMEM;
    *watch = (struct watch){
        .life = life,
        .armed = armed,
        .pid = pid,
        .lock_fd = *lock_fd,
        .context = context,
        .marked.watch = watch,
        .unlocked.watch = watch,
    };

    int error = thread_start(watch);
    if (error) {
        watch_free(watch);
        return error;
    }

    *lock_fd = -1;
    *out = watch;
    return 0;
}

bool watch_is_unlocked(const struct watch *watch)
{
    return watch->lock_fd < 0 || life_lock(watch->lock_fd, F_SETLK) == 0;
}

void watch_abandon(struct watch *watch)
{
    if (watch)
        watch->context = NULL;
}
