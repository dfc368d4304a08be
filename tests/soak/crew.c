#include "tests/soak/crew.h"

#include <stdio.h>
#include <sys/wait.h>

#define PATIENCE (60 * SECOND)
#define LONGEST_FUSE_BITS 20 /* a millisecond */

static const struct load *const loads[] = {
    &addition_load,     &alone_load,     &barrier_load, &buffer_load,        &channel_load,
    &churn_load,        &lock_load,      &once_load,    &queue_auditor_load, &queue_caller_load,
    &queue_worker_load, &semaphore_load, &watch_load,
};

static struct seat {
    struct worker worker;
    pid_t pid; /* 0 while it is empty */
} seats[CREW_MAX];
static size_t seat_count;
static uint32_t last_life;
static uint64_t *dice;
static sigset_t news;

static struct life *life_in(const struct seat *seat)
{
    return life_at(seat->worker.life);
}

static void seat_fill(struct seat *seat)
{
    seat->worker.life = ++last_life;
    seat->worker.random = random_next(dice);
    CHILD(seat->pid)
        worker_run(&seat->worker);
}

static void replace_dead(void)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        struct seat *seat = seats;
        while (seat < seats + seat_count && seat->pid != pid)
            seat++;
        if (seat == seats + seat_count) {
            daemon_pid = 0;
            rig_failf(__FILE__, __LINE__, "the daemon ended with status %#x", status);
        }
        seat->pid = 0;
        if (!life_in(seat)->doomed || status != SIGKILL)
            rig_failf(__FILE__, __LINE__, "%u ended with status %#x", seat->worker.life, status);
        seat_fill(seat);
    }
}

_Noreturn static void fail_stuck(bool (*is_done)(const struct seat *seat))
{
    for (const struct seat *seat = seats; seat < seats + seat_count; seat++) {
        if (!is_done(seat))
            fprintf(stderr, "stuck: \"%u %s%u\" in job%u\n", seat->worker.life,
                    seat->worker.load->name, seat->worker.rank, seat->worker.space_index);
    }
    rig_fail(__FILE__, __LINE__, "a worker hangs");
}

static void await_all(bool (*is_done)(const struct seat *seat))
{
    int64_t deadline = clock_now() + PATIENCE;

    for (const struct seat *seat = seats; seat < seats + seat_count; seat++) {
        for (replace_dead(); !is_done(seat); replace_dead()) {
            struct timespec left = timespec_of(MAX(deadline - clock_now(), 0));
            if (sigtimedwait(&news, NULL, &left) < 0 && errno == EAGAIN)
                fail_stuck(is_done);
        }
    }
}

static bool is_undoomed(const struct seat *seat)
{
    return !life_in(seat)->doomed;
}

static bool has_answered(const struct seat *seat)
{
    return life_in(seat)->answered == ledger->roll_call;
}

void crew_replace_doomed(void)
{
    await_all(is_undoomed);
}

void crew_call_roll(void)
{
    ledger->roll_call++;
    await_all(has_answered);
}

static void load_start(const struct load *load)
{
    for (uint32_t space = 0; space < SPACES; space++) {
        for (uint32_t rank = 0; rank < load->ranks; rank++) {
            CHECK(seat_count < CREW_MAX);
            struct seat *seat = &seats[seat_count++];
            seat->worker = (struct worker){.load = load, .space_index = space, .rank = rank};
            seat_fill(seat);
        }
    }
}

void crew_start(uint64_t *random)
{
    dice = random;
    sigemptyset(&news);
    sigaddset(&news, SIGCHLD);
    sigaddset(&news, SIGNAL_ANSWERED);
    OK(sigprocmask(SIG_BLOCK, &news, NULL));

    memset(ledger->pages, 0, sizeof(ledger->pages)); /* the objects went with the last crew */
    for (size_t i = 0; i < COUNT_OF(loads); i++)
        load_start(loads[i]);
    crew_call_roll();
}

void crew_doom_one(void)
{
    const struct seat *seat;
    do
        seat = &seats[random_next(dice) % seat_count];
    while (seat->worker.load->spared || !is_undoomed(seat));

    /* Steps take from nanoseconds to milliseconds, so the fuses have every order of magnitude. */
    uint32_t longest = UINT32_C(1) << (LONGEST_FUSE_BITS - random_next(dice) % 10);
    life_in(seat)->doomed = true;
    if (seat->worker.load->can_linger && random_next(dice) % 4)
        life_in(seat)->lingers = true;
    else if (random_next(dice) % 2)
        life_in(seat)->fuse_ns = 1 + random_next(dice) % longest;
    else
        OK(kill(seat->pid, SIGKILL));
}

void crew_dismiss(void)
{
    for (const struct seat *seat = seats; seat < seats + seat_count; seat++) {
        life_in(seat)->doomed = true;
        if (seat->pid > 0)
            kill(seat->pid, SIGKILL);
    }
    while (seat_count) {
        pid_t pid = seats[--seat_count].pid;
        if (pid > 0)
            waitpid(pid, NULL, 0);
    }
}
