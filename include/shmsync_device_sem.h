/* What the host hands to kernels. It includes nothing, because NVRTC has no standard headers. */
#ifndef SHMSYNC_DEVICE_SEM_H
#define SHMSYNC_DEVICE_SEM_H

/* Pass it to kernels by value. They must have ended before the handle is closed or renewed. */
typedef struct shmsync_device_sem {
    unsigned long *count;       /* what GPUs signal and wait on */
    const unsigned long *state; /* in host memory: the fault, and the last valid count */
    unsigned long *local;       /* in device memory: the cursor, and the signals sent */
    unsigned long flags;
} shmsync_device_sem;

#define SHMSYNC_DEVICE_SIGNALS 0x1U  /* kernels may signal, and from then on only they */
#define SHMSYNC_DEVICE_RESIDENT 0x2U /* set by the library: the count is in GPU memory */
#define SHMSYNC_DEVICE_GUARDED 0x4U  /* set by the library: a signal checks for a fault first */

#endif
