/* Waiters that have gone to sleep: what they cost, and how soon they wake. */
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "tests/bench/bench.h"

#define SLEEPERS_MAX 8

/* The signaler's side and the waiters' side of one mechanism. */
struct mechanism {
    void (*open)(int waiter); /* -1 for the signaler */
    void (*signal)(int waiters);
    void (*wait)(int waiter);
    void (*after_wait)(void); /* optional, and not timed */
};

static struct {
    _Alignas(128) _Atomic int64_t signalled_at;
    _Alignas(128) _Atomic int woken;
    _Atomic int answered;
    struct {
        _Alignas(128) sem_t sem;
    } posix[SLEEPERS_MAX];
} * shared;

static shmsync_sem *sem;
static shmsync_poller *poller;
static int event_fd;
static int epoll_fd;

static void ours_open(int waiter)
{
    sem = waiter < 0 ? open_signaler(member(), "s", 1, 0) : open_waiter(member(), "s", 0);
}

static void ours_signal(int waiters)
{
    (void)waiters;
    OK(shmsync_sem_signal(sem));
}

static void ours_wait(int waiter)
{
    (void)waiter;
    OK(shmsync_sem_wait(sem, FOREVER));
}

static shmsync_channel *channel;

static void channel_open(int waiter)
{
    OK(waiter < 0 ? shmsync_channel_open_writer(member(), "c", 1, NULL, 0, &channel)
                  : shmsync_channel_open_reader(member(), "c", 0, 0, &channel));
}

static void channel_send(int waiters)
{
    OK(shmsync_channel_send(channel, &waiters, sizeof(waiters), FOREVER));
}

static void channel_recv(int waiter)
{
    OK(shmsync_channel_recv(channel, &waiter, sizeof(waiter), &(size_t){0}, FOREVER));
}

static void posix_open(int waiter)
{
    if (waiter >= 0)
        OK(sem_init(&shared->posix[waiter].sem, true, 0));
}

static void posix_signal(int waiters)
{
    for (int i = 0; i < waiters; i++)
        OK(sem_post(&shared->posix[i].sem));
}

static void posix_wait(int waiter)
{
    OK(sem_wait(&shared->posix[waiter].sem));
}

static void epoll_watch(int fd)
{
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    OK(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}));
}

static void epoll_sleep(int waiter)
{
    (void)waiter;
    CHECK_EQ(epoll_wait(epoll_fd, &(struct epoll_event){0}, 1, -1), 1);
}

static void poller_rearm(void)
{
    struct epoll_event ready;
    shmsync_event event;

    OK(shmsync_sem_wait_async(sem, poller, 0));
    while (epoll_wait(epoll_fd, &ready, 1, 0) && shmsync_poller_next(poller, &event))
        OK(shmsync_sem_wait_async(sem, poller, 0));
}

static void poller_open(int waiter)
{
    if (waiter < 0) {
        ours_open(waiter);
        return;
    }
    shmsync_space *space = member();
    sem = open_waiter(space, "s", 0);
    poller = open_poller(space);
    epoll_watch(shmsync_poller_fd(poller));
    poller_rearm();
}

static void poller_after_wait(void)
{
    shmsync_event event;
    CHECK(shmsync_poller_next(poller, &event) == 1 && event.result == 0);
    poller_rearm();
}

static void eventfd_open(int waiter)
{
    if (waiter >= 0)
        epoll_watch(event_fd);
}

static void eventfd_signal(int waiters)
{
    OK(eventfd_write(event_fd, (eventfd_t)waiters));
}

static void eventfd_after_wait(void)
{
    OK(eventfd_read(event_fd, &(eventfd_t){0}));
}

static const struct mechanism ours = {ours_open, ours_signal, ours_wait, NULL};
static const struct mechanism messages = {channel_open, channel_send, channel_recv, NULL};
static const struct mechanism posix = {posix_open, posix_signal, posix_wait, NULL};
static const struct mechanism polled = {poller_open, ours_signal, epoll_sleep, poller_after_wait};
static const struct mechanism event = {eventfd_open, eventfd_signal, epoll_sleep,
                                       eventfd_after_wait};

