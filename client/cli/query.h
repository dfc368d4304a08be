/* Calling a method on control.sock. */
#pragma once

#include <cJSON.h>

#include "shm/failure.h"

/* Sets `*result` to the result's JSON text, exactly as it was sent. The caller frees it. */
int query_call(const char *dir, const char *method, char **result, struct failure *failure);

/* Parses JSON, turning every number into a string so that 64-bit counts stay exact. */
cJSON *query_parse(const char *json);

/* The text of a string or number that query_parse() read, or "" if there is none. */
const char *query_text(const cJSON *object, const char *key);

static inline const cJSON *query_item(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}
