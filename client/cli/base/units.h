/* Durations, sizes and dates, as people write them. */
#pragma once

#include "shm/base.h"

struct phrase {
    char text[40];
};

/* Reads "30", which is in seconds, or "500ms", "1.5s", "2m", "1h" or "7d". */
bool duration_parse(const char *text, int64_t *ns);

/* Reads a number of decimal digits alone. */
bool number_parse(const char *text, uint64_t *number);

/* "120 ms", "4.2 s", "42 s", "12 min 5 s" */
struct phrase duration_phrase(uint64_t ns);

/* The time since a date. */
struct phrase age_phrase(uint64_t date_ns);

/* "512 B", "1.5 GiB" */
struct phrase size_phrase(uint64_t bytes);

/* "2026-01-31 23:59:59.123", in the local time zone. */
struct phrase date_phrase(uint64_t date_ns);

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}
