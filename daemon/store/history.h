/* Faults that outlast their spaces, and the daemon too: they are kept in the state file. */
#pragma once

#include "shm/catalog.h"
#include "shm/failure.h"

#define HISTORY_RECENT 128

enum history_subject {
    HISTORY_MEMBER = 1, /* a death */
    HISTORY_SPACE,      /* its end */
    HISTORY_OBJECT,     /* an abort, or jobs that were dropped */
};

struct history_entry {
    uint64_t sequence; /* from 1; 0 in an unused entry */
    uint32_t owner;
    uint32_t creator;
    uint32_t subject;
    uint32_t reserved;
    char space[NAME_SIZE];
    char object[NAME_SIZE];
    shmsync_fault fault;
};

void history_load(void);

/* Adds to the recent faults. `object` may be NULL. It is safe to repeat. */
void history_add(const struct catalog_header *space, enum history_subject subject,
                 const char *object, const shmsync_fault *fault);

/* Replaces each record of a fault of which more is known now. */
void history_amend(const shmsync_fault *fault);

/* The recent fault after `entry`, the oldest if that is NULL, or NULL at the end. */
const struct history_entry *history_next(const struct history_entry *entry);

/* What SHMSYNC_JOIN is told of a space without members. A NULL `fault` forgets it. */
void history_set_last(const struct catalog_header *space, const shmsync_fault *fault);
const shmsync_fault *history_last(uint32_t owner, const char *space);
