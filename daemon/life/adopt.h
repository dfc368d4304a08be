/* Start-up, which is the same after a crash as on the first day: adopt the regions and repair. */
#pragma once

#include "shm/failure.h"

/* On failure nothing that a member needs has been removed. */
int adopt_spaces(struct failure *failure);

/* Whether an earlier daemon has left any space. */
bool adopt_has_work(void);
