/* Semaphores inside kernels. */
#include "tests/gpu/gpu.h"
#include "tests/support/test.h"

enum {
    SATISFIED,
    TIMED_OUT,
    BROKEN
};

static shmsync_device_sem resident_handle(shmsync_sem *sem, shmsync_buffer *buffer, size_t offset,
                                          uint32_t flags)
{
    shmsync_device_sem handle;
    OK(shmsync_sem_device_in(sem, buffer, offset, flags, &handle));
    return handle;
}

TEST(gpu_kernel_waits_for_the_host_and_keeps_its_cursor)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_sem *out = open_signaler(space, "s", 1, 0);
    shmsync_sem *in = open_waiter(space, "s", 0);

    OK(shmsync_sem_add(out, 2));
    OK(shmsync_sem_wait(in, 0));
    struct kernel_args args = {.in = device_handle(in, 0), .spins = 10000};
    FAILS(shmsync_sem_device(in, 0, &args.out), SHMSYNC_EBUSY, "open another");

    run(KERNEL_peek, args);
    CHECK(results[0] == SATISFIED && results[1] == TIMED_OUT && results[2] == 2);
    args.spins = UINT64_MAX;
    launch(KERNEL_take, stream, args);
    OK(shmsync_sem_add(out, 2));
    CLOSE(out);
    CU(cuStreamSynchronize(stream));
    CHECK(results[0] == SATISFIED && results[1] == 3);

    run(KERNEL_peek, args);
    CHECK(results[0] == SATISFIED && results[1] == BROKEN && results[2] == 4);
    run(KERNEL_give, (struct kernel_args){.out = args.in});
    CHECK(!results[0] && !results[1]);
}

TEST(gpu_kernel_signals_the_host)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_sem *out = open_signaler(space, "s", 1, 0);
    shmsync_sem *in = open_waiter(space, "s", 0);

    OK(shmsync_sem_signal(out));
    launch(KERNEL_give, stream,
           (struct kernel_args){.out = device_handle(out, SHMSYNC_DEVICE_SIGNALS)});
    OK(shmsync_sem_wait_value(in, 3, FOREVER));
    CU(cuStreamSynchronize(stream));
    CHECK(results[0] && results[1] && results[2] == 3);

    FAILS(shmsync_sem_signal_stream(registered(out), stream), SHMSYNC_EPERM, "both streams and");
    CLOSE(out);
    CHECK_EQ(shmsync_sem_wait_value(in, 4, 0), SHMSYNC_ECLOSED);
}

static void relay_in_a_kernel(uint64_t first, bool resident)
{
    gpu_start();
    shmsync_space *space = attach("player", 0);
    shmsync_buffer *buffer = scratch_buffer(space, "data");
    shmsync_sem *out = open_signaler(space, first ? "pong" : "ping", 1, 0);
    shmsync_sem *in = open_waiter(space, first ? "ping" : "pong", 0);
    uint32_t signals = SHMSYNC_DEVICE_SIGNALS;

    run(KERNEL_relay, (struct kernel_args){
                          .in = resident ? resident_handle(in, buffer, first ? 128 : 256, 0)
                                         : device_handle(in, 0),
                          .out = resident ? resident_handle(out, buffer, first ? 256 : 128, signals)
                                          : device_handle(out, signals),
                          .data = gpu_view(buffer)->data,
                          .spins = UINT64_MAX,
                          .rounds = 100,
                          .turn = first,
                      });
    CHECK_EQ(results[0], 0);
    step_post();
    step_await(2);
}

static void check_kernels_take_turns(bool resident)
{
    pid_t pid;
    CHILD(pid)
        relay_in_a_kernel(1, resident);
    relay_in_a_kernel(0, resident);
    child_join(pid);
}

TEST(gpu_kernels_of_two_processes_take_turns_through_host_memory)
{
    check_kernels_take_turns(false);
}

TEST(gpu_kernels_of_two_processes_take_turns_through_gpu_memory)
{
    check_kernels_take_turns(true);
}

static void check_kernel_outlives_its_signaler(bool resident)
{
    pid_t victim;

    CHILD(victim) {
        gpu_start();
        shmsync_space *own = attach("victim", 0);
        shmsync_sem *out = open_signaler(own, "s", 1, 0);
        run(KERNEL_give, (struct kernel_args){
                             .out = resident ? resident_handle(out, scratch_buffer(own, "counts"),
                                                               8, SHMSYNC_DEVICE_SIGNALS)
                                             : device_handle(out, SHMSYNC_DEVICE_SIGNALS)});
        step_post();
        child_park();
    }
    gpu_start();
    step_await(1);
    shmsync_space *space = attach("waiter", 0);
    shmsync_sem *in = open_waiter(space, "s", 0);
    struct kernel_args args = {
        .in = resident ? resident_handle(in, scratch_buffer(space, "counts"), 8, 0)
                       : device_handle(in, 0),
        .spins = UINT64_MAX,
    };

    for (int i = 0; i < 3; i++)
        launch(KERNEL_take, stream, args);
    EVENTUALLY(results[1] == 2);
    child_kill(victim);
    CU(cuStreamSynchronize(stream));
    CHECK(results[0] == BROKEN && results[1] == 2);
    CHECK_EQ(shmsync_sem_wait_value(in, 3, 0), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "victim", victim);
}

