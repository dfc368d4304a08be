/*
 * The thread that every member has. Its end is what the kernel reports as the member's death
 * (shm/life.h). It sleeps until the daemon goes away, and then reconnects and gives the new one the
 * descriptors that it lacks. It also fetches buffers, so that no wait blocks on the daemon.
 */
#pragma once

#include <linux/futex.h>
#include <pthread.h>

#include "shm/base.h"

struct shmsync_space;

struct life_thread {
    pthread_t thread;
    bool started;
    _Atomic uint32_t life; /* the armed value; a futex, which is 0 until then */
    _Atomic bool joined;   /* the daemon has committed the membership */
    struct robust_list_head robust_head;
    struct robust_list robust_entry;
};

/* Starts the thread, and returns when it has armed the life word. */
int life_thread_start(struct shmsync_space *space);

/* Sets the life word to LIFE_LEFT or LIFE_DIED, stops the link, and waits for the thread. */
void life_thread_stop(struct shmsync_space *space, uint32_t end);
