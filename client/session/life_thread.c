#include "client/session/life_thread.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "client/base/thread.h"
#include "client/core/backup.h"
#include "client/core/handle.h"
#include "shm/life.h"

#define ARMING_FAILED 1U /* no armed value lacks FUTEX_WAITERS */
#define FIRST_HURRY (50 * MILLISECOND)
#define HANGUP_POLL (50 * MILLISECOND)

static uint32_t life_arm(struct life_thread *own, struct member_cell *cell)
{
    uint32_t armed = life_enlist(&own->list, &cell->life);
    if (!armed)
        return ARMING_FAILED;

    atomic_store(&cell->patrols, true);
    atomic_store(&cell->life, armed);
    return armed;
}

/* Whether a sleep for POLLRDHUP alone ends when the peer closes. Under gVisor it does not. */
static bool hangups_wake(void)
{
    static _Atomic bool proven;
    struct epoll_event event = {.events = EPOLLRDHUP};
    int ends[2] = {-1, -1};

    if (atomic_load(&proven))
        return true;
    AUTO_CLOSE int epoll = epoll_create1(EPOLL_CLOEXEC);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return false;
    AUTO_CLOSE int watched = ends[0];
    epoll_ctl(epoll, EPOLL_CTL_ADD, watched, &event);
    close(ends[1]);
    if (epoll_wait(epoll, &event, 1, 0) == 1)
        atomic_store(&proven, true);
    return atomic_load(&proven);
}

static bool is_in_outage(const struct link *link)
{
    return !atomic_load(&link->stopped) && !atomic_load(&link->rejected) && !link_is_up(link);
}

static void life_thread_go_round(shmsync_space *space, uint32_t returns)
{
    struct patrol *patrol = &space->arena->patrol;

    patrol_go_round(space->catalog, space->arena);
    if (returns != atomic_load(&patrol->returns))
        patrol_dismiss(patrol); /* the round has undone the daemon's */

    /* A lone member looks for a daemon rarely, and that of 0.1 would let in wakers of 0.1. */
    if (atomic_load(&patrol->alive) == 1 &&
        (atomic_fetch_and(&space->link.features, ~(uint32_t)FEATURE_HINTS) & FEATURE_HINTS))
        handles_wake(space);
}

/* Returns when the outage is over for this member; shm/patrol.h says what it does until then. */
static void life_thread_patrol(shmsync_space *space)
{
    struct patrol *patrol = &space->arena->patrol;
    struct link *link = &space->link;
    uint32_t returns = atomic_load(&patrol->returns);
    int64_t hurry = FIRST_HURRY;
    bool recalled = false;

    for (;;) {
        uint32_t armed = atomic_load(&patrol->word);
        if (!is_in_outage(link))
            break;

        int64_t now = clock_now();
        recalled = returns != atomic_load(&patrol->returns);
        returns = atomic_load(&patrol->returns);
        bool on_turn = !recalled && patrol_take_turn(patrol, now);
        if ((recalled || on_turn) && link_reconnect(link))
            break;
        if (on_turn && is_in_outage(link))
            life_thread_go_round(space, returns);

        /* A daemon that is being restarted is usually back soon. */
        int64_t until = patrol_next_turn(patrol, space->member, now);
        if ((recalled || on_turn) && now + hurry < until) {
            until = now + hurry;
            hurry *= 2;
        }
        futex_wait(&patrol->word, armed, 1U << space->tone, until);
    }
    /* The daemon of 0.1 does not say that it is back. */
    if (!recalled && link_is_up(link) && returns == atomic_load(&patrol->returns))
        patrol_dismiss(patrol);
}

static void life_thread_serve(shmsync_space *space, bool must_poll)
{
    struct life_thread *own = &space->life_thread;
    struct link *link = &space->link;
    bool woke_few = true;
    int64_t pause = 0;

    while (!atomic_load(&link->stopped)) {
        bool joined = atomic_load(&own->joined);
        if (joined && is_in_outage(link)) {
            atomic_store(&link->alert_word, &space->arena->patrol.word);
            life_thread_patrol(space);
            atomic_store(&link->alert_word, NULL);
            continue;
        }

        /* Under an older daemon, waits must leave the lines and their subscriptions. */
        bool wakes_few = !joined || (atomic_load(&link->features) & FEATURE_HINTS);
        bool rejected = atomic_load(&link->rejected);
        if (rejected || (woke_few && !wakes_few))
            handles_wake(space);
        woke_few = wakes_few;

        bool connected = joined && !rejected;
        pause = connected && !backups_serve(space) ? link_backoff(pause) : 0;

        /* Replies on the socket are for other threads, and do not wake this one. */
        struct pollfd events[] = {
            {.fd = link->alert_fd, .events = POLLIN},
            {.fd = connected ? link->fd : -1, .events = POLLRDHUP},
        };
        eventfd_t alerts;
        int64_t timeout = pause ?: connected && must_poll ? HANGUP_POLL : 0;
        poll(events, COUNT_OF(events), timeout ? (int)(timeout / MILLISECOND) : -1);
        eventfd_read(link->alert_fd, &alerts);
    }
}

static void *life_thread_run(void *argument)
{
    shmsync_space *space = argument;
    bool must_poll = !hangups_wake();

    prctl(PR_SET_NAME, "shmsync");
    thread_report(&space->life_thread.life, life_arm(&space->life_thread, space->cell));
    life_thread_serve(space, must_poll);
    return NULL;
}

int life_thread_start(shmsync_space *space)
{
    struct life_thread *own = &space->life_thread;

    int result = thread_start(&own->thread, life_thread_run, space, &own->life);
    if (result < 0)
        return result;
    own->started = true;

    if (atomic_load(&own->life) == ARMING_FAILED)
        return FAIL(SHMSYNC_ESYSTEM, "the kernel refused a robust futex list; allow the system "
                                     "call set_robust_list in this sandbox");
    return 0;
}

void life_thread_stop(shmsync_space *space, uint32_t end)
{
    if (!space->life_thread.started)
        return;
    atomic_store(&space->link.leaving, true);
    life_end(space->cell, atomic_load(&space->life_thread.life), end);
    link_stop(&space->link);
    pthread_join(space->life_thread.thread, NULL);
}
