/* What the loads on channels and queues have in common. A seed stands for a whole message. */
#pragma once

#include "tests/soak/worker.h"

/* So low that senders wait for one another's chunks, and hang if a single one has leaked. */
#define MESSAGE_LIMIT (64U << 10)

/* Mostly short, at times empty, and at times too long for a ring or a slot. */
size_t message_size(uint64_t seed);

/* It lasts until the next call. */
shmsync_piece message_make(uint64_t seed);
void message_check(shmsync_piece message, uint64_t seed);

/* This process must have kept nothing of the memory of its earlier handles of that name. */
void spools_check(const char *name);
