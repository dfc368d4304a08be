/*
 * shmsync for GPUs: semaphores in stream order, GPU buffers, and sharing memory that exists
 * already.
 *
 * The rules of shmsync.h hold. These calls are in the same library, which loads the CUDA driver
 * (12.0 or later) at the first of them. Without a driver or a GPU each fails with ENOGPU, and an
 * error from the driver is EGPU. They work in the calling thread's current context, or in that of
 * the stream that they are given. Before a context is destroyed or the process exits: synchronise,
 * close the handles, and detach. This header needs no toolkit: a shmsync_stream is a CUstream or a
 * cudaStream_t, and NULL is the legacy default stream.
 */
#ifndef SHMSYNC_CUDA_H
#define SHMSYNC_CUDA_H

#include "shmsync.h"
#include "shmsync_device_sem.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct CUstream_st *shmsync_stream;

/* Returns 0 if a driver and a GPU are there. */
SHMSYNC_API int shmsync_gpu_probe(void);

/* ---- Semaphores in stream order ------------------------------------------------------------ */

/*
 * Lets streams use an ordinary semaphore's handle. The driver may make this wait for every stream
 * of the process, so register all handles before any stream waits. Register again after a renewal,
 * which fails with EBUSY while streams still have work on the handle.
 */
SHMSYNC_API int shmsync_sem_register(shmsync_sem *sem);

/*
 * These raise the count, by one or to `value`, once the stream's earlier work is done.
 *
 * The semaphore must have exactly one signaler, and that handle can no longer signal from the host.
 * It may move to another stream only when its earlier signals have run: EBUSY. If one of this
 * member's streams was released by a fault, these fail with that fault until the handle that it
 * waited on is renewed or closed. They are refused during graph capture.
 *
 * Closing the handle takes effect when its signals have run. Detaching waits for them, unless the
 * member also has a stream that waits: then they are lost, and the semaphore breaks.
 */
SHMSYNC_API int shmsync_sem_signal_stream(shmsync_sem *sem, shmsync_stream stream);
SHMSYNC_API int shmsync_sem_advance_stream(shmsync_sem *sem, uint64_t value, shmsync_stream stream);

/*
 * These make the stream wait for the next signal, moving the cursor now, or for `value`. Up to 8
 * streams can have work on one handle: EBUSY. They are refused during graph capture.
 *
 * A fault releases the stream, which then runs on without the data that it waited for. Every
 * semaphore that this member signals from a GPU breaks first, and so on downstream; so a stream's
 * waits and signals must all go through one member. A cancel, a
 * close or a detach releases the stream too, and breaks the semaphore for everyone with EABORTED.
 */
SHMSYNC_API int shmsync_sem_wait_stream(shmsync_sem *sem, shmsync_stream stream);
SHMSYNC_API int shmsync_sem_wait_value_stream(shmsync_sem *sem, uint64_t value,
                                              shmsync_stream stream);

/*
 * Call it after synchronising, before trusting the results. Returns 0 if every stream wait on this
 * handle was truly satisfied, the fault if one was released, or EAGAIN if one still waits. It only
 * reads memory.
 */
SHMSYNC_API int shmsync_sem_check_stream(shmsync_sem *sem);

/* ---- Semaphores in kernels; see shmsync_device.cuh ----------------------------------------- */

/*
 * Makes the handle's one device handle, which starts at its cursor and the present count. `flags`
 * is 0 or SHMSYNC_DEVICE_SIGNALS, which needs a semaphore with exactly one signaler. Like
 * shmsync_sem_register(), call it before any stream waits.
 */
SHMSYNC_API int shmsync_sem_device(shmsync_sem *sem, uint32_t flags, shmsync_device_sem *out);

/*
 * The same, with the count in GPU memory, where only kernels can use it. It is the 8 bytes at
 * `offset` in a mapped GPU buffer, which must start as zero and stay open as long as the handle.
 * All who use the semaphore must name the same place. A signaler needs the buffer writable, and
 * must have made its calls to shmsync_sem_register() first.
 */
SHMSYNC_API int shmsync_sem_device_in(shmsync_sem *sem, shmsync_buffer *buffer, size_t offset,
                                      uint32_t flags, shmsync_device_sem *out);

/* ---- GPU buffers --------------------------------------------------------------------------- */

/*
 * Opens a buffer whose memory is on a GPU. The shmsync_buffer_* calls work on it, with device
 * addresses. It is allocated on the current context's GPU, and mapped for the current context's.
 * Publishing synchronises that context first, and fails with the fault if one of this member's
 * streams was released. A buffer that a GPU reset has destroyed is made again.
 *
 * Closing or failing it synchronises the context before the memory is unmapped, so do neither
 * during a graph capture. While a stream or a kernel there may be waiting for a semaphore, the
 * memory stays mapped until the member next allocates, closes or detaches.
 */
SHMSYNC_API int shmsync_gpu_buffer_open(shmsync_space *space, const char *name, uint32_t flags,
                                        shmsync_buffer **out);

/* ---- Memory that the caller has already ---------------------------------------------------- */

/*
 * Ends the handle's attempt by publishing `size` bytes at any `address` inside a cudaMalloc
 * allocation. It first synchronises the memory's context, as publishing a buffer does. The value is
 * bound to this handle. Keep the memory until the importers are done.
 */
SHMSYNC_API int shmsync_once_publish_gpu(shmsync_once *once, const void *address, size_t size);

/*
 * Maps what was published so, without waiting; a handle has one mapping. Fails with EPEERDIED if
 * its owner has died, and with EAGAIN if nothing is published. Once shmsync_once_wait_dropped()
 * returns for the view's generation, stop using the memory and unmap it.
 */
SHMSYNC_API int shmsync_once_map_gpu(shmsync_once *once, const shmsync_view **view);

/* Synchronises the context, and unmaps. Closing the handle unmaps as closing a GPU buffer does. */
SHMSYNC_API int shmsync_once_unmap_gpu(shmsync_once *once);

#ifdef __cplusplus
}
#endif

#endif
