/* Waiting for the space's end, and ending the process with it. */
#pragma once

#include "client/core/space.h"

/* Comes first when a member leaves or fails. An end that follows is no reason to exit. */
static inline void ending_excuse(shmsync_space *space)
{
    if (!space_has_ended(space))
        atomic_store(&space->excused, true);
}
