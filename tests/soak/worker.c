#include "tests/soak/worker.h"

#include <stdio.h>

#include "tests/support/test.h"

#define LONGEST_DAWDLE_NS 3000000

struct job_name job_name(uint32_t space_index)
{
    struct job_name name;
    snprintf(name.text, sizeof(name.text), "job%u", space_index);
    return name;
}

shmsync_space *worker_attach(const struct worker *worker, const char *space, uint32_t flags)
{
    char label[48];
    shmsync_options options = {.label = label, .flags = flags, .connect_timeout_ns = FOREVER};
    shmsync_space *attached;

    snprintf(label, sizeof(label), "%u %s%u", worker->life, worker->load->name, worker->rank);
    OK(shmsync_attach(space, &options, &attached));
    return attached;
}

void worker_rest(struct worker *worker, uint32_t longest_ns)
{
    struct timespec pause = timespec_of(worker_draw(worker, longest_ns));
    nanosleep(&pause, NULL);
}

void worker_dawdle(struct worker *worker)
{
    if (one_in(worker, 3))
        worker_rest(worker, LONGEST_DAWDLE_NS);
}

shmsync_event worker_await(struct worker *worker, int started)
{
    OK(started);
    return await_event(worker->poller);
}

/*
 * With more processes than cores, a kill from outside nearly always finds its victim asleep. A
 * timer that the victim starts as it sets to work finds it in the middle of a call.
 */
static void fuse_light(uint32_t ns)
{
    struct sigevent action = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value = timespec_of(ns)};
    timer_t timer;

    OK(timer_create(CLOCK_MONOTONIC, &action, &timer));
    OK(timer_settime(timer, 0, &when, NULL));
}

void worker_run(struct worker *worker)
{
    struct life *life = life_at(worker->life);

    life->pid = getpid();
    worker->page = &ledger->pages[worker->space_index];
    worker->space = worker_attach(worker, job_name(worker->space_index).text, 0);
    OK(shmsync_poller_open(worker->space, &worker->poller));
    if (worker->load->start)
        worker->load->start(worker);

    for (;;) {
        uint32_t roll_call = ledger->roll_call;
        uint32_t fuse_ns = atomic_exchange(&life->fuse_ns, 0);

        if (fuse_ns)
            fuse_light(fuse_ns);
        worker->load->step(worker);
        OK(shmsync_check(worker->space));
        ledger->steps++;
        if (atomic_exchange(&life->answered, roll_call) != roll_call)
            kill(getppid(), SIGNAL_ANSWERED);
        worker_dawdle(worker);
    }
}
