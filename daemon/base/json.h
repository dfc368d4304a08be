/*
 * Building a reply with cJSON. Its calls accept a NULL parent, so a builder checks nothing, and
 * json_finish() refuses a document from which any part is missing.
 */
#pragma once

#include <cJSON.h>

#include "shm/base.h"

void json_begin(void);

/* Frees `document` and prints it. Returns NULL if memory ran out since the last of these two. */
char *json_finish(cJSON *document);

/* Gives `item` to an object, or to an array if `key` is NULL, and returns it or NULL. */
cJSON *json_put(cJSON *parent, const char *key, cJSON *item);

/* cJSON's own numbers are doubles, which cannot hold every count. */
void json_put_count(cJSON *parent, const char *key, uint64_t count);
void json_put_count_or_null(cJSON *parent, const char *key, bool known, uint64_t count);

/* Adds an empty object to an array, and returns it. */
cJSON *json_add_entry(cJSON *array);
