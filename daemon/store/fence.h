/*
 * Keeping the first release's daemon away from what it would destroy.
 *
 * That daemon deletes a space in which it finds a kind that it does not know, and its wheel starts
 * it unasked. But it refuses a state file of any version but 1, and then removes nothing. So the
 * version is 2 from before such a thing is stored until the last of them has been freed. Later
 * daemons need no fence: they set aside what they do not know (life/adopt.h).
 */
#pragma once

#include "shm/failure.h"

/* Each success is undone by one fence_drop(). */
int fence_hold(struct failure *failure);
void fence_drop(void);

/* A hold that leaves the version as it is, for as long as it is unknown what is stored. */
void fence_hold_as_found(void);
