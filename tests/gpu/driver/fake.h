/*
 * A strict libcuda.so.1 for the tests alone, written against the real cuda.h. It is never
 * installed, and nothing that is timed on it means anything.
 *
 * It aborts where the real driver's behaviour is undefined, and takes every liberty that the real
 * one may: device addresses fault on the CPU, new memory holds garbage, streams dawdle and never
 * wake a futex, freeing and registering wait for every stream of the process, unmapping waits for
 * none, and an exit handler shuts it down.
 */
#pragma once

#include <cuda.h>
#include <pthread.h>

#include "shm/base.h"

#define DEVICES 3

struct CUctx_st {
    int device; /* physical */
    _Atomic CUresult ruin;
};

_Noreturn void undefined(const char *what);

#define REQUIRE(condition) ((condition) ? (void)0 : undefined(#condition))

/* Applies the rules for every call, and any failure that a test has asked for. */
CUresult call_begin(const char *name, bool needs_context);

#define BEGIN_AS(needs_context)                                 \
    do {                                                        \
        CUresult refusal = call_begin(__func__, needs_context); \
        if (refusal)                                            \
            return refusal;                                     \
    } while (0)
#define BEGIN() BEGIN_AS(true)
#define BEGIN_WITHOUT_CONTEXT() BEGIN_AS(false)

CUcontext context_current(void);

/* Between this process's ordinals and physical devices; -1 if there is none. */
int device_physical(int ordinal);
int device_ordinal(int physical);

/* What the process has allocated, mapped, registered or created, and not yet given back. */
extern _Atomic int live_objects;

/* The host's view of device memory. It aborts if the access is not allowed. */
void *translate(CUdeviceptr address, size_t size, bool writing);

/* Names a descriptor for other processes, and opens it there; -1 if that is not possible. */
void ipc_export(int fd, char reserved[CU_IPC_HANDLE_SIZE]);
int ipc_import(const char reserved[CU_IPC_HANDLE_SIZE]);

/* For calls that wait for all streams. Fails, and spoils it, if that disturbs a capture. */
CUresult streams_wait_for_all(void);

/* For tests, through dlsym(). */
void fake_cuda_fail(const char *name, int error); /* the next such call */
int fake_cuda_live(void);
