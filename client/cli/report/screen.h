/* Taking over the terminal, and giving it back however the program is ended or suspended. */
#pragma once

#include "shm/base.h"

enum key {
    KEY_NONE, /* the deadline came */
    KEY_REDRAW,
    KEY_QUIT,
    KEY_UP,
    KEY_DOWN,
    KEY_PAGE_UP,
    KEY_PAGE_DOWN,
};

void screen_enter(void);
void screen_leave(void);

size_t screen_height(void);

/* Shows the first line of `text`, and below it what fits after `*skipped` more, which it limits. */
void screen_draw(const char *text, size_t *skipped);

enum key screen_await_key(int64_t deadline);
