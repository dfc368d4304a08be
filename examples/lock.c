/* Workers share two GPU slots. One dies holding a slot, and its next holder is told to reset it. */
#include "example.h"

#define SLOTS 2

static void crasher(int unused)
{
    shmsync_lock *slots;

    (void)unused;
    must(shmsync_lock_open(attach_as("crasher", -1), "gpus", SLOTS, 0, &slots));
    must(shmsync_lock_acquire(slots, SHMSYNC_FOREVER, NULL));
    raise(SIGKILL);
}

int main(void)
{
    shmsync_space *space = attach_as("worker", -1);
    shmsync_lock *slots;
    uint32_t held[SLOTS];
    int resets = 0;

    must(shmsync_lock_open(space, "gpus", SLOTS, 0, &slots));
    waitpid(spawn(crasher, 0), NULL, 0);

    for (int i = 0; i < SLOTS; i++) {
        if (must(shmsync_lock_acquire(slots, SHMSYNC_FOREVER, &held[i])) == SHMSYNC_OWNER_DIED) {
            printf("slot %" PRIu32 " needs a reset: %s\n", held[i], shmsync_last_error());
            resets++;
        } else {
            printf("slot %" PRIu32 " is ready\n", held[i]);
        }
    }
    require(resets == 1, "one slot comes back from the dead worker");

    require(shmsync_lock_acquire(slots, 0, NULL) == SHMSYNC_ETIMEDOUT, "there is no third slot");
    printf("a third: %s\n", shmsync_last_error());

    for (int i = 0; i < SLOTS; i++)
        must(shmsync_lock_release(slots, held[i]));
    shmsync_lock_close(slots);
    shmsync_detach(space);
    return 0;
}
