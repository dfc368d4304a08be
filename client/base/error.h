/* The calling thread's last error. */
#pragma once

#include "shm/failure.h"

struct failure *last_failure(void);

/* Tells the compiler and the analyser that a failure is never taken for a success. */
static inline int negative(int code)
{
    if (code >= 0)
        __builtin_unreachable();
    return code;
}

/* Each records an error and evaluates to its code; see shm/failure.h. */
#define FAIL(...) negative(failure_set(last_failure(), __VA_ARGS__))
#define FAIL_ERRNO(...) negative(failure_set_errno(last_failure(), __VA_ARGS__))

static inline int fail_null(const char *argument)
{
    return FAIL(SHMSYNC_EINVAL, "%s is NULL", argument);
}
