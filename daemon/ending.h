/* Asking the kernel how a process that is not our child ended. */
#pragma once

#include "shm/base.h"

/* Returns an ENDING_* value, or 0 if the kernel does not tell yet. `pid` may be 0 if unknown. */
uint32_t process_ending(int pidfd, int32_t pid);

/*
 * The kernel can tell only when the main thread has begun to exit, which may be a moment after the
 * life word is marked. This gives it that moment, and no more. It is safe on any thread.
 */
void process_await_ending(int32_t pid);

bool process_has_exited(int pidfd);

/* Moves a client's descriptor out of its variable if it is a pidfd, and otherwise returns -1. */
int pidfd_take(int *fd);

/* The pid of a pidfd's process as the daemon sees it, or 0. */
int32_t process_pid(int pidfd);
