/* The library's table of kinds, for callers that choose one at run time; see shm/kinds.h. */
#pragma once

#include "client/core/open.h"
#include "client/core/poller.h"

struct kind_calls {
    /* The kind's public calls that open and close come to these. `out` is as for handle_open(). */
    int (*open)(shmsync_space *space, const struct open_request *open, void *out);
    void (*close)(struct handle *handle);

    /* For each goal that the kind has, the start of its pollable wait. */
    int (*start[GOAL_LIMIT])(struct handle *handle, uint64_t target, shmsync_poller *poller,
                             uint64_t tag);
};

#define KIND_CALLS(NAME, name) extern const struct kind_calls name##_calls;
KINDS(KIND_CALLS)

/* These fail with EINVAL for a kind that does not exist, or for a goal that the kind lacks. */
int kind_open(shmsync_space *space, const struct open_request *open, void *out);
int kind_start(struct handle *handle, uint32_t goal, uint64_t target, shmsync_poller *poller,
               uint64_t tag);

/* Accepts NULL. */
void kind_close(void *handle);
