/* The language that the model and the real members share: a step, and what came of it. */
#pragma once

#include <stdio.h>

#include "tests/support/rig.h"

/* Few of each, so that steps keep meeting one another. */
#define MEMBERS 4
#define SLOTS 3 /* a member's handles */
#define NAMES 3
#define LARGEST 2 /* signalers, permits, ranks or readers */

#define QUEUE_SLOTS 3
#define ATTEMPTS 2
#define AT_ONCE 2 /* the calls of one handle, and again its jobs */
#define CAPACITY 256U
#define SHORT_MOST 7168U /* the longest message of a queue that takes no chunks */
#define LIMIT 16384U     /* of 4 chunks. Messages take 2 or 4, so free ones are in a row. */

enum kind {
    SEMAPHORE,
    BARRIER,
    LOCK,
    ONCE,
    ATOMIC,
    BUFFER,
    EVENT,
    CHANNEL,
    QUEUE,
    KIND_COUNT,
};

/* Every wait has a timeout of 0, but for that of a large message for which the model has room. */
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
    SET,
    CLEAR,
    ASK, /* whether an event is set, or a job cancelled */
    SEND,
    RECEIVE,
    CONNECT,
    PUT,
    START,
    NEXT,
    CLOSE_CALL,
    TAKE,
    SEND_PART,
    REPLY,
    FINISH,
    VERB_COUNT,
};

struct message {
    uint32_t bytes;
    uint32_t fill; /* each of them, or 0 if there are none */
};

struct step {
    enum verb verb;
    uint32_t member;
    uint32_t slot;
    uint32_t name;
    enum kind kind; /* to open, or of the handle in the slot */
    uint32_t flags;
    uint32_t size; /* for a semaphore, 0 makes a waiter; for a channel, a reader */
    /* A label, a rank, a permit, a value, a generation, which call or job, or 1 for a worker. */
    uint32_t argument;
    struct message message; /* to send, or as large as the buffer to receive in */
    bool succeeds;          /* in the model */
};

struct outcome {
    int result;
    uint32_t culprit; /* the label that its fault names, or 0 */
    uint64_t value;
    struct message message;
};

static inline uint64_t job_value(uint64_t id, uint32_t attempt)
{
    return id * 10 + attempt;
}

/* As `status` spells them. */
extern const char *const kind_names[KIND_COUNT];
extern const char *const object_names[NAMES];

void step_print(const struct step *step, const struct outcome *outcome, FILE *file);
