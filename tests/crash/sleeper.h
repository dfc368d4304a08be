/* A thread that is really asleep in a wait, so that only a wake can end it. */
#pragma once

#include <pthread.h>

#include "tests/support/test.h"

struct sleeper {
    int (*wait)(void *handle);
    void *handle;
    pthread_t thread;
    _Atomic pid_t tid;
    _Atomic bool done;
    int result;
    shmsync_fault fault; /* that came with the result, or zeros */
};

/* Returns when `wait(handle)` sleeps, or has returned. */
void sleeper_start(struct sleeper *sleeper, int (*wait)(void *handle), void *handle);

/* Returns the wait's result, and fails the test if it hangs. It can be asked again. */
int sleeper_join(struct sleeper *sleeper);

/* The commonest waits, without a timeout. */
int sleep_on_sem(void *sem);
int sleep_on_barrier(void *barrier);

/* Acquires the permit of a mutex, and releases it again. */
int sleep_on_lock(void *lock);

/* Until this poller is closed, its waits make a crowd, so that all who come join the line. */
shmsync_poller *line_force(shmsync_space *space, shmsync_lock *lock);
