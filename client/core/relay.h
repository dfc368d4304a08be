/*
 * A poller's threads, which turn a wake in shared memory into a readable eventfd. They step no
 * wait, so they never own anything that a cancel would have to give back.
 *
 * One sleeps at the member's door. The other sleeps on the bell, and is started only when a wait
 * needs a tone (shm/wake.h).
 */
#pragma once

#include "client/core/space.h"

struct relay {
    shmsync_space *space;
    int fd;
    _Atomic bool stopping;
    _Atomic int64_t alarm;
    _Atomic bool alarm_rang;
    struct relay_thread {
        pthread_t thread;
        _Atomic uint32_t started; /* a futex */
    } door, bell;
};

int relay_open(struct relay *relay, shmsync_space *space);

/* In a forked child it only closes the descriptor. */
void relay_close(struct relay *relay);

/* From now on a ring of the member's tone makes it readable too. */
int relay_hear_bell(struct relay *relay);

/* Sets `alarm_rang` and makes it readable at that time, unless an earlier alarm does. */
void relay_set_alarm(struct relay *relay, int64_t when);
