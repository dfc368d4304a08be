/* Starting a daemon on demand. Any number of processes may try at once: its lock admits one. */
#pragma once

#include "client/base/binding.h"
#include "shm/failure.h"

/* Returns when that daemon serves `dir` or has given up, and then appends why to `message`. */
void daemon_spawn_on_demand(const struct binding *binding, const char *dir, bool is_default,
                            char message[MESSAGE_SIZE]);
