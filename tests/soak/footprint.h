/* What a daemon has while no worker runs. */
#pragma once

#include <sys/types.h>

struct footprint {
    long descriptors;
    long threads;
    long memory_kib; /* resident and private */
    long shm_files;
    long shm_mappings;
    long shm_bytes; /* a space keeps the size of its peak */
    long spaces;
    long charges; /* the sum of the other quota accounts, less the query's own connection */
};

/* The mappings of a process whose names contain `part`. */
long mapping_count(pid_t pid, const char *part);

struct footprint footprint_read(void);

/*
 * Prints and returns the daemon's footprint, once nothing exceeds `limit`. It fails the run if that
 * does not come about.
 */
struct footprint footprint_await(const char *when, const struct footprint *limit);
