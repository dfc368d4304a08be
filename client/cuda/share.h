/* Sharing GPU memory that the caller has already, as a once's bound value. */
#pragma once

#include "shmsync.h"

/* Unmaps what the handle has mapped, if anything. */
void gpu_import_close(shmsync_once *once);
