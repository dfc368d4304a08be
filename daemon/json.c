#include "daemon/json.h"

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

bool json_finish(cJSON *document, char **text)
{
    *text = document && !exhausted ? cJSON_PrintUnformatted(document) : NULL;
    cJSON_Delete(document);
    return !exhausted;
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
