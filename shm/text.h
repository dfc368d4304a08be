/* Bounded text: checking names, cleaning what users wrote, and formatting in a signal handler. */
#pragma once

#include <stdarg.h>

#include "shm/base.h"
#include "shmsync.h"

#define NAME_SIZE (SHMSYNC_NAME_MAX + 1)

/* The length of the character at `in`, or 0 if it is not well-formed UTF-8. */
size_t utf8_decode(const char *in, uint32_t *point);

/* What is wrong with `name`, as the end of a sentence, or NULL if it is a valid name. */
const char *name_flaw(const char *name);

/*
 * Copies `in` so that it is safe to show: control characters become spaces, bytes that are not
 * UTF-8 become '?', and text that does not fit is cut between characters.
 */
void text_clean(char *out, size_t capacity, const char *in);

/* As text_clean(), and characters that are invisible or reorder a line become JSON's escapes. */
void text_escape(char *out, size_t capacity, const char *in);
#define ESCAPED_SIZE(length) (3 * (length) + 1)

/*
 * Appends to the string in `out`, cutting between characters when it is full. Unlike snprintf it is
 * async-signal-safe, and knows only %s, and %d and %u with an optional l or z.
 */
void text_append(char *out, size_t capacity, const char *format, ...) PRINTF(3, 4);
void text_append_list(char *out, size_t capacity, const char *format, va_list args) PRINTF(3, 0);
