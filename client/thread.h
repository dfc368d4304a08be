/* The library's own threads, which must never run the program's signal handlers. */
#pragma once

#include <pthread.h>
#include <signal.h>

#include "client/error.h"

static inline int thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? FAIL_ERRNO(error, "cannot start a thread") : 0;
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
