/* What every fuzz target shares. */
#pragma once

#include <string.h>

#include "shm/base.h"

/* Each target defines these two. The first runs once, and offers the seeds. */
void target_prepare(void);
void target_run(const uint8_t *data, size_t size);

/* Writes a seed into the directory $SHMSYNC_FUZZ_SEEDS, if that is set. */
void seed_add(const void *data, size_t size);
void seeds_add_texts(const char *const texts[], size_t count);

/* Aborts, which makes libFuzzer keep the input. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* A message must be terminated, and safe to show on a terminal. */
void require_fit_to_show(const char *message, size_t capacity);

void file_write(const char *path, const void *data, size_t size);

/* The part of an input that has not been used yet. */
struct input {
    const uint8_t *data;
    size_t size;
};

/* Copies up to `size` bytes, and returns whether there were that many. */
bool input_take(struct input *input, void *out, size_t size);
