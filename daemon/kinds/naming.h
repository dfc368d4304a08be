/* How the kinds name members, in `status` and in a refusal. */
#pragma once

#include "daemon/kinds/kind.h"

#define LISTED_MAX 1024 /* an object is written in one step, however many handles it has */

/* Adds the member's label and pid to `entry`, and its id under `key` unless that is NULL. */
void describe_identity(cJSON *entry, const char *key, const struct member *member);

/* Adds an entry with the identity of the handle's member to an array, and returns it. */
cJSON *holder_add(cJSON *array, const struct handle *handle);

/* Adds a thread's id, and its task's number if the strand is a task. */
void describe_strand(cJSON *entry, uint32_t thread, uint64_t strand);

/* The same for whoever took that permit or, as permit 0, the attempt, if that is known. */
void describe_taker(cJSON *entry, const struct handle *handle, uint32_t permit);

struct stall {
    const char *cause;
    bool all;           /* it takes every blocker to end the wait, and not just one */
    bool open;          /* somebody who is not among the blockers could end it too */
    uint64_t absent;    /* blockers that have yet to open the object */
    uint64_t target;    /* unless this is 0, it is only of the waits with that target */
    const char *detail; /* the key of a further count, or NULL */
    uint64_t count;
};

/* Adds the stall, and returns its array for blocker_add(). */
cJSON *stall_add(cJSON *stalls, struct stall stall);

/* Accepts a NULL handle. */
void blocker_add(cJSON *blockers, const struct handle *handle);

/* For example "rank1 (pid 4711)", in a message for `reader`. */
struct member_words {
    char text[NAME_SIZE + 64];
};
struct member_words member_words(const struct member *member, const struct member *reader);
