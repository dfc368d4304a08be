/* Text that grows, for a reader that takes it when it can. All zeros is empty. */
#pragma once

#include <cJSON.h>

#include "shm/base.h"

struct output {
    char *data;
    size_t size;
    size_t capacity;
    bool failed; /* memory ran out, so a part is missing */
};

void output_add(struct output *output, const char *text, size_t size);
void output_add_text(struct output *output, const char *text);

/* Adds and frees a document that was built since json_begin(). */
void output_add_json(struct output *output, cJSON *document);

/* The same for an object, without its closing brace, so that more fields can follow. */
void output_open_json(struct output *output, cJSON *object);

void output_clear(struct output *output);
