/* What callers bring: stream 0, another GPU's streams, graphs, and work that is still running. */
#include "tests/gpu/gpu.h"
#include "tests/support/test.h"

#define SIZE ((size_t)8 << 20)

TEST(gpu_stream_0_waits_and_signals)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_sem *in = registered(open_signaler(space, "in", 1, 0));
    shmsync_sem *out = registered(open_signaler(space, "out", 1, 0));

    OK(shmsync_sem_wait_stream(in, NULL));
    OK(shmsync_sem_signal_stream(out, NULL));
    CHECK(cuStreamQuery(NULL) == CUDA_ERROR_NOT_READY && value_of(out) == 0);
    OK(shmsync_sem_signal(in));
    OK(shmsync_sem_wait(out, FOREVER));
    CU(cuStreamSynchronize(NULL));
}

TEST(gpu_stream_of_another_gpu_is_used_there)
{
    CUcontext context;
    CUstream foreign;

    gpu_start();
    if (cuDeviceGet(&(CUdevice){0}, 1) != CUDA_SUCCESS)
        test_skip("this needs two GPUs");
    CU(cuDevicePrimaryCtxRetain(&context, 1));
    CU(cuCtxPushCurrent(context));
    CU(cuStreamCreate(&foreign, CU_STREAM_NON_BLOCKING));
    CU(cuCtxPopCurrent(&context));

    shmsync_sem *sem = registered(open_signaler(attach("a", 0), "s", 1, 0));
    OK(shmsync_sem_signal_stream(sem, foreign));
    OK(shmsync_sem_wait(sem, FOREVER));
    CU(cuStreamSynchronize(foreign));
    CU(cuStreamDestroy(foreign));
}

TEST(gpu_graph_is_replayed_between_a_wait_and_a_signal)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    uint64_t *data = gpu_view(scratch_buffer(space, "data"))->data;
    shmsync_sem *in = registered(open_signaler(space, "in", 1, 0));
    shmsync_sem *out = registered(open_signaler(space, "out", 1, 0));
    CUgraphExec step;
    CUgraph graph;

    CU(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(KERNEL_count_turn, stream, (struct kernel_args){.data = data});
    CU(cuStreamEndCapture(stream, &graph));
    CU(cuGraphInstantiate(&step, graph, 0));
    CU(cuGraphLaunch(step, stream)); /* the first launch uploads it */
    CU(cuStreamSynchronize(stream));

    for (int i = 0; i < 5; i++) {
        OK(shmsync_sem_wait_stream(in, stream));
        CU(cuGraphLaunch(step, stream));
        OK(shmsync_sem_signal_stream(out, stream));
    }
    for (uint64_t runs = 1; runs <= 5; runs++) {
        CHECK_EQ(results[0], runs);
        OK(shmsync_sem_signal(in));
        OK(shmsync_sem_wait(out, FOREVER));
        CHECK_EQ(results[0], runs + 1);
    }
    CU(cuStreamSynchronize(stream));
    CU(cuGraphDestroy(graph));
}

/* Queues far more than a call into the library takes. In the end the memory holds 1s. */
static void keep_busy(const void *data)
{
    for (uint8_t filler = 100; filler; filler--)
        CU(cuMemsetD8Async((uintptr_t)data, filler, SIZE, stream));
}

static void *draft(shmsync_buffer *buffer)
{
    void *data;
    CHECK(shmsync_buffer_begin(buffer, 0) > 0 && shmsync_buffer_allocate(buffer, SIZE, &data) == 0);
    return data;
}

TEST(gpu_buffer_is_not_unmapped_under_running_work)
{
    gpu_start();
    shmsync_buffer *buffer = open_gpu_buffer(attach("a", 0), "w", SHMSYNC_WRITABLE);

    keep_busy(draft(buffer));
    OK(shmsync_buffer_fail(buffer));
    CU(cuStreamQuery(stream));

    void *data = draft(buffer);
    OK(shmsync_buffer_publish(buffer, NULL, 0));
    keep_busy(data);
    CLOSE(buffer);
    CU(cuStreamQuery(stream));
}

TEST(gpu_buffer_is_unmapped_later_if_a_stream_is_parked)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_sem *sem = registered(open_signaler(attach("another", 0), "s", 1, 0));
    scratch_buffer(space, "first");
    int before = live_objects();
    shmsync_buffer *closed = scratch_buffer(space, "closed");
    shmsync_buffer *failed = open_gpu_buffer(space, "failed", 0);
    void *data[] = {gpu_view(closed)->data, draft(failed)};

    OK(shmsync_sem_wait_stream(sem, stream));
    for (size_t i = 0; i < COUNT_OF(data); i++)
        CU(cuMemsetD8Async((uintptr_t)data[i], 1, 1, stream));
    CLOSE(closed);
    OK(shmsync_buffer_fail(failed));
    OK(shmsync_sem_signal(sem));
    CU(cuStreamSynchronize(stream));

    CLOSE(failed);
    CHECK_EQ(live_objects(), before);
}

TEST(gpu_kernel_that_waits_does_not_hold_up_a_close)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_buffer *buffer = scratch_buffer(space, "b");
    shmsync_sem *out = open_signaler(space, "s", 1, 0);
    shmsync_device_sem in = device_handle(open_waiter(space, "s", 0), 0);

    launch(KERNEL_take, stream, (struct kernel_args){.in = in, .spins = UINT64_MAX});
    CLOSE(buffer);
    OK(shmsync_sem_signal(out));
    CU(cuStreamSynchronize(stream));
    CHECK_EQ(results[1], 1);
}

TEST(gpu_share_is_finished_first_and_not_unmapped_under_running_work)
{
    const shmsync_view *view;
    pid_t owner;

    CHILD(owner) {
        gpu_start();
        shmsync_once *own = open_once(attach("owner", 0), "kv");
        void *data;
        CU(cuMemAlloc((CUdeviceptr *)&data, SIZE));
        CHECK(shmsync_once_begin(own, 0) > 0);
        keep_busy(data);
        OK(shmsync_once_publish_gpu(own, data, SIZE));
        CU(cuStreamQuery(stream));
        step_post();
        child_park();
    }
    gpu_start();
    shmsync_once *once = open_once(attach("importer", 0), "kv");
    step_await(1);

    for (int close = 0; close < 2; close++) {
        OK(shmsync_once_map_gpu(once, &view));
        CHECK_EQ(byte_at(view->data, SIZE - 1), 1);
        keep_busy(view->data);
        if (close)
            CLOSE(once);
        else
            OK(shmsync_once_unmap_gpu(once));
        CU(cuStreamQuery(stream));
    }
    child_kill(owner);
}

TEST(gpu_share_of_virtual_memory_is_refused_with_the_way_out)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_once *once = open_once(space, "kv");
    void *data = gpu_view(scratch_buffer(space, "w"))->data;

    CHECK(shmsync_once_begin(once, 0) > 0);
    FAILS(shmsync_once_publish_gpu(once, data, 1), SHMSYNC_EGPU, "expandable_segments:False");
    CHECK_TEXT(shmsync_last_error(), "GPU buffer");
    OK(shmsync_once_publish(once, "plain", 6));
}
