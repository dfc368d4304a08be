/*
 * The daemon's directory, and the state file in it.
 *
 * A lock on that file admits one daemon. The file holds the random id that tells this directory's
 * regions from other daemons', and the faults that outlast their spaces.
 */
#pragma once

#include "shm/catalog.h"
#include "shm/defaults.h"

#define STATE_VERSION 1
#define STATE_VERSION_FENCED 2 /* the same contents; see fence.h */

/* Creates and locks the directory. `patient` outwaits a dying daemon. */
int home_open(const char *dir, bool patient, struct failure *failure);

/* Whether the state file and the sockets are still where clients look for them. */
bool home_is_whole(void);

/* If the state file has been removed, writes it again in /tmp/shmsync-UID, and moves there. */
int home_restore(struct failure *failure);

int home_set_version(uint32_t version, struct failure *failure);

const char *home_dir(void);
/* Where the last configuration that was accepted is kept. */
const char *home_settings_copy(void);
uint64_t home_id(void);
const struct home_address *home_address(void);

/* Whether `dir` is where this user's processes may go when they name no directory. */
bool home_is_default(const char *dir);

/* Whether it is certain that no daemon will come back to `address` with that id. */
bool home_is_gone(const struct home_address *address, uint64_t id);

/* Returns systemd's socket of this type, or listens on a new one in the directory. */
int home_listen(const char *name, int type, struct failure *failure);

/* Removes the sockets that it made and, if `wholly`, the state file and the directory. */
void home_close(bool wholly);

/* The rest of the state file. No block crosses a page, so a kill cannot split the write of one. */
#define HOME_BLOCK_SIZE 2048
bool home_read_block(size_t index, void *block, size_t size);
bool home_write_block(size_t index, const void *block, size_t size);

/* Fills `*id` with random bits. */
int random_id(uint64_t *id, struct failure *failure);
