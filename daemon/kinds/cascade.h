/* Releasing the streams that wait on a broken semaphore; shm/gpu.h has the protocol. No CUDA here.
 */
#pragma once

#include "daemon/model/handle.h"

/*
 * Call it after any freeze of a semaphore. It breaks one that GPUs wait on in a space that
 * has ended, and releases the streams of one that has a blame. It is safe to repeat.
 */
void gpu_review_semaphore(struct object *object);

/* Breaks the handle's semaphore if its member has given up on its GPU work there. */
void gpu_review_handle(struct handle *handle);
