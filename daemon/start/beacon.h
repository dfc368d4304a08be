/* Being the daemon that this user's processes reach when they name none; see shm/defaults.h. */
#pragma once

#include "shm/failure.h"

/*
 * Call it before a daemon takes `dir`. If one that runs has lost that directory, it takes it back
 * now. If that one cannot say, a daemon `on_demand` fails.
 */
int beacon_consult(const char *dir, bool on_demand, struct failure *failure);

/*
 * Lights the beacon if the directory is a default one. `listen_anew` makes the sockets in it again.
 * A `dispensable` daemon fails if another has the beacon.
 */
int beacon_light(int (*listen_anew)(struct failure *failure), bool dispensable,
                 struct failure *failure);
