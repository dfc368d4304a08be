/* The end of a space: by a fault, by damage, or because its last member has left. */
#pragma once

#include "daemon/model/space.h"

void spaces_init(void);

/* Catches up with every member's end, and tidies. */
void spaces_catch_up(void);

/* Aborts and removes every space. */
void spaces_purge(const char *reason);

/* Ends the space, unless it has ended already. `receipt` may be NULL. */
void space_end(struct space *space, const shmsync_fault *fault, const struct receipt *receipt);

/* Ends the space, for a reason that is no member's doing. */
void space_abort(struct space *space, const char *reason);

/* Aborts the space if its arena was truncated, and then returns true. */
bool space_check_damage(struct space *space);

/* Applies the ends of members that the kernel shows but the watches have yet to report. */
void space_catch_up(struct space *space);

/* Notifies every object's waiters. */
void space_wake_all(struct space *space);

/*
 * Starts a new epoch if the last member has left, and removes the space if nothing keeps it. It may
 * free the space, so it is the last thing that each of the loop's callbacks does.
 */
void space_tidy_or_free(struct space *space);
