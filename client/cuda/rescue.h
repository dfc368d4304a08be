/*
 * The two threads of a member that has registered a semaphore.
 *
 * The rescuer acts on cancels, keeps released streams released, and finishes deferred closes. It
 * makes no driver call, because a parked stream can block any of them. The prober does make one: it
 * asks whether a context with work on a semaphore has been ruined, which nothing else would notice.
 */
#pragma once

#include "client/cuda/context.h"

/* Starts them, unless they run. Hold the gpu's mutex. */
int rescue_start(shmsync_space *space);

/* Has the rescuer look at every semaphore. */
void rescue_alert(shmsync_space *space);

/* Says that a GPU now has work on a semaphore. */
void rescue_expect_work(shmsync_space *space);

/* Notices if a context has been ruined. */
void rescue_probe(struct gpu *gpu);

/* It may be called on the rescuer itself. */
void rescue_stop(shmsync_space *space);
