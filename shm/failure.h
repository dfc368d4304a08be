/* An error with its message and fault: what the daemon sends and what a thread last saw. */
#pragma once

#include "shm/text.h"

#define MESSAGE_SIZE 1024

struct failure {
    char message[MESSAGE_SIZE];
    shmsync_fault fault; /* its code is 0 if there is none */
};

/* These fill `failure` and return its code. All but the errno form are async-signal-safe. */
int failure_set(struct failure *failure, int code, const char *format, ...) PRINTF(3, 4);

/* Appends ": " and what `fault` says. */
int failure_set_fault(struct failure *failure, const shmsync_fault *fault, const char *format, ...)
    PRINTF(3, 4);

/* Appends ": ", the system's message for `error` and a remedy if there is one. */
int failure_set_errno(struct failure *failure, int error, const char *format, ...) PRINTF(3, 4);

/* Succeeds if `name` is valid. `what` says whose it is, as in "the label". */
int failure_check_name(struct failure *failure, const char *what, const char *name);

/* An abort that happens now. Without a culprit, `pid` is 0 and `label` is empty. */
shmsync_fault fault_of_abort(int32_t pid, const char *label, const char *reason);

/* Whether two faults tell of one event, although one may know more of it. */
static inline bool fault_is_same(const shmsync_fault *one, const shmsync_fault *other)
{
    return one->time_ns == other->time_ns && one->pid == other->pid;
}

/* Appends, for example, "rank2 (pid 4711) was killed by SIGKILL". */
void fault_describe(const shmsync_fault *fault, char *out, size_t capacity);

/* The word that JSON has for the code of a fault. */
const char *fault_cause(int code);

const char *result_describe(int code);
