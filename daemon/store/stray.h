/* The spaces that still have members under an earlier default daemon, which cannot be reached. */
#pragma once

#include "shm/failure.h"

/* Looks for them, once, at the start. */
int strays_find(struct failure *failure);

/* Fails if this space is one of them: a newcomer would split its job in two. */
int strays_check_split(uint32_t owner, const char *space, struct failure *failure);
