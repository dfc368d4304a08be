/* Start-up, which is the same after a crash as on the first day: adopt the regions and repair. */
#pragma once

#include "daemon/model/space.h"

/* Those that hold what a later release added. They are neither served nor changed. */
extern struct space_list spaces_aside;

/* On failure nothing that a member needs has been removed. */
int adopt_spaces(struct failure *failure);

/* Has the members reconnect, once the sockets listen. */
void adopt_recall_members(void);

/*
 * A space with a kind or a feature that this daemon does not know is set aside: its files stay as
 * they are, for a later daemon, and it is not served. These fail with EPROTO for such a space.
 */
int adopt_check_name(uint32_t owner, const char *name, struct failure *failure);
int adopt_check_id(uint64_t id, struct failure *failure);

/* Whether an earlier daemon has left any space. */
bool adopt_has_work(void);
