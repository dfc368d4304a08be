/* The calling thread's last error. */
#pragma once

#include "shm/failure.h"

struct failure *last_failure(void);

/* Each records an error and evaluates to its code; see shm/failure.h. */
#define FAIL(...) failure_set(last_failure(), __VA_ARGS__)
#define FAIL_FAULT(...) failure_set_fault(last_failure(), __VA_ARGS__)
#define FAIL_ERRNO(...) failure_set_errno(last_failure(), __VA_ARGS__)

static inline int fail_null(const char *argument)
{
    FAIL(SHMSYNC_EINVAL, "%s is NULL", argument);
    return SHMSYNC_EINVAL;
}
