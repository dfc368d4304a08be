#include "daemon/base/output.h"

#include <string.h>

#include "daemon/base/json.h"

void output_add(struct output *output, const char *text, size_t size)
{
    if (output->failed || !size)
        return;
    if (size > output->capacity - output->size) {
        size_t capacity = MAX(2 * output->capacity, output->size + size);
        char *data = realloc(output->data, capacity);
        output->failed = !data;
        if (!data)
            return;
        output->data = data;
        output->capacity = capacity;
    }
    memcpy(output->data + output->size, text, size);
    output->size += size;
}

void output_add_text(struct output *output, const char *text)
{
    output_add(output, text, strlen(text));
}

void output_add_json(struct output *output, cJSON *document)
{
    AUTO_FREE char *text = json_finish(document);
    if (text)
        output_add_text(output, text);
    else
        output->failed = true;
}

void output_open_json(struct output *output, cJSON *object)
{
    output_add_json(output, object);
    output->size -= !output->failed;
}

void output_clear(struct output *output)
{
    free(output->data);
    *output = (struct output){0};
}
