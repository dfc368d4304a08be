/*
 * No signal is lost or doubled, and a break names the signaler and comes after its last signal.
 *
 * Rank 0 signals, and each of its lives has a successor of its own. It starts the count at its
 * number << 32, from which a waiter learns whose entry in the ledger to compare with. It sends a
 * signal only when rank 1 has had the last, so that no later signal can make up for a lost wake-up.
 */
#include "shm/futex.h"
#include "tests/soak/worker.h"

static shmsync_sem *sem;
static uint32_t signaler; /* 0 until this waiter knows it */

static void start(struct worker *worker)
{
    if (worker->rank) {
        OK(shmsync_sem_open(worker->space, "semaphore", 0, &sem));
        return;
    }
    OK(shmsync_sem_open_signaler(worker->space, "semaphore", 1, SHMSYNC_RENEW, &sem));
    CHECK_EQ(value_of(sem), 0);
    OK(shmsync_sem_advance(sem, (uint64_t)worker->life << 32));
}

static void send_signal(struct life *life)
{
    life->signals_begun++;
    OK(shmsync_sem_signal(sem));
    uint32_t sent = ++life->signals_sent;

    for (uint32_t received; (received = life->signals_received) < sent;)
        futex_wait(&life->signals_received, received, FUTEX_EVERYONE, NEVER);
}

/* Takes up the count where it stands. */
static int meet_signaler(void)
{
    int result = shmsync_sem_wait_value(sem, 1, SHMSYNC_FOREVER);
    if (result < 0)
        return result;

    uint64_t count = value_of(sem);
    signaler = (uint32_t)(count >> 32);
    return shmsync_sem_seek(sem, count);
}

static int receive_signal(struct worker *worker)
{
    if (one_in(worker, 4))
        return worker_await(worker, shmsync_sem_wait_async(sem, worker->poller, 0)).result;
    return shmsync_sem_wait(sem, SHMSYNC_FOREVER);
}

static uint32_t signals_received(void)
{
    uint64_t cursor;
    OK(shmsync_sem_cursor(sem, &cursor));
    return (uint32_t)cursor;
}

static void renew(void)
{
    uint32_t dead = ledger_check_death();

    if (signaler) {
        CHECK_EQ(dead, signaler);
        CHECK(signals_received() >= life_at(dead)->signals_sent);
    }
    signaler = 0;
    OK(shmsync_sem_renew(sem));
}

static void step(struct worker *worker)
{
    if (worker->rank == 0) {
        send_signal(life_at(worker->life));
        return;
    }

    int result;
    while ((result = signaler ? receive_signal(worker) : meet_signaler()) == SHMSYNC_EPEERDIED)
        renew();
    OK(result);

    struct life *life = life_at(signaler);
    CHECK(signals_received() <= life->signals_begun);
    if (worker->rank == 1) {
        life->signals_received = signals_received();
        futex_wake(&life->signals_received, FUTEX_EVERYONE);
    }
}

const struct load semaphore_load = {
    .name = "semaphore", .ranks = RANKS, .start = start, .step = step};