struct schedule {
    int waiters;
    int signals;
    int64_t period;
    bool cpu_time; /* sample the waiter's CPU time, and not how soon the last one wakes */
};

static void waiter_run(const struct mechanism *mechanism, struct schedule schedule, int waiter)
{
    mechanism->open(waiter);
    step_post();

    /* One sample covers the whole run, so that an occasional spin cannot hide behind a median. */
    int64_t cpu_before = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    for (int signal = 0; signal < schedule.signals; signal++) {
        mechanism->wait(waiter);
        if (++shared->woken < (signal + 1) * schedule.waiters)
            continue;
        if (!schedule.cpu_time)
            sample((double)(clock_now() - shared->signalled_at));
        if (mechanism->after_wait)
            mechanism->after_wait();
        shared->answered++;
    }
    if (schedule.cpu_time)
        sample((double)(clock_read(CLOCK_PROCESS_CPUTIME_ID) - cpu_before) / schedule.signals);
    step_await((uint32_t)schedule.waiters + 1);
}

static void wake_sleepers(const struct mechanism *mechanism, struct schedule schedule)
{
    pid_t pids[SLEEPERS_MAX];

    shared = shared_alloc(sizeof(*shared));
    event_fd = eventfd(0, EFD_CLOEXEC);
    for (int waiter = 0; waiter < schedule.waiters; waiter++) {
        CHILD(pids[waiter]) {
            pin(0, schedule.waiters == 1 ? 1 : waiter % 2);
            waiter_run(mechanism, schedule, waiter);
        }
    }
    pin(0, 0);
    mechanism->open(-1);
    step_await((uint32_t)schedule.waiters);

    for (int signal = 0; signal <= schedule.signals; signal++) {
        do
            sleep_for(schedule.period);
        while (shared->answered < signal);
        shared->signalled_at = clock_now();
        if (signal < schedule.signals)
            mechanism->signal(schedule.waiters);
    }
    step_post();
    children_join(pids, (size_t)schedule.waiters);
}

#define SETTING(name, mechanism, ...)                                \
    static void name(void)                                           \
    {                                                                \
        wake_sleepers(&(mechanism), (struct schedule){__VA_ARGS__}); \
    }

SETTING(ours_idling, ours, 1, 200, 10 * MILLISECOND, true)
SETTING(channel_idling, messages, 1, 200, 10 * MILLISECOND, true)
SETTING(posix_idling, posix, 1, 200, 10 * MILLISECOND, true)
SETTING(ours_crowd, ours, 8, 200, 2 * MILLISECOND, false)
SETTING(posix_crowd, posix, 8, 200, 2 * MILLISECOND, false)
SETTING(poller_epoll, polled, 1, 200, 2 * MILLISECOND, false)
SETTING(eventfd_epoll, event, 1, 200, 2 * MILLISECOND, false)

const struct row sleeper_rows[] = {
    {
        .name = "Waiter's CPU time for each signal, at one every 10 ms",
        .rounds = 5,
        .subject = {"shmsync", ours_idling},
        .references = {{"sem_t", posix_idling}},
        .at_most = 1.5,
    },
    {
        .name = "Messages: a receiver's CPU time for each, at one every 10 ms",
        .rounds = 5,
        .subject = {"shmsync", channel_idling},
        .references = {{"sem_t", posix_idling}},
        .at_most = 1.5,
    },
    {
        .name = "One signaler waking 8 sleepers",
        .rounds = 5,
        .subject = {"shmsync", ours_crowd},
        .references = {{"8 sem_t", posix_crowd}},
        .at_most = 1.0,
    },
    {
        .name = "Signal until epoll returns",
        .rounds = 5,
        .subject = {"shmsync", poller_epoll},
        .references = {{"eventfd", eventfd_epoll}},
        .at_most = 2.5,
    },
    {0},
};
