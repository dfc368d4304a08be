/* Compiler helpers and the two clocks. */
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#include "shm/kernel.h"

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define COLD __attribute__((cold, noinline))
#define NOINLINE __attribute__((noinline))
#define ALWAYS_INLINE __attribute__((always_inline)) inline
#define PRINTF(text, first) __attribute__((format(printf, text, first)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
#define ROUND_UP(n, step) (((n) + (step)-1) / (step) * (step))

#define RELAXED_LOAD(object) atomic_load_explicit(object, memory_order_relaxed)
#define RELAXED_STORE(object, value) atomic_store_explicit(object, value, memory_order_relaxed)

/* 2^32 over the golden ratio. Its multiples spread evenly over the 32-bit numbers. */
#define GOLDEN_RATIO UINT32_C(0x9e3779b9)

#define MICROSECOND INT64_C(1000)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

/* LIST_FOREACH for a body that removes the current item. */
#define LIST_EACH_SAFE(item, head, link)                                     \
    for (__typeof__((head)->lh_first)(item) = (head)->lh_first, next_##item; \
         (item) && (next_##item = (item)->link.le_next, true); (item) = next_##item)

static inline void fd_close(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* Moves a descriptor out of its variable. */
static inline int fd_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void pointer_free(void *pointer)
{
    free(*(void **)pointer);
}

#define AUTO_CLOSE __attribute__((cleanup(fd_close)))
#define AUTO_FREE __attribute__((cleanup(pointer_free)))

static inline int64_t clock_read(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* Every timeout and duration. */
static inline int64_t clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* The same time as of the kernel's last tick, which is several times as fast to read. */
static inline int64_t clock_tick(void)
{
    return clock_read(CLOCK_MONOTONIC_COARSE);
}

/* Only for showing when something happened. */
static inline int64_t clock_wall(void)
{
    return clock_read(CLOCK_REALTIME);
}

static inline int64_t deadline_after(int64_t start, int64_t duration)
{
    return duration >= NEVER - start ? NEVER : start + duration;
}

/* For a timeout that spans several waits. Neither reads the clock if that is for ever. */
static inline int64_t deadline_of(int64_t timeout)
{
    return timeout == NEVER ? NEVER : deadline_after(clock_now(), timeout);
}

static inline int64_t time_left(int64_t deadline)
{
    int64_t left = deadline == NEVER ? NEVER : deadline - clock_now();
    return MAX(left, 0);
}

static inline struct timespec timespec_of(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / SECOND, .tv_nsec = ns % SECOND};
}

/* Starts to fetch a cache line that is about to be written. The builtin would fetch it to read. */
static inline void cpu_claim(const void *line)
{
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); /* `yield` is a no-op on most cores */
#endif
}
