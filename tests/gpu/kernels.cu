/* Compiled by nvcc for real GPUs, and as plain C++ for the test driver. */
#include "kernels.h"
#include "shmsync_device.cuh"

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#define HELPER static __device__
#else
#define KERNEL extern "C" void
#define HELPER static
#endif

static_assert(shmsync::detail::fault_bit == SHMSYNC_COUNT_MAX + 1);

HELPER void turn_take(const kernel_args &args, uint64_t turn)
{
    volatile uint64_t *data = args.data;
    args.results[0] += *data != turn;
    *data = turn + 1;
}

KERNEL take(kernel_args args)
{
    if (!args.results)
        return;
    shmsync::device_sem in = args.in;
    args.results[0] = static_cast<uint64_t>(in.wait(args.spins));
    args.results[1] = in.received();
}

KERNEL peek(kernel_args args)
{
    if (!args.results)
        return;
    shmsync::device_sem in = args.in;
    args.results[0] = static_cast<uint64_t>(in.poll());
    args.results[1] = static_cast<uint64_t>(in.relaxed_wait(args.spins));
    args.results[2] = in.received();
}

KERNEL give(kernel_args args)
{
    if (!args.results)
        return;
    shmsync::device_sem out = args.out;
    args.results[0] = out.signal();
    args.results[1] = out.relaxed_signal();
    args.results[2] = out.sent();
}

KERNEL take_turn(kernel_args args)
{
    if (!args.results)
        return;
    turn_take(args, args.turn);
}

KERNEL count_turn(kernel_args args)
{
    if (args.results)
        args.results[0] = ++*args.data;
}

KERNEL relay(kernel_args args)
{
    if (!args.results)
        return;
    shmsync::device_sem in = args.in;
    shmsync::device_sem out = args.out;

    for (uint64_t turn = args.turn; turn < 2 * args.rounds; turn += 2) {
        args.results[0] += turn && in.wait(args.spins) != shmsync::satisfied;
        turn_take(args, turn);
        args.results[0] += !out.signal();
    }
}

/* The test driver knows this one by its name. */
KERNEL crash(kernel_args args)
{
    if (!args.results)
        return;
#ifdef __CUDA_ARCH__
    __trap();
#endif
}
