/* One worker compiles a kernel for all. The first to try crashes, and another takes over. */
#include <string.h>

#include "example.h"

#define WORKERS 3

static void crasher(int unused)
{
    shmsync_once *once;

    (void)unused;
    must(shmsync_once_open(attach_as("crasher", -1), "kernel", 0, &once));
    require(shmsync_once_begin(once, SHMSYNC_FOREVER) == SHMSYNC_CHOSEN, "the first is chosen");
    raise(SIGKILL);
}

static void worker(int number)
{
    shmsync_space *space = attach_as("worker", number);
    shmsync_atomic *builds;
    shmsync_once *once;
    char path[64];

    must(shmsync_atomic_open(space, "builds", 0, &builds));
    must(shmsync_once_open(space, "kernel", 0, &once));

    int result = must(shmsync_once_begin(once, SHMSYNC_FOREVER));
    if (result == SHMSYNC_OWNER_DIED)
        printf("worker%d takes over: %s\n", number, shmsync_last_error());
    if (result > 0) {
        /* A path of its own for each attempt, so that a half-written file is never used. */
        uint64_t attempt;
        must(shmsync_once_attempt(once, &attempt));
        snprintf(path, sizeof(path), "kernel-%" PRIu64 ".so", attempt);
        must(shmsync_atomic_add(builds, 1, NULL));
        must(shmsync_once_publish(once, path, strlen(path) + 1));
    }

    must(shmsync_once_get(once, path, sizeof(path), NULL, NULL));
    printf("worker%d loads %s\n", number, path);
    shmsync_once_close(once);
    shmsync_atomic_close(builds);
    shmsync_detach(space);
}

int main(void)
{
    shmsync_space *space = attach_as("launcher", -1);
    shmsync_atomic *builds;
    uint64_t count;

    must(shmsync_atomic_open(space, "builds", 0, &builds));
    waitpid(spawn(crasher, 0), NULL, 0);
    run_workers(worker, WORKERS);

    must(shmsync_atomic_load(builds, &count));
    require(count == 1, "the kernel is built once");
    shmsync_atomic_close(builds);
    shmsync_detach(space);
    return 0;
}
