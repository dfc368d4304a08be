/* The daemon's use of libuv's default loop for plain descriptors. */
#pragma once

#include <stdbool.h>
#include <uv.h>

/* A descriptor that the loop watches. */
struct source;

/* Calls `ready` while `fd` is readable. Owns `fd` on success; returns NULL without memory. */
struct source *source_open(int fd, void (*ready)(void *context, int fd), void *context);

/* From now on calls `ready` for these UV_* events instead, and always after a hang-up. */
void source_want(struct source *source, int events);

/* Stops the calls for `milliseconds`. */
void source_pause(struct source *source, uint64_t milliseconds);

/* Also calls `ready` once, after `milliseconds`. */
void source_set_deadline(struct source *source, uint64_t milliseconds);

/* Closes the descriptor. It accepts NULL, and is safe inside `ready`. */
void source_close(struct source *source);

/*
 * Closes a descriptor on another thread, and sets `*fd` to -1. The last close of a buffer frees its
 * memory, which takes about a second for 8 GiB.
 */
void fd_close_later(int *fd);

/* Closes a descriptor that is held in reserve, if it is. The next source to close restores it. */
bool spare_fd_release(void);

/* Takes that reserve, and starts the closing threads now: libuv aborts if it cannot have them
 * later. */
void loop_reserve(void);
