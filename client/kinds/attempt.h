/* Being chosen to initialise, and finishing the attempt: what onces and buffers share. */
#pragma once

#include "client/core/wait.h"
#include "shm/once.h"

struct shmsync_once {
    struct handle handle;
    _Atomic uint64_t told;      /* the last orphaned attempt that a wait here has reported */
    _Atomic uint64_t published; /* the last generation that this handle published */
    struct gpu_import *import;  /* see cuda/share.c */
};

/* Check the handle, and then run a wait or hand it to a poller. */
int attempt_wait(shmsync_once *once, int64_t timeout, const struct wait_type *type,
                 uint64_t target);
int attempt_start(shmsync_once *once, const struct wait_type *type, uint64_t target,
                  shmsync_poller *poller, uint64_t tag);

/*
 * The step of a wait whose goal is GOAL_BEGIN or GOAL_VALUE. It returns 0 when a value is
 * published, and sets `*state` to the state that says so.
 */
int attempt_step(struct wait *wait, uint64_t *state);
void attempt_give_up(struct wait *wait);
int attempt_heed_patrol(struct wait *wait); /* for GOAL_VALUE */
void attempt_explain(struct wait *wait, char *message);

/* Sets `*state` if the handle owns a running attempt, and fails with EPERM if not. */
int attempt_check_owner(const struct handle *handle, uint64_t *state);

/* Writes the value, and ends the handle's attempt in `phase`. */
int attempt_finish(struct handle *handle, enum once_phase phase, bool bound, const void *value,
                   size_t size);

int attempt_fail_for_good(struct handle *handle, const char *message);

/* Records the message of the failure for good in `state`; WAIT_PENDING if that state has passed. */
int attempt_report_failure(const struct handle *handle, uint64_t state);

/* Records that the calling thread owns the once, so that it cannot wait for itself. */
void attempt_mark_thread(struct handle *handle);

/* Leaves `state`, which the handle owns, for `phase`. Hold the handle's ownership mutex. */
void attempt_end(struct handle *handle, uint64_t state, enum once_phase phase, bool bound);

int value_check(const void *value, size_t size);
