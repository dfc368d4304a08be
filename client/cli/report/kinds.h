/* All that the command knows about each kind of object, which is only how to show it. */
#pragma once

#include "client/cli/base/json.h"
#include "client/cli/report/table.h"

/* Only `state` is required. */
struct kind_view {
    const char *phrase; /* what to call it, if not by its name */

    /* Fills its last cell in `status`. */
    void (*state)(struct table *table, const cJSON *object);

    /* Follows its name where `why` tells of a wait. It has blanks; see why/wording.h. */
    const char *progress;

    /* The entries of the members who hold it, and the key, there or in the object, of what they
     * hold. */
    struct list (*holders)(const cJSON *object);
    const char *holding;
};

/* A later daemon's kind gets a view that supposes nothing about what its fields mean. */
const struct kind_view *kind_view(const cJSON *object);
bool kind_is_known(const cJSON *object);

/* "gpu_buffer" is written "GPU buffer". */
const char *kind_phrase(const cJSON *object);

struct list object_holders(const cJSON *object);
