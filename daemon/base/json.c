#include "daemon/base/json.h"

#include <inttypes.h>
#include <stdio.h>

static bool exhausted;

static void *json_allocate(size_t size)
{
    void *memory = malloc(size);
    exhausted |= !memory;
    return memory;
}

void json_begin(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){.malloc_fn = json_allocate, .free_fn = free});
    exhausted = false;
}

char *json_finish(cJSON *document)
{
    char *text = exhausted ? NULL : cJSON_PrintUnformatted(document);
    cJSON_Delete(document);
    exhausted = false;
    return text;
}

cJSON *json_put(cJSON *parent, const char *key, cJSON *item)
{
    if (key ? cJSON_AddItemToObject(parent, key, item) : cJSON_AddItemToArray(parent, item))
        return item;
    cJSON_Delete(item);
    return NULL;
}

void json_put_count(cJSON *parent, const char *key, uint64_t count)
{
    char digits[24];
    snprintf(digits, sizeof(digits), "%" PRIu64, count);
    json_put(parent, key, cJSON_CreateRaw(digits));
}

void json_put_count_or_null(cJSON *parent, const char *key, bool known, uint64_t count)
{
    if (known)
        json_put_count(parent, key, count);
    else
        cJSON_AddNullToObject(parent, key);
}

cJSON *json_add_entry(cJSON *array)
{
    return json_put(array, NULL, cJSON_CreateObject());
}
