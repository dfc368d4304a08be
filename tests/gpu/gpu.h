/*
 * What the GPU scenarios share. They use only the driver's public interface, and run unchanged on
 * the test driver and on a real one. CUDA does not survive a fork, so fork before gpu_start().
 */
#pragma once

#include <cuda.h>

#include "tests/gpu/kernels.h"
#include "tests/support/rig.h"

#define CU(call) CHECK_EQ(call, CUDA_SUCCESS)

#define X(name) KERNEL_##name,
enum kernel {
    KERNELS(X) KERNEL_COUNT
};
#undef X

/* Two streams, and host memory that kernels write their results to. */
extern CUstream stream;
extern CUstream other_stream;
extern volatile uint64_t *results;

/* Reads the kernels, for a process that is about to lose the right to. */
void gpu_load(void);

/* Sets the first GPU up. At the end, the test driver must show that nothing was leaked. */
void gpu_start(void);

bool on_test_driver(void);

/* What the test driver has allocated, mapped or created for this process. 0 on a real one. */
int live_objects(void);

/* Has the test driver fail a call. */
void fail_call(const char *name, CUresult error);

void launch(enum kernel kernel, CUstream on, struct kernel_args args);

/* Clears the results, launches on `stream`, and synchronises. */
void run(enum kernel kernel, struct kernel_args args);

/* Holds a stream, without shmsync, until the gate is opened. */
void gate_hold(CUstream on);
void gate_open(void);

shmsync_sem *registered(shmsync_sem *sem);
shmsync_device_sem device_handle(shmsync_sem *sem, uint32_t flags);

/* Maps a writable GPU buffer, making it if need be. */
shmsync_buffer *scratch_buffer(shmsync_space *space, const char *name);

const shmsync_view *gpu_view(shmsync_buffer *buffer);
uint8_t byte_at(const void *device, size_t offset);
