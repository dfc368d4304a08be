/* Ranks take steps together. While some are missing, a timeout says which. */
#include "example.h"

#define RANKS 4
#define STEPS 3

static void take_steps(shmsync_barrier *barrier, int rank)
{
    for (int step = 1; step <= STEPS; step++) {
        must(shmsync_barrier_wait(barrier, SHMSYNC_FOREVER));
        if (rank == 0)
            printf("all ranks have reached step %d\n", step);
    }
}

static void late_rank(int rank)
{
    shmsync_space *space = attach_as("rank", rank);
    shmsync_barrier *barrier;

    must(shmsync_barrier_open(space, "step", RANKS, (uint32_t)rank, 0, &barrier));
    take_steps(barrier, rank);
    shmsync_barrier_close(barrier);
    shmsync_detach(space);
}

int main(void)
{
    shmsync_space *space = attach_as("rank", 0);
    shmsync_barrier *barrier;
    pid_t others[RANKS];

    must(shmsync_barrier_open(space, "step", RANKS, 0, 0, &barrier));
    require(shmsync_barrier_wait(barrier, 1000000) == SHMSYNC_ETIMEDOUT, "rank 0 is alone");
    printf("%s\n", shmsync_last_error());

    for (int rank = 1; rank < RANKS; rank++)
        others[rank] = spawn(late_rank, rank);
    take_steps(barrier, 0); /* the first of these resumes the round that timed out */
    for (int rank = 1; rank < RANKS; rank++)
        join(others[rank]);

    shmsync_barrier_close(barrier);
    shmsync_detach(space);
    return 0;
}
