/*
 * A space's files in /dev/shm: two regions that grow, and a lock file for each member.
 * Their names are shmsync.DAEMON.SPACE.PART, with both ids in hexadecimal.
 */
#pragma once

#include <signal.h>
#include <sys/queue.h>

#include "shm/failure.h"

#define PART_CATALOG "catalog"
#define PART_ARENA "arena"

struct shm_file {
    uint64_t daemon;
    uint64_t space;
    const char *part;
};

/* As shm_open() and shm_unlink(), for any daemon's files and for this one's. */
int shm_open_of(const struct shm_file *file, int flags);
void shm_remove_of(const struct shm_file *file);
int shm_file_open(uint64_t space, const char *part, int flags);
void shm_file_remove(uint64_t space, const char *part);

/* As failure_set_errno(), for an error of one of those. */
int shm_fail(struct failure *failure, int error, const char *problem);

/* Calls `visit` for each file of this daemon, or else of this user's others, until it fails. */
int shm_files_visit(bool own, int (*visit)(const struct shm_file *file, struct failure *failure),
                    struct failure *failure);

struct region {
    void *base; /* NULL until it is open */
    int fd;
    size_t size; /* all of which is reserved, so touching it cannot fail */
    size_t limit;
    volatile sig_atomic_t faults; /* how often it turned out to have been truncated */
    LIST_ENTRY(region) link;
};

/*
 * Lets the daemon survive a member that truncates a region. An access past the end then restores
 * the size, counts in `faults`, calls `on_fault` from the signal handler, and goes on.
 */
void region_guard(void (*on_fault)(void));

/* These two return 0 or an errno value. */
int region_open(struct region *region, uint64_t space, const char *part, int flags, size_t limit);
int region_reserve(struct region *region, size_t size);

void region_close(struct region *region);
