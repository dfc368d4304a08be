/*
 * Hears of every death in the space, including those that no wait depends on. It is never killed,
 * so it also keeps the space's objects alive, and is a member under every daemon of the run.
 */
#include <poll.h>

#include "tests/soak/worker.h"

#define POLL_MILLISECONDS 2 /* it has roll calls to answer */

static void start(struct worker *worker)
{
    OK(shmsync_poller_watch_members(worker->poller, 0));
}

static void step(struct worker *worker)
{
    struct pollfd readable = {.fd = shmsync_poller_fd(worker->poller), .events = POLLIN};
    shmsync_event event;
    int result;

    poll(&readable, 1, POLL_MILLISECONDS);
    while ((result = shmsync_poller_next(worker->poller, &event)) == 1) {
        OK(event.result);
        uint32_t life = life_find(event.member.label, event.member.pid);
        if (event.change == SHMSYNC_MEMBER_DIED || event.change == SHMSYNC_MEMBER_GONE)
            CHECK_EQ(ledger_check_death(), life);
    }
    OK(result);
}

const struct load watch_load = {
    .name = "watch", .ranks = 1, .spared = true, .start = start, .step = step};
