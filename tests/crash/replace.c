/* A replacement that neither its daemon nor its caller finishes. */
#include "client/core/handle.h"
#include "shm/once.h"
#include "tests/support/test.h"

TEST(replacement_that_a_killed_daemon_began_is_ended_when_its_caller_has_given_up)
{
    shmsync_space *space =
        attach_with(NULL, (shmsync_options){.connect_timeout_ns = 200 * MILLISECOND});
    shmsync_once *once = open_once(space, "o");
    shmsync_once *other = open_once(attach("peer", 0), "o");
    const struct handle *handle = (const struct handle *)once;
    struct once_cell *cell = handle->cell;

    CHECK(shmsync_once_begin(once, 0) > 0 && shmsync_once_publish(once, "old", 4) == 0);
    child_stop(daemon_pid);
    CHECK_EQ(shmsync_once_replace(once, 1, "new", 4), SHMSYNC_ENODAEMON);

    /* The daemon's first step, which nothing but a debugger could stop it after. */
    atomic_store(&cell->kept, 2);
    CHECK(once_take(cell, atomic_load(&cell->object.state), handle->ref));
    daemon_stop(SIGKILL);
    daemon_start();
    CHECK_EQ(shmsync_once_begin(other, FOREVER), SHMSYNC_CHOSEN);
}
