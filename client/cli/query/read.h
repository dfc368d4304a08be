/*
 * Reading a line of JSON as it arrives, so that what the caller does not keep never adds up.
 *
 * cJSON's own parser needs the whole text, and rounds large numbers; here it sees only one string,
 * number or literal at a time.
 */
#pragma once

#include <stdio.h>

#include "client/cli/base/json.h"

struct sieve {
    /*
     * Is asked about each item of each array, as soon as that item has been read. `path` is the
     * keys that lead to the array, such as ".result.spaces".
     */
    bool (*keeps)(void *context, const char *path, cJSON *item);
    void *context;
};

/* Without a sieve it keeps all. Returns NULL if the line is not JSON, or if the file ends first. */
cJSON *json_read(FILE *file, const struct sieve *sieve);

/* The same, for a line in memory, which comes without its newline. */
cJSON *json_parse(const char *text, size_t size);
