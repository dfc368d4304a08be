/* The hooks of a once that buffers share; kind.h describes them. */
#pragma once

#include "daemon/kinds/naming.h"
#include "shm/once.h"

void once_review(struct handle *handle);
void once_ended(struct handle *handle, uint64_t death);
void once_reconcile(struct object *object);
bool once_owns(const struct handle *handle);
bool once_may_own(const struct handle *handle);
bool once_is_empty(const struct object *object);
const char *once_cause(const struct object *object, uint32_t goal, uint64_t target);
void once_stalls(cJSON *array, const struct object *object);

#define ONCE_HOOKS                                                                          \
    .review = once_review, .ended = once_ended, .owns = once_owns, .may_own = once_may_own, \
    .can_be_taken = once_is_empty, .cause = once_cause, .stalls = once_stalls

static inline uint64_t once_load(const struct object *object)
{
    struct once_cell *cell = object_cell(object);
    return atomic_load(&cell->object.state);
}

/* Adds the phase, the attempt and the owner. */
void once_describe(cJSON *entry, const struct object *object, uint64_t state);

/* `device` is NULL for the host's memory. */
void once_describe_memory(cJSON *entry, uint64_t bytes, const uint8_t *device);

/* Adds who maps its memory, with `ended` also through a handle that has ended. */
void once_describe_mappers(cJSON *entry, const struct object *object, bool ended);
