/*
 * Freezing a semaphore, and releasing the GPU streams that wait on it or downstream of it.
 * shm/gpu.h has the protocol. The daemon needs no CUDA for it.
 */
#pragma once

#include "daemon/kinds/kind.h"

/* It also breaks a semaphore that GPUs wait on in a space that has ended. */
void cascade_show_blame(struct object *object);

/* Breaks the handle's semaphore if its member has given up on its GPU work there. */
void cascade_review(struct handle *handle);
