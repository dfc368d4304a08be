/* The futex calls, on words that processes share. All are async-signal-safe and keep errno. */
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "shm/base.h"

#define FUTEX_EVERYONE FUTEX_BITSET_MATCH_ANY

/* Returns how many it woke, or a negative errno value. */
static inline int futex_call(_Atomic uint32_t *word, int operation, uint32_t value,
                             const struct timespec *deadline, uint32_t extra)
{
    int saved = errno;
    int result = (int)syscall(SYS_futex, word, operation, value, deadline, word, extra);
    result = result < 0 ? -errno : result;
    errno = saved;
    return result;
}

/*
 * Sleeps while `*word` is `expected`, until a wake that shares a bit with `mask` or the monotonic
 * `deadline`. Returns 0, -EAGAIN, -EINTR, -ETIMEDOUT or -EFAULT.
 *
 * A wait for everyone that has a deadline is never restarted after a signal handler, even with
 * SA_RESTART. gVisor keeps that rule only for the call whose timeout is relative.
 */
static inline int futex_wait(_Atomic uint32_t *word, uint32_t expected, uint32_t mask,
                             int64_t deadline)
{
    if (deadline == NEVER)
        return futex_call(word, FUTEX_WAIT_BITSET, expected, NULL, mask);
    bool relative = mask == FUTEX_EVERYONE;
    struct timespec limit = timespec_of(relative ? time_left(deadline) : deadline);
    return futex_call(word, relative ? FUTEX_WAIT : FUTEX_WAIT_BITSET, expected, &limit, mask);
}

static inline void futex_wake(_Atomic uint32_t *word, uint32_t mask)
{
    futex_call(word, FUTEX_WAKE_BITSET, INT_MAX, NULL, mask);
}

/* Wakes the longest sleeper that shares a bit with `mask`, and returns whether there was one. */
static inline bool futex_wake_one(_Atomic uint32_t *word, uint32_t mask)
{
    return futex_call(word, FUTEX_WAKE_BITSET, 1, NULL, mask) > 0;
}

/* Applies a FUTEX_OP_* to the word and wakes all its sleepers, in a step that no kill can split. */
static inline void futex_change_and_wake(_Atomic uint32_t *word, uint32_t change, uint32_t operand)
{
    futex_call(word, FUTEX_WAKE_OP, INT_MAX, NULL, FUTEX_OP(change, operand, FUTEX_OP_CMP_LT, 0U));
}
