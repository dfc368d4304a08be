/* Workers answer calls through a queue. One dies with a job, and another finishes it. */
#include <string.h>

#include "example.h"

#define WORKERS 3
#define CALLS 1000
#define FATAL 500 /* the first worker to take this one is killed */

static void meet(shmsync_space *space, int rank)
{
    shmsync_barrier *started;

    must(shmsync_barrier_open(space, "started", WORKERS + 1, (uint32_t)rank, 0, &started));
    must(shmsync_barrier_wait(started, SHMSYNC_FOREVER));
    shmsync_barrier_close(started);
}

static void worker(int rank)
{
    shmsync_space *space = attach_as("worker", rank);
    shmsync_queue *squares;
    shmsync_job job;
    uint64_t number;
    int result;

    must(shmsync_queue_open_worker(space, "squares", NULL, 0, &squares));
    meet(space, rank);
    while ((result = shmsync_queue_take(squares, SHMSYNC_FOREVER, &job)) != SHMSYNC_ECLOSED) {
        if (must(result) == SHMSYNC_OWNER_DIED)
            printf("worker%d takes over job %" PRIu64 ": %s\n", rank, job.id, shmsync_last_error());
        require(job.message.size == sizeof(number), "a job is one number");
        memcpy(&number, job.message.data, sizeof(number));
        if (number == FATAL && job.attempt == 1)
            raise(SIGKILL);

        uint64_t square = number * number;
        must(shmsync_job_reply(&job, &square, sizeof(square), SHMSYNC_FOREVER));
    }
    shmsync_queue_close(squares);
    shmsync_detach(space);
}

int main(void)
{
    shmsync_space *space;
    shmsync_queue *squares;
    int killed = 0;

    /* As the caller is vital, its leaving is what ends the workers' waits. */
    must(shmsync_attach(NULL, &(shmsync_options){.label = "caller", .flags = SHMSYNC_VITAL},
                        &space));
    must(shmsync_queue_open(space, "squares", NULL, 0, &squares));
    for (int rank = 0; rank < WORKERS; rank++)
        spawn(worker, rank);
    meet(space, WORKERS);

    for (uint64_t number = 0; number < CALLS; number++) {
        uint64_t square;
        size_t size;
        must(shmsync_queue_call(squares, &number, sizeof(number), &square, sizeof(square), &size,
                                SHMSYNC_FOREVER));
        require(square == number * number, "each call gets its own reply");
    }
    shmsync_queue_close(squares);
    shmsync_detach(space);

    for (int status; wait(&status) > 0;)
        killed += status != 0;
    require(killed == 1, "one worker dies, and the others leave");
    printf("all %d calls were answered\n", CALLS);
    return 0;
}
