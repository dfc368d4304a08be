/* Who else is in the space. All of it is read from the catalog, so it works without a daemon. */
#pragma once

#include "client/core/space.h"

/* Describes event number `*next` and moves on, or returns WAIT_PENDING if it has yet to happen. */
int members_next_event(const shmsync_space *space, uint64_t *next, shmsync_event *event);

/* Appends to a timeout's message the latest deaths, of those since that time on its clock. */
void members_describe_deaths(const shmsync_space *space, int64_t since, char *message);
