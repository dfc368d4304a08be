/* Waits and `doing` spans in `status`. */
#pragma once

#include "daemon/base/json.h"
#include "daemon/model/handle.h"
#include "daemon/model/recording.h"

/* NULL if there is no such goal. */
const char *goal_name(uint32_t goal);

/*
 * A handle can have the waits of threads, and a stream's. These return NULL if it does not. `open`
 * saves reading one member's spans for each of its handles.
 */
cJSON *describe_thread_wait(const struct handle *handle, struct open_spans *open);
cJSON *describe_stream_wait(const struct handle *handle);

bool object_is_waited_for(const struct object *object);

/* Adds an entry for each `doing` span. */
void describe_doing(cJSON *array, const struct open_spans *open);
