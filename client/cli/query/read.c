#include "client/cli/query/read.h"

#include <string.h>

#define DEPTH_MAX 32
#define PATH_SIZE 256

struct reader {
    FILE *file;
    const struct sieve *sieve;
    int next; /* the first byte that has not been taken, or EOF */
    char *token;
    size_t length;
    size_t capacity;

    /* The objects and arrays that are open, the outermost first. */
    struct level {
        cJSON *container;
        size_t path_start; /* where its key begins in `path` */
    } levels[DEPTH_MAX];
    size_t depth;
    char path[PATH_SIZE];
};

/* A read that has a timeout is never restarted, not even after a mere stop and continue. */
static void advance(struct reader *reader)
{
    while ((reader->next = getc_unlocked(reader->file)) == EOF && ferror(reader->file) &&
           errno == EINTR)
        clearerr(reader->file);
}

static int peek(struct reader *reader)
{
    while (reader->next == ' ' || reader->next == '\t' || reader->next == '\r')
        advance(reader);
    return reader->next;
}

static bool accept_byte(struct reader *reader, int byte)
{
    if (peek(reader) != byte)
        return false;
    advance(reader);
    return true;
}

/* Moves the next byte to the token, unless the line has ended. */
static bool token_extend(struct reader *reader)
{
    if (reader->next == EOF || reader->next == '\n')
        return false;
    if (reader->length + 1 >= reader->capacity) {
        reader->capacity = MAX(2 * reader->capacity, PATH_SIZE);
        reader->token = memory_check(realloc(reader->token, reader->capacity));
    }
    reader->token[reader->length++] = (char)reader->next;
    reader->token[reader->length] = '\0';
    advance(reader);
    return true;
}

static cJSON *scalar_read(struct reader *reader)
{
    reader->length = 0;
    if (peek(reader) == '"') {
        do {
            if (reader->next == '\\')
                token_extend(reader);
        } while (token_extend(reader) && reader->next != '"');
        token_extend(reader);
    } else {
        while (!strchr(",]}[{ \t\r", reader->next) && token_extend(reader))
            continue;
    }

    cJSON *scalar = reader->length ? cJSON_ParseWithOpts(reader->token, NULL, true) : NULL;
    if (scalar && cJSON_IsNumber(scalar)) {
        scalar->type = cJSON_Raw;
        scalar->valuestring = memory_check(strdup(reader->token));
    }
    return scalar;
}

static cJSON *innermost(const struct reader *reader)
{
    return reader->depth ? reader->levels[reader->depth - 1].container : NULL;
}

/* Reads a scalar or an opening bracket, after its key if it needs one, and adds it in its place. */
static cJSON *item_begin(struct reader *reader)
{
    cJSON *container = innermost(reader);
    AUTO_JSON cJSON *key = NULL;

    if (cJSON_IsObject(container) &&
        (!cJSON_IsString(key = scalar_read(reader)) || !accept_byte(reader, ':')))
        return NULL;

    cJSON *item = accept_byte(reader, '{')   ? cJSON_CreateObject()
                  : accept_byte(reader, '[') ? cJSON_CreateArray()
                                             : scalar_read(reader);
    if (item && key)
        cJSON_AddItemToObject(container, key->valuestring, item);
    else if (item && container)
        cJSON_AddItemToArray(container, item);
    return item;
}

static bool level_enter(struct reader *reader, cJSON *container)
{
    size_t length = strlen(reader->path);

    if (reader->depth == DEPTH_MAX)
        return false;
    reader->levels[reader->depth++] = (struct level){container, length};
    if (container->string)
        snprintf(reader->path + length, PATH_SIZE - length, ".%s", container->string);
    return true;
}

/* If the innermost container ends here, leaves it and returns it. */
static cJSON *level_leave(struct reader *reader)
{
    cJSON *container = innermost(reader);

    if (!accept_byte(reader, cJSON_IsArray(container) ? ']' : '}'))
        return NULL;
    reader->path[reader->levels[--reader->depth].path_start] = '\0';
    return container;
}

static void item_keep_or_free(const struct reader *reader, cJSON *item)
{
    const struct sieve *sieve = reader->sieve;
    cJSON *container = innermost(reader);

    if (sieve && cJSON_IsArray(container) && !sieve->keeps(sieve->context, reader->path, item))
        cJSON_Delete(cJSON_DetachItemViaPointer(container, item));
}

/* Reads the rest of the line, of which `item` is the beginning. Returns whether it is JSON. */
static bool line_finish(struct reader *reader, cJSON *item)
{
    for (; item; item = item_begin(reader)) {
        if (cJSON_IsObject(item) || cJSON_IsArray(item)) {
            if (!level_enter(reader, item))
                return false;
            if (!level_leave(reader))
                continue;
        }

        /* The item is whole, and so is each container that ends with it. */
        do {
            if (!reader->depth)
                return peek(reader) == '\n';
            item_keep_or_free(reader, item);
        } while ((item = level_leave(reader)));
        if (!accept_byte(reader, ','))
            return false;
    }
    return false;
}

cJSON *json_read(FILE *file, const struct sieve *sieve)
{
    struct reader reader = {.file = file, .sieve = sieve, .next = ' '};
    cJSON *json = item_begin(&reader);
    bool whole = line_finish(&reader, json);

    free(reader.token);
    if (whole)
        return json;
    cJSON_Delete(json);
    return NULL;
}

cJSON *json_parse(const char *text, size_t size)
{
    AUTO_FREE char *line = memory_allocate(size + 1);

    memcpy(line, text, size);
    line[size] = '\n';
    FILE *file = memory_check(fmemopen(line, size + 1, "r"));
    cJSON *json = json_read(file, NULL);
    fclose(file);
    return json;
}
