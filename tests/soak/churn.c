/*
 * Members, objects and whole spaces that come and go. This keeps the daemon in the middle of a
 * request when it is killed, and has records reused around those of the other loads.
 */
#include <stdio.h>

#include "tests/soak/worker.h"

/* An open that was done twice would find its own signaler there, and an unlink no name. */
static void objects_churn(struct worker *worker, shmsync_space *space, shmsync_sem **sem)
{
    char name[32];
    shmsync_lock *lock;

    snprintf(name, sizeof(name), "lock of %u", worker->life);
    OK(shmsync_lock_open(space, name, 1 + worker_draw(worker, 64), SHMSYNC_TRANSIENT, &lock));
    OK(shmsync_lock_acquire(lock, 0, NULL));
    if (one_in(worker, 2))
        OK(shmsync_unlink(space, name));
    shmsync_lock_close(lock);

    snprintf(name, sizeof(name), "semaphore of %u", worker->life);
    OK(shmsync_sem_open_signaler(space, name, 1, SHMSYNC_TRANSIENT, sem));
    OK(shmsync_sem_signal(*sem));
    CHECK_EQ(value_of(*sem), 1);
}

static void step(struct worker *worker)
{
    char own[32];
    shmsync_sem *sem;

    snprintf(own, sizeof(own), "space of %u", worker->life);
    shmsync_space *space = one_in(worker, 2)
                               ? worker_attach(worker, own, SHMSYNC_VITAL)
                               : worker_attach(worker, job_name(worker->space_index).text, 0);
    objects_churn(worker, space, &sem);
    worker_dawdle(worker);
    shmsync_detach(space);
    CHECK_EQ(shmsync_sem_signal(sem), SHMSYNC_ECLOSED);
    shmsync_sem_close(sem);
}

const struct load churn_load = {.name = "churn", .ranks = 1, .step = step};
