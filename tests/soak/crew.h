/* The workers, as their parent sees them. A process that ends unbidden, or hangs, fails the run. */
#pragma once

#include "tests/soak/worker.h"

#define CREW_MAX 64

/* Starts every load on every space. The workers draw their seeds, and it its victims, from this. */
void crew_start(uint64_t *random);

/* Has one more worker killed, at once, by its own timer, or after it has lingered. */
void crew_doom_one(void);

/* Returns when all the doomed have died, and have been replaced. */
void crew_replace_doomed(void);

/*
 * Returns when every worker has done a whole step since the call. A kill or a restart would free a
 * worker that is stuck, and so hide it: there is neither in the meantime.
 */
void crew_call_roll(void);

/* Kills and reaps them all. */
void crew_dismiss(void);
