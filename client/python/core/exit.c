/*
 * Leaving at the end of the process. Python's own exit handlers cannot see the exit status, and run
 * while other threads may still be at work, so this is a handler of the C library's.
 */
#include "client/python/core/core.h"

struct resource_list spaces;

void exit_track(struct resource *space)
{
    space->uses++;
    LIST_INSERT_HEAD(&spaces, space, link);
}

void exit_untrack(struct resource *space)
{
    LIST_REMOVE(space, link);
    resource_drop(space);
}

/* With any other status the members die, and their peers are told of that status. */
static void on_process_exit(int status, void *unused)
{
    struct resource *space;

    (void)unused;
    LIST_FOREACH(space, &spaces, link) {
        if (status == 0) {
            space_retain(space->pointer); /* a daemon thread may still be in a call */
            shmsync_detach(space->pointer);
        }
    }
}

void exit_init(void)
{
    on_exit(on_process_exit, NULL);
}
