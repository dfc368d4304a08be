/* What systemd offers a service. Without it, or without libsystemd, all of this does nothing. */
#pragma once

#include "shm/base.h"

/* Takes what systemd has passed. Until it is called, the rest does nothing. */
void service_init(void);

/* Takes the listening socket of this type, or returns -1. */
int service_take_listener(int type);

/* As sd_notify(). */
void service_notify(const char *state);

/* Says that the daemon serves, starts the watchdog, and drops unclaimed stored descriptors. */
void service_ready(void);

#define STORED_PREFIX "+" /* of every name in the store, which tells it from a listener */

/* The descriptor store, which keeps a copy of `fd` through a crash or a restart. */
void service_store(const char *name, int fd);
void service_unstore(const char *name);

/* Takes what an earlier daemon stored, or returns -1. */
int service_take_stored(const char *name);
