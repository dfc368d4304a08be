/*
 * Two processes pass a GPU buffer back and forth in stream order. Each queues all of its turns at
 * once and synchronises only at the end: no host takes part in a hand-off.
 */
#include <cuda.h>
#include <shmsync_cuda.h>

#include "example.h"

#define ROUNDS 50
#define SIZE (1 << 20)

#define CUDA(call) require((call) == CUDA_SUCCESS, #call " succeeds")

static CUstream cuda_start(void)
{
    CUdevice device;
    CUcontext context;
    CUstream stream;

    must(shmsync_gpu_probe());
    CUDA(cuDeviceGet(&device, 0));
    CUDA(cuDevicePrimaryCtxRetain(&context, device));
    CUDA(cuCtxSetCurrent(context));
    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

static CUdeviceptr ball_open(shmsync_space *space, shmsync_buffer **buffer)
{
    const shmsync_view *view;
    void *memory;

    must(shmsync_gpu_buffer_open(space, "ball", SHMSYNC_WRITABLE, buffer));
    if (must(shmsync_buffer_begin(*buffer, SHMSYNC_FOREVER)) > 0) {
        must(shmsync_buffer_allocate(*buffer, SIZE, &memory));
        must(shmsync_buffer_publish(*buffer, NULL, 0));
    }
    must(shmsync_buffer_view(*buffer, &view));
    return (uintptr_t)view->data;
}

static void player(int side)
{
    static _Alignas(4096) unsigned char seen[4096]; /* pinned, so that copies to it do not block */
    CUstream stream = cuda_start();
    shmsync_space *space = attach_as("player", side);
    shmsync_buffer *buffer;
    CUdeviceptr ball = ball_open(space, &buffer);
    shmsync_sem *out;
    shmsync_sem *in;

    /* Everything that can wait for all streams comes before the first stream waits. */
    CUDA(cuMemHostRegister(seen, sizeof(seen),
                           CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    must(shmsync_sem_open_signaler(space, side ? "pong" : "ping", 1, 0, &out));
    must(shmsync_sem_open(space, side ? "ping" : "pong", 0, &in));
    must(shmsync_sem_register(out));
    must(shmsync_sem_register(in));

    for (int turn = side; turn < 2 * ROUNDS; turn += 2) {
        if (turn > 0)
            must(shmsync_sem_wait_stream(in, stream));
        CUDA(cuMemcpyDtoHAsync(&seen[turn], ball + SIZE - 1, 1, stream));
        CUDA(cuMemsetD8Async(ball, (unsigned char)(turn + 1), SIZE, stream));
        must(shmsync_sem_signal_stream(out, stream));
    }

    /* The stream also ends if the peer dies, so check before trusting what it did. */
    CUDA(cuStreamSynchronize(stream));
    must(shmsync_sem_check_stream(in));
    for (int turn = side; turn < 2 * ROUNDS; turn += 2)
        require(seen[turn] == turn, "each turn sees the one before it");
    printf("player%d took %d turns\n", side, ROUNDS);

    shmsync_sem_close(in);
    shmsync_sem_close(out);
    shmsync_buffer_close(buffer);
    shmsync_detach(space);
}

int main(void)
{
    run_workers(player, 2); /* CUDA is started after the fork */
    return 0;
}
