/* What ThreadSanitizer needs in order to follow the library. Other builds get nothing from here. */
#include <pthread.h>

#include "shm/base.h"

#if defined(__SANITIZE_THREAD__)
#define UNDER_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define UNDER_THREAD_SANITIZER
#endif
#endif

#ifdef UNDER_THREAD_SANITIZER

#define INTERPOSED __attribute__((visibility("default")))

/*
 * Older runtimes, such as GCC 12's, do not see this call take the mutex, and so report all that the
 * mutex guards. They do see the timed call, which differs only when someone sets the clock.
 */
INTERPOSED int pthread_mutex_clocklock(pthread_mutex_t *mutex, clockid_t clockid,
                                       const struct timespec *abstime)
{
    struct timespec now;
    clock_gettime(clockid, &now);

    int64_t left = (abstime->tv_sec - now.tv_sec) * SECOND + (abstime->tv_nsec - now.tv_nsec);
    struct timespec on_the_wall = timespec_of(deadline_after(clock_wall(), MAX(left, 0)));
    return pthread_mutex_timedlock(mutex, &on_the_wall);
}

#endif
