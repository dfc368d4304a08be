/*
 * The thread that every member has. Its end is what the kernel reports as the member's death
 * (shm/life.h). It sleeps until the daemon goes away. Then it watches for deaths (shm/patrol.h),
 * reconnects, and gives the new daemon the descriptors that it lacks. It also fetches buffers, so
 * that no wait blocks on the daemon.
 */
#pragma once

#include "client/core/space.h"

/* Starts the thread, and returns when it has armed the life word. */
int life_thread_start(shmsync_space *space);

/* Sets the life word to LIFE_LEFT or LIFE_DIED, stops the link, and waits for the thread. */
void life_thread_stop(shmsync_space *space, uint32_t end);
