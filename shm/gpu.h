/*
 * What a semaphore needs so that GPUs can signal it and wait on it.
 *
 * A GPU can only store blindly, and a stream can only wait for a word to reach a value. So GPUs get
 * a word of their own, the mirror (the cell's `extra`), and `state` stays the truth.
 *
 *   the host signals   the waker copies the count to the mirror, if a GPU waits (TONES_MIRROR)
 *   a GPU signals      it stores to the mirror, and whoever reads on the host copies that to
 * `state`
 *
 * A fault takes two steps. Freezing `state` fixes the last valid count and releases no stream. Then
 * MIRROR_RELEASE in the mirror passes every wait, as all targets are below it. A released stream
 * runs on with incomplete data, so between the two steps the daemon freezes every semaphore that
 * its member signals from a GPU, and so on downstream. What such a stream stores later can no
 * longer be copied to `state`: the copy reads the mirror first, and its compare-exchange then finds
 * the fault.
 *
 * A member stores `parked` and then looks for a fault, before it makes a stream wait. The daemon
 * freezes and then reads `parked`. So either no such wait is queued, or the daemon knows of it.
 * `gpu_roles` is ordered in the same way against queueing a signal.
 *
 * A store that is still queued erases MIRROR_RELEASE. So once GPU_RELEASED is set, each waiter's
 * library sets the bit again until its own streams have passed.
 */
#pragma once

#include "shm/once.h"
#include "shm/semaphore.h"

#define MIRROR_RELEASE COUNTER_FROZEN

/* semaphore_cell.gpu */
#define GPU_SIGNALLED 1U /* the mirror leads `state` */
#define GPU_RESIDENT 2U  /* kernels count in GPU memory, and use `state` only for its fault */
#define GPU_RELEASED 4U

/* handle_cell.gpu_roles */
#define GPU_WAITS 1U
#define GPU_SIGNALS 2U
#define GPU_GAVE_UP 4U /* its member asks the daemon to break the semaphore */

static inline bool semaphore_has_gpu(struct semaphore_cell *cell)
{
    return atomic_load(&cell->gpu) || (atomic_load(&cell->object.tones) & TONES_MIRROR);
}

void mirror_export(struct object_cell *cell);

/* Brings `state` up to what a GPU has signalled, unless it is frozen, and returns the count. */
uint64_t mirror_import(struct semaphore_cell *cell);

/* What mirror_import() would return, without writing. */
uint64_t semaphore_peek(struct semaphore_cell *cell);

/* The second step of a fault. It is safe to repeat. */
static inline void mirror_release(struct semaphore_cell *cell)
{
    atomic_fetch_or(&cell->gpu, GPU_RELEASED);
    atomic_fetch_or(&cell->object.extra, MIRROR_RELEASE);
}

/* The value of a once that shares existing GPU memory. Metadata may follow it. */
#define GPU_SHARE_MAGIC UINT64_C(0x3175706773636e79)

struct gpu_share {
    uint64_t magic;
    uint8_t ipc_handle[64]; /* of the whole allocation */
    uint64_t offset;
    uint64_t size;
    uint8_t device[UUID_SIZE];
    uint64_t process; /* a token of the exporter, which cannot open its own handle */
    uint64_t address; /* there */
};

struct gpu_share_value {
    struct gpu_share share;
    char metadata[SHMSYNC_VALUE_MAX - sizeof(struct gpu_share)];
};

/* Returns false unless `state` is still the once's, and its value is such a share. */
bool gpu_share_read(struct once_cell *cell, uint64_t state, struct gpu_share_value *value,
                    size_t *metadata_size);
