/* Sharing GPU memory that the caller has already, as a once's bound value. */
#pragma once

#include <stdbool.h>

#include "shmsync.h"

/* As shmsync_once_publish_gpu(). Importers find the metadata in their view. */
int gpu_share_publish(shmsync_once *once, const void *address, size_t size, const void *metadata,
                      size_t metadata_size);

/*
 * Whether that generation of the once that `object` mentions is published, or is still mapped by a
 * process that lives. The member may have detached.
 */
bool gpu_share_is_needed(const shmsync_space *space, uint64_t object, uint64_t generation);

/* For a close. Returns true if the handle has a mapping, whose unmapping will finish the close. */
bool gpu_import_defer_close(shmsync_once *once);
