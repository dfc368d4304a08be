#include "client/cli/base/json.h"

#include <string.h>

#include "client/cli/base/page.h"

static void *item_allocate(size_t size)
{
    return memory_check(malloc(size));
}

void json_init(void)
{
    cJSON_InitHooks(&(cJSON_Hooks){.malloc_fn = item_allocate, .free_fn = free});
}

void json_print(const cJSON *json)
{
    AUTO_FREE char *text = memory_check(cJSON_PrintUnformatted(json));
    page_line(page_standard(), STYLE_PLAIN, "%s", text);
}

const cJSON *json_item(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

bool json_has(const cJSON *object, const char *key)
{
    const cJSON *item = json_item(object, key);
    return item && !cJSON_IsNull(item);
}

const char *json_text(const cJSON *object, const char *key)
{
    const cJSON *item = json_item(object, key);
    return item && item->valuestring ? item->valuestring : "";
}

bool json_is(const cJSON *object, const char *key, const char *text)
{
    return strcmp(json_text(object, key), text) == 0;
}

uint64_t json_as_number(const cJSON *item)
{
    return item && item->valuestring ? strtoull(item->valuestring, NULL, 10) : 0;
}

uint64_t json_number(const cJSON *object, const char *key)
{
    return json_as_number(json_item(object, key));
}

bool json_flag(const cJSON *object, const char *key)
{
    return cJSON_IsTrue(json_item(object, key));
}

size_t json_length(const cJSON *object, const char *key)
{
    return (size_t)cJSON_GetArraySize(json_item(object, key));
}

struct list json_sorted(const cJSON *object, const char *key,
                        int (*compare)(const void *a, const void *b))
{
    const cJSON *array = json_item(object, key);
    struct list items = {0};
    const cJSON *item;

    cJSON_ArrayForEach(item, array)
        list_add(&items, item);
    list_sort(&items, compare);
    return items;
}

struct index json_index(const cJSON *object, const char *key, const char *id_key)
{
    const cJSON *array = json_item(object, key);
    struct index index = index_make(json_length(object, key));
    const cJSON *item;

    cJSON_ArrayForEach(item, array)
        index_add(&index, json_number(item, id_key), item);
    index_sort(&index);
    return index;
}

int json_compare(const cJSON *a, const cJSON *b, const char *key)
{
    return strverscmp(json_text(a, key), json_text(b, key));
}

cJSON *json_create_number(uint64_t number)
{
    char digits[sizeof("18446744073709551615")];
    snprintf(digits, sizeof(digits), "%lu", number);
    return cJSON_CreateRaw(digits);
}

void json_add_number(cJSON *object, const char *key, uint64_t number)
{
    cJSON_AddItemToObject(object, key, json_create_number(number));
}

void json_add_text(cJSON *object, const char *key, const char *text)
{
    cJSON_AddItemToObject(object, key, text ? cJSON_CreateString(text) : cJSON_CreateNull());
}

void json_set(cJSON *object, const char *key, cJSON *value)
{
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    cJSON_AddItemToObject(object, key, value);
}

void json_add_copy(cJSON *object, const cJSON *from, const char *key)
{
    const cJSON *item = json_item(from, key);
    cJSON_AddItemToObject(object, key, item ? cJSON_Duplicate(item, true) : cJSON_CreateNull());
}

cJSON *json_append_object(cJSON *array)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

void json_move_items(cJSON *to, cJSON *from)
{
    while (cJSON_IsArray(to) && cJSON_IsArray(from) && from->child)
        cJSON_AddItemToArray(to, cJSON_DetachItemViaPointer(from, from->child));
}
