/* Faults and recordings that outlast their spaces, and the daemon: they are in the state file. */
#pragma once

#include "shm/failure.h"
#include "shm/recording.h"

#define HISTORY_RECENT 128
#define HISTORY_ARCHIVED 64

enum history_subject {
    HISTORY_MEMBER = 1, /* a death */
    HISTORY_SPACE,      /* its end */
    HISTORY_OBJECT,     /* an abort, or jobs that were dropped */
};

/* Of a death. Each is a list for people to read, and may be empty. */
struct circumstances {
    char held[NAME_SIZE];
    char waited_for[NAME_SIZE];
    char doing[NAME_SIZE];
};

struct history_entry {
    uint64_t sequence; /* from 1; 0 in an unused entry */
    uint32_t owner;
    uint32_t creator;
    uint32_t subject;
    uint32_t member; /* the serial of one whose recording is archived */
    char space[NAME_SIZE];
    char object[NAME_SIZE];
    shmsync_fault fault;

    /* A daemon of 0.1 leaves the rest as it was, so it counts only if this equals `sequence`. */
    uint64_t extended;
    uint64_t span_count;
    struct circumstances circumstances;
};

void history_load(void);

/* Adds to the recent faults. `object` and `circumstances` may be NULL. It is safe to repeat. */
void history_add(const struct catalog_header *space, enum history_subject subject,
                 const char *object, const shmsync_fault *fault,
                 const struct circumstances *circumstances);

/* The entry of a recent death, or NULL. */
const struct history_entry *history_find_death(const shmsync_fault *fault);

/* Keeps the spans of a member that has gone as `end` says. It is safe to repeat. */
void history_archive(const struct catalog_header *space, uint32_t member, const shmsync_fault *end,
                     const struct span *spans, size_t count);

/* The first archived member whose `sequence` is above `after`, or NULL. */
const struct history_entry *history_next_archived(uint64_t after);

/* Stores its spans, as many as fit, and returns how many. Their texts are not to be trusted. */
size_t history_read_spans(const struct history_entry *entry, struct span *spans, size_t capacity);

/* Replaces each record of a fault of which more is known now. */
void history_amend(const shmsync_fault *fault);

/* The recent fault after `entry`, the oldest if that is NULL, or NULL at the end. */
const struct history_entry *history_next(const struct history_entry *entry);

/* What SHMSYNC_JOIN is told of a space without members. A NULL `fault` forgets it. */
void history_set_last(const struct catalog_header *space, const shmsync_fault *fault);
const shmsync_fault *history_last(uint32_t owner, const char *space);
