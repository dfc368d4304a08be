/*
 * Hearing of a member's end; shm/life.h has the protocol.
 *
 * Linux 5.4 cannot wait on many futexes at once, so each member has a small thread. It sleeps on
 * the life word and then on the lock, and touches nothing else, so it needs no guard against what
 * members write. The callbacks run on the loop.
 */
#pragma once

#include "shm/base.h"

struct watch;

/* `unlocked` follows `marked`. The daemon holds the lock during it, and the watch ends with it. */
void watches_init(void (*marked)(void *context), void (*unlocked)(void *context));

/*
 * Takes `*lock_fd` on success. With a NULL `life` the member counts as marked, and with a lock of
 * -1 as unlocked. Returns 0 or an errno value.
 */
int watch_start(_Atomic uint32_t *life, uint32_t armed, int32_t pid, int *lock_fd, void *context,
                struct watch **out);

/* No more callbacks. The thread ends by itself when the member is gone. Accepts NULL. */
void watch_abandon(struct watch *watch);

/* Whether the second report is due, for a caller that cannot wait for it. */
bool watch_is_unlocked(const struct watch *watch);
