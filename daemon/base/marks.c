#include "daemon/base/marks.h"

#include <pthread.h>
#include <sys/mman.h>

#include "shm/life.h"

#define THREADS_MAX 1024
#define STACK_SIZE ((size_t)256 << 10)
#define PATIENCE (20 * MILLISECOND)
#define UNSUITED 1U /* no armed value lacks FUTEX_WAITERS */

struct trial {
    _Atomic uint32_t life;
    _Atomic uint32_t report; /* the armed value, or UNSUITED */
    int64_t stay;            /* long enough for the prober to fall asleep */
    struct life_list list;
};

static void *trial_run(void *argument)
{
    struct trial *trial = argument;
    uint32_t armed = life_enlist(&trial->list, &trial->life);
    bool suited = armed & FUTEX_PRIVATE_FLAG;
    struct timespec stay = timespec_of(trial->stay);

    atomic_store(&trial->life, armed);
    atomic_store(&trial->report, suited ? armed : UNSUITED);
    futex_wake(&trial->report, FUTEX_EVERYONE);
    if (suited)
        nanosleep(&stay, NULL);
    return NULL;
}

/* Returns 0 if the mark woke this thread, -ETIMEDOUT if it did not, or -EAGAIN for no verdict. */
static int trial_hold(struct trial *trial, const pthread_attr_t *attributes)
{
    pthread_t thread;
    uint32_t armed;
    int result = -EAGAIN;

    atomic_store(&trial->report, 0);
    if (pthread_create(&thread, attributes, trial_run, trial) != 0)
        return -ETIMEDOUT;
    while (!(armed = atomic_load(&trial->report)))
        futex_wait(&trial->report, 0, FUTEX_EVERYONE, NEVER);
    if (armed != UNSUITED) {
        result =
            futex_wait(&trial->life, armed, FUTEX_EVERYONE, clock_now() + trial->stay + PATIENCE);
        trial->stay = MIN(2 * trial->stay, PATIENCE);
    }
    pthread_join(thread, NULL);
    return result;
}

bool marks_wake(void)
{
    struct trial *trial =
        mmap(NULL, sizeof(*trial), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_attr_t attributes;
    int result = -EAGAIN;

    if (trial == MAP_FAILED)
        return false;
    trial->stay = 100 * MICROSECOND;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);

    /* On a busy machine a thread may only be late. */
    for (int threads = 0, silences = 0; result != 0 && silences < 3 && threads < THREADS_MAX;
         threads++) {
        result = trial_hold(trial, &attributes);
        silences += result == -ETIMEDOUT;
    }
    pthread_attr_destroy(&attributes);
    munmap(trial, sizeof(*trial));
    return result == 0;
}
