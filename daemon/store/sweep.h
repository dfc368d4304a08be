/*
 * Removing what this user's other daemons left in /dev/shm when they died.
 *
 * A daemon takes a shared flock on each arena that it opens. Members map that same open file, so
 * the lock lasts until the daemon and every one of them has gone. Without it a space is needed only
 * for its persistent objects, and those only while a daemon could still come back for them.
 */
#pragma once

void sweep_leftovers(void);
