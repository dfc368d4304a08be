/*
 * What a member has set up in CUDA. Any driver call that frees or registers may wait for every
 * stream of the process, so all of this stays until the member's last handle is closed.
 */
#pragma once

#include "client/core/space.h"
#include "client/cuda/driver.h"

/* One of the caller's contexts. */
struct gpu_context {
    struct gpu_context *next;
    shmsync_space *space;
    cu_context handle;
    unsigned long long id; /* which, unlike the handle, is never used again */
    int device;
    cu_stream stream;    /* the library's own, on which nothing ever waits */
    _Atomic bool ruined; /* its streams will never run again */
};

/* Device memory for the counts of one device handle. */
struct gpu_counters {
    struct gpu_counters *next;
    struct gpu_context *context;
    cu_address address;
    _Atomic bool taken;
};

struct gpu {
    LIST_ENTRY(gpu) link; /* among those of the process */

    pthread_mutex_t setup_mutex;            /* held across driver calls; guards additions below */
    _Atomic(struct gpu_context *) contexts; /* only ever added to */
    struct gpu_page *pages;
    struct gpu_counters *counters;
    _Atomic(struct gpu_mapping *) retired; /* see mapping.h */

    pthread_mutex_t mutex; /* never held across a driver call, so a rescue can always have it */
    LIST_HEAD(, gpu_sem) sems;
    _Atomic bool rescuer_is_closing;
    struct rescue *rescue; /* NULL until a semaphore is registered */
};

/* Checks that the handle's member may use a GPU, and finds the calling thread's context. */
int gpu_context_current(shmsync_space *space, struct gpu_context **out);

/* The same for the context of a stream. That of stream 0 is the calling thread's. */
int gpu_context_of(shmsync_space *space, cu_stream stream, struct gpu_context **out);

/* The same for a context that the driver has named. */
int gpu_context_get(shmsync_space *space, cu_context handle, struct gpu_context **out);

/* Marks the context as ruined, if that is what the driver's `error` means. */
void gpu_note_error(struct gpu_context *context, int error);

/* The same, and then returns 0 if `error` is, and otherwise as driver_fail(). */
int gpu_check(struct gpu_context *context, int error, const char *doing, const char *name);

/* Appends to the last error, if the context's GPU says that it lacks the attribute. */
void gpu_explain(const struct gpu_context *context, int attribute, const char *feature);

/*
 * Makes a context current until the end of the block, in the mode in which set-up calls do not
 * disturb a graph capture that is under way.
 */
struct gpu_scope {
    bool entered; /* false if the context has been destroyed, with all that was in it */
    int mode;
};
struct gpu_scope gpu_enter(const struct gpu_context *context);
void gpu_exit(struct gpu_scope *scope);
#define IN_CONTEXT(context) \
    __attribute__((cleanup(gpu_exit), unused)) struct gpu_scope scope = gpu_enter(context)

/* The device address of a word in the arena, whose page this registers if need be. */
int gpu_address_of(struct gpu_context *context, const void *word, const char *name,
                   cu_address *out);

/* Takes two device words, and sets them. Clear `taken` to give them back. */
int gpu_counters_take(struct gpu_context *context, const uint64_t values[2], const char *name,
                      struct gpu_counters **out);

/* Whether the context may not finish its work until some member of this process is signalled. */
bool gpu_is_held_up(const struct gpu_context *context);

/* For the space's last release. */
void gpu_free(shmsync_space *space);
