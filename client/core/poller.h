/* Waits that an event loop drives. */
#pragma once

#include "client/core/wait.h"

/* Fails unless the poller and the handle are one member's. */
int poller_check_handle(const shmsync_poller *poller, const struct handle *handle);

/* Hands a copy of `wait`, whose handle has been checked, to the poller. */
int poller_start(shmsync_poller *poller, const struct wait *wait, uint64_t tag);

/* Takes the handle away from its pollable waits, which will then report ECLOSED. */
void pollers_forget(struct handle *handle);

/* Makes a ring of the member's tone reach all its pollers, for a wait that sleeps on one. */
int pollers_hear_bell(shmsync_space *space);
