/* What the queue's row shares with its part of `status`. */
#pragma once

#include "daemon/kinds/kind.h"
#include "shm/queue.h"

static inline struct queue queue_view(const struct object *object)
{
    return queue_of(object->space->store.catalog, object->space->store.arena, object->record);
}

/* The worker after `handle`, the first if that is NULL, or NULL at the end. */
const struct handle *queue_next_worker(const struct object *object, const struct handle *handle);

/* The hooks of these names. */
void queue_describe(cJSON *entry, const struct object *object);
uint64_t queue_target(const struct handle *handle, uint32_t goal, uint64_t noted);
const char *queue_cause(const struct object *object, uint32_t goal, uint64_t target);
uint64_t queue_job(const struct handle *handle);
void queue_stalls(cJSON *array, const struct object *object);
