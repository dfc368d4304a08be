/* The language that the model and the real members share: a step, and what came of it. */
#pragma once

#include <stdio.h>

#include "tests/support/rig.h"

/* Few of each, so that steps keep meeting one another. */
#define MEMBERS 4
#define SLOTS 3 /* a member's handles */
#define NAMES 3
#define LARGEST 2 /* signalers, permits or ranks */

enum kind {
    SEMAPHORE,
    BARRIER,
    LOCK,
    ONCE,
    ATOMIC,
    BUFFER,
    KIND_COUNT,
};

/* Every wait has a timeout of 0. */
enum verb {
    RESTART, /* the daemon */

    ATTACH,
    DETACH,
    ABANDON,
    DIE,
    ABORT_SPACE,
    CHECK_SPACE,
    UNLINK,

    OPEN,
    CLOSE_HANDLE,
    RENEW,
    ABORT_OBJECT,

    SIGNAL,
    WAIT,
    ARRIVE,
    ACQUIRE,
    RELEASE,
    BEGIN,
    PUBLISH,
    PUBLISH_BOUND,
    FAIL,
    FAIL_FOR_GOOD,
    GET,
    RESET,
    ADD,
    VERB_COUNT,
};

struct step {
    enum verb verb;
    uint32_t member;
    uint32_t slot;
    uint32_t name;
    enum kind kind; /* to open, or of the handle in the slot */
    uint32_t flags;
    uint32_t size;     /* for a semaphore, 0 makes a waiter */
    uint32_t argument; /* a label, a rank, a permit, a value or a generation */
};

struct outcome {
    int result;
    uint32_t culprit; /* the label that its fault names, or 0 */
    uint64_t value;
};

/* As `status` spells them. */
extern const char *const kind_names[KIND_COUNT];
extern const char *const object_names[NAMES];

void step_print(const struct step *step, const struct outcome *outcome, FILE *file);
