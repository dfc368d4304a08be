/*
 * Device memory that this process has mapped.
 *
 * The driver unmaps at once, under whatever work still uses the memory, so the context must be
 * synchronised first. That would wait for a parked stream, and spoils a graph capture. So a mapping
 * that nobody needs is only retired, and is unmapped by the next collection.
 */
#pragma once

#include "client/cuda/context.h"

struct gpu_mapping {
    struct gpu_mapping *next;
    struct gpu_context *context;
    cu_address address;    /* 0 if there is nothing to unmap */
    size_t span;           /* 0 if it came from an IPC handle */
    struct handle *handle; /* to close when it is unmapped, or NULL */
    _Atomic size_t holds;
};

/* It comes with one hold. NULL if memory ran out. */
struct gpu_mapping *gpu_mapping_new(struct gpu_context *context);

/* Both accept NULL. The last release retires it, which makes no driver call. */
struct gpu_mapping *gpu_mapping_hold(struct gpu_mapping *mapping);
void gpu_mapping_release(struct gpu_mapping *mapping);

/* The GPU mapping of the handle's attempt, with a hold that outlasts a failure. Or NULL. */
struct gpu_mapping *buffer_hold_draft(shmsync_buffer *buffer);

/* Frees one that no work can use. */
void gpu_mapping_free(struct gpu_mapping *mapping);

/* Waits for the context's work. Returns the driver's error only if that work may yet run. */
int gpu_mapping_await_idle(const struct gpu_mapping *mapping);

/* Unmaps what the member has retired, except in contexts that are held up. */
void gpu_collect(shmsync_space *space);

/* The same in every context, for when memory has run out. Returns whether any was retired. */
bool gpu_collect_all(shmsync_space *space);

/* As gpu_collect(), unless the binding chooses when to collect. */
void gpu_tidy(shmsync_space *space);

/* For gpu_free(), which has no streams left to think of. */
void gpu_mappings_free(struct gpu *gpu);
