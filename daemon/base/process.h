/* Asking the kernel about a process that is not our child, and above all how it ended. */
#pragma once

#include "shm/catalog.h"

/* Returns an ENDING_* value, or 0 if the kernel does not tell yet. `pid` may be 0 if unknown. */
uint32_t process_ending(int pidfd, int32_t pid);

/*
 * The kernel can tell only when the main thread has begun to exit, which may be a moment after the
 * life word is marked. This gives it that moment, and no more. It is safe on any thread.
 */
void process_await_ending(int32_t pid);

/* The stages of an end, in order. The first is false too if the daemon may not look. */
bool process_has_memory(int32_t pid);
bool process_has_exited(int pidfd);
bool process_is_reaped(int pidfd);

struct birth process_birth(int pidfd, int32_t pid);

/* Moves a client's descriptor out of its variable if it is a pidfd, and otherwise returns -1. */
int pidfd_take(int *fd);

/* The pid of a pidfd's process, or of a process's parent, as the daemon sees it; or 0. */
int32_t process_pid(int pidfd);
int32_t process_parent(int32_t pid);
