#include "tests/crash/sleeper.h"

#include <fcntl.h>
#include <stdio.h>

#include "shm/line.h"
#include "tests/crash/sweep.h"

static void *sleeper_run(void *argument)
{
    struct sleeper *sleeper = argument;

    atomic_store(&sleeper->tid, gettid());
    sleeper->result = sleeper->wait(sleeper->handle);
    if (shmsync_last_fault())
        sleeper->fault = *shmsync_last_fault();
    atomic_store(&sleeper->done, true);
    return NULL;
}

/* A wait shows in `status` before it has armed its wake. The scheduler's word comes after. */
static bool is_asleep(pid_t tid)
{
    char path[48];
    char text[64] = "";

    snprintf(path, sizeof(path), "/proc/self/task/%d/stat", tid);
    AUTO_CLOSE int fd = tid ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    return fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 && strstr(text, ") S ");
}

void sleeper_start(struct sleeper *sleeper, int (*wait)(void *handle), void *handle)
{
    *sleeper = (struct sleeper){.wait = wait, .handle = handle};
    OK(pthread_create(&sleeper->thread, NULL, sleeper_run, sleeper));
    SOON(atomic_load(&sleeper->done) || is_asleep(atomic_load(&sleeper->tid)));
}

int sleeper_join(struct sleeper *sleeper)
{
    struct timespec deadline = timespec_of(clock_wall() + PATIENCE);

    if (sleeper->wait && pthread_timedjoin_np(sleeper->thread, NULL, &deadline) != 0)
        rig_failf(__FILE__, __LINE__, "a sleeper was never woken: %.2000s", status_text());
    sleeper->wait = NULL;
    return sleeper->result;
}

int sleep_on_sem(void *sem)
{
    return shmsync_sem_wait(sem, FOREVER);
}

int sleep_on_barrier(void *barrier)
{
    return shmsync_barrier_wait(barrier, FOREVER);
}

int sleep_on_lock(void *lock)
{
    int result = shmsync_lock_acquire(lock, FOREVER, NULL);
    if (result >= 0)
        OK(shmsync_lock_release(lock, 0));
    return result;
}

shmsync_poller *line_force(shmsync_space *space, shmsync_lock *lock)
{
    shmsync_poller *poller = open_poller(space);
    for (int i = 0; i <= LINE_THRESHOLD; i++)
        OK(shmsync_lock_acquire_async(lock, poller, 0));
    return poller;
}
