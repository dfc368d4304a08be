/* The library's own threads, which must never run the program's signal handlers. */
#pragma once

#include <pthread.h>
#include <signal.h>

#include "client/base/error.h"
#include "shm/futex.h"

/* Returns when the thread has called thread_report(), so that a fork cannot catch it starting. */
static inline int thread_start(pthread_t *thread, void *(*run)(void *), void *argument,
                               _Atomic uint32_t *report)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return FAIL_ERRNO(error, "cannot start a thread");

    while (!atomic_load(report))
        futex_wait(report, 0, FUTEX_EVERYONE, NEVER);
    return 0;
}

static inline void thread_report(_Atomic uint32_t *report, uint32_t nonzero)
{
    atomic_store(report, nonzero);
    futex_wake(report, FUTEX_EVERYONE);
}

static inline pthread_mutex_t *mutex_enter(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void mutex_exit(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

typedef pthread_mutex_t *held_mutex;

/* Holds `mutex` until the end of the block. */
#define LOCKED(mutex) \
    __attribute__((cleanup(mutex_exit), unused)) held_mutex held = mutex_enter(mutex)
