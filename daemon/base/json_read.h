/*
 * Reading JSON that comes from outside. cJSON accepts more than JSON, knows no places, rounds large
 * numbers and cuts strings at \u0000. So the text is checked here first, and each node remembers
 * where it was written.
 */
#pragma once

#include <cJSON.h>

#include "shm/base.h"

#define JSON_DEPTH_MAX 32

struct json_flaw {
    size_t offset;
    const char *what; /* with the likely fix; NULL if memory ran out */
    bool too_deep;
};

/*
 * Parses `size` bytes, after which there must be a NUL, or returns NULL. In the tree \u0000 has
 * become \u0001, which no name can hold either.
 */
cJSON *json_read(const char *text, size_t size, struct json_flaw *flaw);

/* Where a node of that tree starts in the text. */
static inline size_t json_offset(const cJSON *node)
{
    return (size_t)node->valueint;
}

/* How long it is there. */
size_t json_length(const char *text, const cJSON *node);

/* Where the key of an object's member starts. */
size_t json_key_offset(const char *text, const cJSON *node);

/* Whether the node is a whole number up to `most`, written without a fraction or an exponent. */
bool json_read_count(const char *text, const cJSON *node, uint64_t most, uint64_t *count);
