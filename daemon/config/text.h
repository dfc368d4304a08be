/* From a file as people save it to JSON, and from what people type to what they meant. */
#pragma once

#include "shm/base.h"

/*
 * Returns the text as UTF-8 with a NUL, and sets `*size`; or NULL without memory. The byte-order
 * mark is gone. Comments, trailing commas and no-break spaces are blanks, so the rest keeps its
 * place.
 */
char *config_text_clean(const char *bytes, size_t *size);

/* The line and column of an offset, both from 1. */
void config_text_place(const char *text, size_t offset, unsigned *line, unsigned *column);

/* Reads "8GiB", "1.5 GB" or "4096". */
bool config_text_size(const char *text, uint64_t *bytes);

/* The one of `words`, which ends with NULL, of which `typed` is likely a misspelling; or NULL. */
const char *config_text_suggest(const char *typed, const char *const words[]);
