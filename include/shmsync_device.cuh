/*
 * A shmsync semaphore inside a kernel.
 *
 *     __global__ void consume(shmsync::device_sem ready, const float *data)
 *     {
 *         __shared__ shmsync::status status;
 *         if (threadIdx.x == 0)
 *             status = ready.wait(1000000);
 *         __syncthreads();
 *         if (status != shmsync::satisfied)
 *             return;
 *         ...
 *     }
 *
 * Make the handle on the host with shmsync_sem_device() or shmsync_sem_device_in(). One thread at a
 * time may use it. Its counts live in device memory, so they carry over from one kernel to the
 * next, also when a graph is replayed. Without MPS, processes take turns on one GPU, and kernels
 * there should not spin on each other: use stream waits.
 *
 * It compiles under NVRTC, and also for the host, where the pointers must be host addresses.
 */
#ifndef SHMSYNC_DEVICE_CUH
#define SHMSYNC_DEVICE_CUH

#ifdef __CUDACC_RTC__
#include "shmsync_device_sem.h"
#else
#include "shmsync_cuda.h"
#endif

#ifdef __CUDACC__
#define SHMSYNC_INLINE __host__ __device__ __forceinline__
#else
#define SHMSYNC_INLINE inline
#endif

namespace shmsync
{

enum status : int {
    satisfied = 0,
    timed_out = 1,
    broken = 2, /* or closed; a wait on the host handle then tells the fault */
};

namespace detail
{

/* Set in `state` by a fault, and afterwards in `count` to release streams. */
constexpr unsigned long fault_bit = 1UL << 62;

/* Reading `state` crosses the bus, so a count in GPU memory is read this many times for each. */
constexpr unsigned long spins_per_check = 4096;

/* The other side may be a CPU or another GPU, so every access has system scope. */
template <bool acquire> SHMSYNC_INLINE unsigned long load(const unsigned long *word)
{
#ifdef __CUDA_ARCH__
    unsigned long value;
    if (acquire)
        asm volatile("ld.acquire.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    else
        asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
#else
    return __atomic_load_n(word, acquire ? __ATOMIC_ACQUIRE : __ATOMIC_RELAXED);
#endif
}

/* A plain store: a GPU's read-modify-write on host memory need not be atomic. */
template <bool release> SHMSYNC_INLINE void store(unsigned long &word, unsigned long value)
{
#ifdef __CUDA_ARCH__
    if (release)
        asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(&word), "l"(value) : "memory");
    else
        asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(&word), "l"(value) : "memory");
#else
    __atomic_store_n(&word, value, release ? __ATOMIC_RELEASE : __ATOMIC_RELAXED);
#endif
}

} // namespace detail

class device_sem
{
  public:
    device_sem() = default;

    SHMSYNC_INLINE device_sem(const shmsync_device_sem &handle) : sem(handle)
    {
    }

    /* Waits for the next signal, looking at most `spins` + 1 times. Only success consumes it. */
    SHMSYNC_INLINE status wait(unsigned long spins) const
    {
        return take<true>(spins);
    }

    /* The same, but later reads are not ordered after the signaler's writes. */
    SHMSYNC_INLINE status relaxed_wait(unsigned long spins) const
    {
        return take<false>(spins);
    }

    SHMSYNC_INLINE status poll() const
    {
        return take<true>(0);
    }

    /*
     * Sends one signal after this thread's earlier writes; put __syncthreads() first to cover the
     * block's. Returns false, having sent nothing, if the handle may not signal or sees a fault.
     */
    SHMSYNC_INLINE bool signal() const
    {
        return send<true>();
    }

    SHMSYNC_INLINE bool relaxed_signal() const
    {
        return send<false>();
    }

    /* The signals that this handle has taken, and the count that it has raised. */
    SHMSYNC_INLINE unsigned long received() const
    {
        return sem.local[0];
    }

    SHMSYNC_INLINE unsigned long sent() const
    {
        return sem.local[1];
    }

  private:
    /*
     * A count in host memory is valid only if no fault is seen after it: a released stream goes on
     * to store counts that mean nothing. One in GPU memory is guarded by its signaler instead.
     */
    template <bool acquire> SHMSYNC_INLINE status look(unsigned long target, bool check) const
    {
        bool resident = (sem.flags & SHMSYNC_DEVICE_RESIDENT) != 0;
        bool reached = detail::load<acquire>(sem.count) >= target;
        if (resident ? reached || !check : !reached && !check)
            return reached ? satisfied : timed_out;
        if (!acquire)
            detail::load<true>(sem.count); /* keeps the look for a fault after the count */

        unsigned long state = detail::load<true>(sem.state);
        if (state < detail::fault_bit)
            return reached ? satisfied : timed_out;
        unsigned long last = resident ? detail::load<true>(sem.count) : state - detail::fault_bit;
        return last >= target ? satisfied : broken;
    }

    template <bool acquire> SHMSYNC_INLINE status take(unsigned long spins) const
    {
        unsigned long target = received() + 1;

        for (unsigned long spin = 0;; spin++) {
            bool last = spin == spins;
            status result =
                look<acquire>(target, last || (spin + 1) % detail::spins_per_check == 0);
            if (result == satisfied)
                sem.local[0] = target;
            if (result != timed_out || last)
                return result;
        }
    }

    template <bool release> SHMSYNC_INLINE bool send() const
    {
        if (!(sem.flags & SHMSYNC_DEVICE_SIGNALS) || sent() + 1 >= detail::fault_bit ||
            ((sem.flags & SHMSYNC_DEVICE_GUARDED) &&
             detail::load<true>(sem.state) >= detail::fault_bit))
            return false;
        detail::store<release>(*sem.count, ++sem.local[1]);
        return true;
    }

    shmsync_device_sem sem;
};

} // namespace shmsync

#undef SHMSYNC_INLINE

#endif
