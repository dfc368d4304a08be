/*
 * JSON whose numbers stay exact.
 *
 * cJSON holds a number as a double, which rounds a count above 2^53. Here every number is a raw
 * item that holds its digits. The readers accept NULL and missing keys, as 0, "" or false.
 */
#pragma once

#include <cJSON.h>

#include "client/cli/base/index.h"

/* Makes cJSON exit when memory runs out, so that no call that builds needs a check. */
void json_init(void);

/* Prints one line on standard output. */
void json_print(const cJSON *json);

static inline void json_free(cJSON **json)
{
    cJSON_Delete(*json);
}

#define AUTO_JSON __attribute__((cleanup(json_free)))

const cJSON *json_item(const cJSON *object, const char *key);

/* Whether the key is there, and not null. */
bool json_has(const cJSON *object, const char *key);

/* A string, or the digits of a number. */
const char *json_text(const cJSON *object, const char *key);
bool json_is(const cJSON *object, const char *key, const char *text);
uint64_t json_number(const cJSON *object, const char *key);
uint64_t json_as_number(const cJSON *item);
bool json_flag(const cJSON *object, const char *key);
size_t json_length(const cJSON *object, const char *key);

/* The items of the array at `key`, in the order of `compare`. */
struct list json_sorted(const cJSON *object, const char *key,
                        int (*compare)(const void *a, const void *b));

/* The items of the array at `key`, by their numbers at `id_key`. */
struct index json_index(const cJSON *object, const char *key, const char *id_key);

/* Compares the texts at `key` as people would: "rank2" comes before "rank10". */
int json_compare(const cJSON *a, const cJSON *b, const char *key);

cJSON *json_create_number(uint64_t number);
void json_add_number(cJSON *object, const char *key, uint64_t number);

/* NULL becomes null. */
void json_add_text(cJSON *object, const char *key, const char *text);

/* Takes `value`, which replaces any that the key has. */
void json_set(cJSON *object, const char *key, cJSON *value);

/* Copies one item, or adds null if `from` has none. */
void json_add_copy(cJSON *object, const cJSON *from, const char *key);

/* Appends an empty object to an array, and returns it. */
cJSON *json_append_object(cJSON *array);

/* Appends all the items of one array to another. It does nothing unless both are arrays. */
void json_move_items(cJSON *to, cJSON *from);
