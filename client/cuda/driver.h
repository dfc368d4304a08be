/* The CUDA driver, loaded at first use: after cuInit, a forked child can no longer use it. */
#pragma once

#include "client/base/error.h"
#include "client/cuda/abi.h"
#include "shm/catalog.h"
#include "shmsync_cuda.h"

/* Filled when shmsync_gpu_probe() has returned 0. */
extern struct driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration
#define X(name, version, parameters) int(*name) parameters;
    CU_FUNCTIONS(X)
#undef X
} cu;

/* Records that `doing` failed with the driver's `error`, and returns the SHMSYNC_E* code. */
COLD int driver_fail(int error, const char *doing, const char *name);

/* Whether the error has ruined its context for good. */
bool driver_error_is_fatal(int error);

/* Tells this process from all others, in any PID namespace. */
uint64_t driver_process_token(void);

/* The device that this process knows by that UUID, or -1. */
int driver_find_device(const uint8_t uuid[UUID_SIZE]);

static inline void *pointer_of(cu_address address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): never dereferenced
}
