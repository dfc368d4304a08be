/* Four workers initialise one handle, two time a round trip, and then one is killed. */
#include <time.h>

#include "example.h"

#define WORKERS 4
#define VICTIM 3
#define BATCH 1000
#define BATCHES 201

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static int make_handle(shmsync_once *once, void *rank)
{
    uint64_t handle = now_ns();
    printf("worker%d was chosen, and makes the handle %#" PRIx64 "\n", *(int *)rank, handle);
    return shmsync_once_publish(once, &handle, sizeof(handle));
}

static void share_handle(shmsync_space *space, int rank)
{
    shmsync_once *once;
    uint64_t handle;

    must(shmsync_once_open(space, "handle", 0, &once));
    must(shmsync_once_call(once, make_handle, &rank, SHMSYNC_FOREVER));
    must(shmsync_once_get(once, &handle, sizeof(handle), NULL, NULL));
    printf("worker%d has the handle %#" PRIx64 "\n", rank, handle);
    shmsync_once_close(once);
}

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static void ping_pong(shmsync_space *space, int rank)
{
    shmsync_sem *out;
    shmsync_sem *in;
    uint64_t times[BATCHES];

    must(shmsync_sem_open_signaler(space, rank ? "pong" : "ping", 1, 0, &out));
    must(shmsync_sem_open(space, rank ? "ping" : "pong", 0, &in));
    for (int batch = 0; batch < BATCHES; batch++) {
        uint64_t start = now_ns();
        for (int trip = 0; trip < BATCH; trip++) {
            must(rank ? shmsync_sem_wait(in, SHMSYNC_FOREVER) : shmsync_sem_signal(out));
            must(rank ? shmsync_sem_signal(out) : shmsync_sem_wait(in, SHMSYNC_FOREVER));
        }
        times[batch] = now_ns() - start;
    }

    qsort(times, BATCHES, sizeof(times[0]), compare);
    if (rank == 0)
        printf("\nworker0 and worker1 made %d round trips: %" PRIu64 " ns each (median)\n",
               BATCH * BATCHES, times[BATCHES / 2] / BATCH);
    shmsync_sem_close(in);
    shmsync_sem_close(out);
}

static void report_death(shmsync_space *space, shmsync_sem *results, int rank)
{
    shmsync_atomic *killed_at;
    uint64_t then;

    must(shmsync_atomic_open(space, "killed-at", 0, &killed_at));
    int result = shmsync_sem_wait(results, SHMSYNC_FOREVER);
    uint64_t now = now_ns();

    require(result == SHMSYNC_EPEERDIED, "the wait ends with the signaler's death");
    must(shmsync_atomic_load(killed_at, &then));
    printf("worker%d knew after %" PRIu64 " us: %s\n", rank, (now - then) / 1000,
           shmsync_last_error());
    shmsync_atomic_close(killed_at);
}

static void worker(int rank)
{
    shmsync_space *space = attach_as("worker", rank);
    shmsync_sem *results;
    shmsync_sem *progress;

    must(shmsync_sem_open_signaler(space, "progress", SHMSYNC_ANYONE, 0, &progress));
    must(rank == VICTIM ? shmsync_sem_open_signaler(space, "results", 1, 0, &results)
                        : shmsync_sem_open(space, "results", 0, &results));
    share_handle(space, rank);
    must(shmsync_sem_signal(progress));
    must(shmsync_sem_wait_value(progress, WORKERS, SHMSYNC_FOREVER));

    if (rank < 2)
        ping_pong(space, rank);
    must(shmsync_sem_signal(progress));

    if (rank == VICTIM)
        pause();
    report_death(space, results, rank);
    shmsync_sem_close(results);
    shmsync_sem_close(progress);
    shmsync_detach(space);
}

int main(void)
{
    shmsync_space *space = attach_as("launcher", -1);
    shmsync_atomic *killed_at;
    shmsync_sem *progress;
    pid_t workers[WORKERS];

    setvbuf(stdout, NULL, _IOLBF, 0);
    must(shmsync_atomic_open(space, "killed-at", 0, &killed_at));
    must(shmsync_sem_open(space, "progress", 0, &progress));
    for (int rank = 0; rank < WORKERS; rank++)
        workers[rank] = spawn(worker, rank);

    must(shmsync_sem_wait_value(progress, (uint64_t)2 * WORKERS, SHMSYNC_FOREVER));
    printf("\nThe others now wait for worker%d, which gets SIGKILL.\n", VICTIM);
    must(shmsync_atomic_store(killed_at, now_ns()));
    kill_and_reap(workers[VICTIM]);
    for (int rank = 0; rank < VICTIM; rank++)
        join(workers[rank]);

    shmsync_sem_close(progress);
    shmsync_atomic_close(killed_at);
    shmsync_detach(space);
    return 0;
}
