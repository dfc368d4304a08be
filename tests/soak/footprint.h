/* What a daemon without members still has. */
#pragma once

struct footprint {
    long descriptors;
    long threads;
    long memory_kib; /* resident and private */
    long shm_files;
    long shm_mappings;
    long spaces;
    long charges; /* the sum of all quota accounts, less the query's own connection */
};

/*
 * Prints and returns the daemon's footprint, once it has no space, file or charge left, and nothing
 * exceeds `limit`. It fails the run if that does not come about.
 */
struct footprint footprint_await(const char *when, const struct footprint *limit);
