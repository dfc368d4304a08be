/*
 * What has happened in a space since the daemon started. These counts only rise, also when members
 * and objects go, and a space of the same name takes over those of one that went lately.
 */
#pragma once

#include "shm/recording.h"

#define DEATH_CAUSES(X) X(SIGNAL, signal) X(EXIT, exit) X(FAILURE, failure) X(UNKNOWN, unknown)

#define DEATH_NUMBER(NAME, name) DEATH_##NAME,
enum death_cause {
    DEATH_CAUSES(DEATH_NUMBER) DEATH_LIMIT
};

struct tally {
    uint64_t deaths[DEATH_LIMIT];
    uint64_t waits[WAIT_BUCKETS];
    uint64_t waited;
    uint64_t retries;
};

struct former_tally {
    uint64_t number; /* rises with each that is kept; 0 if this one is unused */
    uint32_t owner;
    uint32_t creator;
    char space[NAME_SIZE];
    struct tally tally;
};

#define FORMER_TALLIES 128
extern struct former_tally former_tallies[FORMER_TALLIES];

/* Adds to `*total` what a count in shared memory has risen by since it was `*seen`. */
static inline void tally_catch_up(uint64_t *total, uint64_t *seen, uint64_t count)
{
    if (count > *seen && !__builtin_add_overflow(*total, count - *seen, &(uint64_t){0})) {
        *total += count - *seen;
        *seen = count;
    }
}

/* Counts what is new of a member: its waits, and its death. */
struct member;
void tally_add_member(struct member *member);

/* For a space that comes, and one that goes. */
void tally_resume(struct tally *tally, const struct catalog_header *space);
void tally_put_aside(const struct tally *tally, const struct catalog_header *space);

bool tally_has_deaths(const struct tally *tally);
