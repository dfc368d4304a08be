/*
 * The member's own copy of each deposit: a buffer's memory, or an expected child's pidfd.
 *
 * The life thread sends them again on every new connection. One transfer runs at a time, so the
 * daemon hears of them in the order in which they changed here.
 */
#pragma once

#include "client/core/space.h"

struct backup {
    LIST_ENTRY(backup) link;
    uint32_t ref; /* of the buffer's handle, or of the expectation */
    uint32_t serial;
    struct object_cell *cell; /* the buffer's; NULL for an expectation, which the space owns */
    int fd;
    uint64_t generation;
    uint32_t connection; /* the last on which the daemon was told */
    uint64_t wanted;     /* a generation for the life thread to fetch, or 0 */
    bool lost;           /* that generation could not be imported */
    _Atomic int64_t wanted_since;
    int error; /* of the last fetch, with `failure`, until a wait reports it */
    struct failure failure;
};

/* The caller has set `ref`, `serial`, `cell`, `fd` and `connection`. */
void backup_add(shmsync_space *space, struct backup *backup);

/* Closes the backup's descriptor. In a forked child it does only that. */
void backup_remove(shmsync_space *space, struct backup *backup);

/* Gives the daemon `generation`'s memory, and takes `*fd` if that succeeds. */
int backup_send(shmsync_space *space, struct backup *backup, uint64_t generation, uint64_t bytes,
                const uint8_t device[UUID_SIZE], int *fd);

/*
 * Returns 1 if the backup has `generation`. Otherwise it returns 0 and, with `fetch`, has the
 * life thread get it and wake the buffer's waiters; or it fails as the last fetch did.
 */
int backup_obtain(shmsync_space *space, struct backup *backup, uint64_t generation, bool fetch);

/* Drops the descriptor, and has the life thread tell the daemon that its memory is no more. */
void backup_report_lost(shmsync_space *space, struct backup *backup);

/* For the life thread: does the transfers that are due. Returns false if some remain so. */
bool backups_serve(shmsync_space *space);

/* Frees the expectations that are left. */
void backups_free(shmsync_space *space);
