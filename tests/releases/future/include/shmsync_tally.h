/* A kind of object that no release has. It stands for the next one. */
#pragma once

#include "shmsync.h"

typedef struct shmsync_tally shmsync_tally;

SHMSYNC_API int shmsync_tally_open(shmsync_space *space, const char *name, uint32_t flags,
                                   shmsync_tally **out);
SHMSYNC_API void shmsync_tally_close(shmsync_tally *tally);

/* Returns how many marks there now are. */
SHMSYNC_API int shmsync_tally_mark(shmsync_tally *tally);
