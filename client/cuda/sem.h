/*
 * A semaphore's handle once GPUs use it; shm/gpu.h has the protocol.
 *
 * Queued work refers to the semaphore's cell, which must not be reused until that work has run. So
 * each stream has a lane: a word in the handle's cell, to which it writes a running number after
 * every operation. Whether the streams have passed can then be seen without asking the driver.
 */
#pragma once

#include "client/cuda/context.h"
#include "client/kinds/semaphore.h"

struct lane {
    unsigned long long stream_id; /* which, unlike its handle, is never used again */
    _Atomic(struct gpu_context *) context;
    _Atomic uint64_t issued;
};

enum gpu_signaler {
    SIGNALER_HOST,
    SIGNALER_STREAM,
    SIGNALER_KERNEL,
};

struct gpu_sem {
    shmsync_sem *sem;
    cu_address cell; /* the device's addresses of the two cells */
    cu_address note;

    /* Under the gpu's mutex. */
    LIST_ENTRY(gpu_sem) link;
    bool for_streams;
    bool unguarded; /* its kernels signal in GPU memory without looking for a fault */
    bool closing;   /* the rescuer closes the handle when its streams have passed */

    pthread_mutex_t mutex; /* held while queueing; guards the changes below */
    _Atomic enum gpu_signaler signaler;
    uint64_t sent;
    _Atomic(struct gpu_context *) signalling_in;
    _Atomic(struct lane *) signal_lane;
    _Atomic uint64_t signal_number; /* of the last signal, in that lane */
    _Atomic uint32_t cancels;       /* the space's, when a stream last began to wait */
    struct lane lanes[LANES];
    _Atomic(struct gpu_counters *) counters; /* if it has a device handle */
};

/* Checks the handle, and registers it if it is not yet. */
int gpu_sem_get(shmsync_sem *sem, struct gpu_context **context, struct gpu_sem **out);

/* Says that GPUs wait on the handle, so that the host's signals reach them. */
void gpu_sem_start_waiting(struct gpu_sem *gpu_sem);

/* Hands the signalling to streams or to kernels. Hold the gpu_sem's mutex. */
int gpu_sem_start_signalling(struct gpu_sem *gpu_sem, struct gpu_context *context,
                             enum gpu_signaler signaler);

/* Fails with the fault, if one has released a stream of this member or is about to. */
int gpu_sems_check_released(shmsync_space *space);

/*
 * Waits until the context's work is done, and fails if some of it ran without its data. `doing` and
 * `name` are as for gpu_check().
 */
int gpu_sems_finish(struct gpu_context *context, const char *doing, const char *name);

/* Whether a stream in that context is parked, or a kernel there may be waiting. */
bool gpu_sems_hold_up(struct gpu *gpu, unsigned long long context_id);

/* Whether a stream has been made to wait for a count that has not come. */
bool gpu_sem_is_parked(const struct gpu_sem *gpu_sem);

bool lane_is_idle(const struct gpu_sem *gpu_sem, const struct lane *lane);
bool gpu_sem_is_drained(const struct gpu_sem *gpu_sem);
bool gpu_sem_has_queued_signals(const struct gpu_sem *gpu_sem);

/* Has the daemon break the semaphore, and so release its streams. It never blocks. */
void gpu_sem_give_up(struct gpu_sem *gpu_sem);

/* Gives up if the member was cancelled while a stream was parked. */
void gpu_sem_apply_cancel(struct gpu_sem *gpu_sem);

/* Gives up if the context that signals it has been ruined. */
void gpu_sem_apply_ruin(struct gpu_sem *gpu_sem);

/* Takes a drained gpu_sem off its handle and frees it. Hold the gpu's mutex. */
void gpu_sem_free(struct gpu_sem *gpu_sem);

/* These three do nothing for a member that uses no GPU. */

/* For a renewal. Fails with EBUSY while streams have work on the handle. */
int gpu_sem_unregister(shmsync_sem *sem);

/* For a close. Returns true if that has to wait for streams, and will be done by the rescuer. */
bool gpu_sem_defer_close(shmsync_sem *sem);

/* For a detach: gives up parked streams or, if there are none, waits for the queued signals. */
void gpu_sems_leave(shmsync_space *space);
