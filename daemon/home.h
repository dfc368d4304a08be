/*
 * The daemon's directory, and the state file in it.
 *
 * A lock on that file admits one daemon. The file holds the random id that tells this directory's
 * regions from other daemons', and the last fault of spaces that have no members left.
 */
#pragma once

#include "shm/paths.h"

/* Creates and locks the directory; see paths_choose_dir(). `patient` outwaits a dying daemon. */
int home_open(const char *given, bool patient, struct failure *failure);

const char *home_dir(void);
uint64_t home_id(void);

/* Listens on a socket in the directory, replacing a stale one. Returns the descriptor. */
int home_listen(const char *name, int type, struct failure *failure);

/* Removes the sockets and, if `wholly`, the state file and the directory. */
void home_close(bool wholly);

/* Sets the last fault of a space, or forgets it if `fault` is NULL. */
void home_set_last_fault(uint32_t uid, const char *space, const shmsync_fault *fault);
const shmsync_fault *home_last_fault(uint32_t uid, const char *space);

/* Fills `*id` with random bits. */
int random_id(uint64_t *id, struct failure *failure);