TEST(gpu_kernel_stops_spinning_on_a_dead_signaler)
{
    check_kernel_outlives_its_signaler(false);
}

TEST(gpu_kernel_stops_spinning_in_gpu_memory_on_a_dead_signaler)
{
    check_kernel_outlives_its_signaler(true);
}

TEST(gpu_kernel_stops_spinning_when_the_space_ends)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);

    launch(KERNEL_take, stream,
           (struct kernel_args){.in = device_handle(open_waiter(space, "s", 0), 0),
                                .spins = UINT64_MAX});
    OK(shmsync_abort(space, NULL));
    CU(cuStreamSynchronize(stream));
    CHECK_EQ(results[0], BROKEN);
}

TEST(gpu_kernel_behind_a_released_stream_signals_nothing_valid)
{
    gpu_start();
    shmsync_space *space = attach("stage", 0);
    shmsync_space *next = attach("next", 0);
    shmsync_sem *source = open_signaler(next, "source", 1, 0);
    shmsync_sem *in = registered(open_waiter(space, "source", 0));
    shmsync_device_sem outs[] = {
        device_handle(open_signaler(space, "host", 1, 0), SHMSYNC_DEVICE_SIGNALS),
        resident_handle(open_signaler(space, "resident", 1, 0), scratch_buffer(space, "counts"), 0,
                        SHMSYNC_DEVICE_SIGNALS),
    };
    shmsync_device_sem ins[] = {
        device_handle(open_waiter(next, "host", 0), 0),
        resident_handle(open_waiter(next, "resident", 0), scratch_buffer(next, "counts"), 0, 0),
    };

    OK(shmsync_sem_wait_stream(in, stream));
    for (size_t i = 0; i < COUNT_OF(outs); i++)
        launch(KERNEL_give, stream, (struct kernel_args){.out = outs[i]});
    CLOSE(source);
    CU(cuStreamSynchronize(stream));

    for (size_t i = 0; i < COUNT_OF(ins); i++) {
        run(KERNEL_peek, (struct kernel_args){.in = ins[i]});
        CHECK(results[0] == BROKEN && results[1] == BROKEN && results[2] == 0);
    }
}

TEST(gpu_semaphore_in_gpu_memory_is_for_kernels_in_one_place)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_buffer *buffer = scratch_buffer(space, "counts");
    shmsync_sem *in = open_waiter(space, "s", 0);
    shmsync_device_sem handle;

    FAILS(shmsync_sem_device_in(in, buffer, 4, 0, &handle), SHMSYNC_EINVAL, "aligned");
    FAILS(shmsync_sem_device_in(in, buffer, 4096, 0, &handle), SHMSYNC_EINVAL, "offset 4096");
    resident_handle(open_signaler(space, "s", 1, 0), buffer, 8, SHMSYNC_DEVICE_SIGNALS);

    FAILS(shmsync_sem_device_in(in, buffer, 16, 0, &handle), SHMSYNC_EMISMATCH, "elsewhere");
    FAILS(shmsync_sem_device(in, 0, &handle), SHMSYNC_EMISMATCH, "elsewhere");
    FAILS(shmsync_sem_wait(in, FOREVER), SHMSYNC_EINVAL, "only kernels");
    shmsync_sem *refused = open_signaler(space, "u", 1, 0);
    CHECK_EQ(shmsync_sem_advance(refused, UINT64_MAX), SHMSYNC_ERANGE);
    resident_handle(open_waiter(space, "u", 0), buffer, 16, 0);
    FAILS(shmsync_sem_signal(refused), SHMSYNC_EINVAL, "only kernels");
    FAILS(shmsync_sem_advance(refused, 7), SHMSYNC_EINVAL, "only kernels");
    CHECK_EQ(value_of(refused), 0);
    FAILS(shmsync_sem_register(open_waiter(space, "t", 0)), SHMSYNC_EINVAL, "register 't' before");
}

TEST(gpu_kernel_that_crashed_does_not_pass_for_a_clean_close)
{
    shmsync_sem *in = open_waiter(attach("waiter", 0), "s", 0);
    pid_t pid;

    CHILD(pid) {
        gpu_start();
        device_handle(open_signaler(attach("crasher", 0), "s", 1, 0), SHMSYNC_DEVICE_SIGNALS);
        launch(KERNEL_crash, stream, (struct kernel_args){0});
        CHECK(cuStreamSynchronize(stream) != CUDA_SUCCESS);
    }
    CHECK_EQ(shmsync_sem_wait(in, FOREVER), SHMSYNC_EABORTED);
    child_join(pid);
}
