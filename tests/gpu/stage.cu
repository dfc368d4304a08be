/* The kernel that the CuPy tests give to NVRTC. */
#include <shmsync_device.cuh>

extern "C" __global__ void stage(shmsync::device_sem in, shmsync::device_sem out, int *runs)
{
    if (runs && in.wait(1UL << 32) == shmsync::satisfied) {
        ++*runs;
        out.signal();
    }
}
