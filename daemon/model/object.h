/* Objects and their names. */
#pragma once

#include "daemon/model/space.h"
#include "shm/kinds.h"

#define LIFETIME_FLAGS (SHMSYNC_PERSIST | SHMSYNC_TRANSIENT)

struct object {
    const char *name; /* first, so that the tree's keys can be pointers to names */
    struct space *space;
    struct object_record *record;
    LIST_ENTRY(object) link;
    LIST_HEAD(, handle) handles; /* open or ended */
    uint32_t open_count;
    uint32_t keeper_count;   /* open handles of members other than observers */
    uint32_t signaler_count; /* open */
    bool in_cascade;         /* see kinds/cascade.c */
    bool trimming;           /* see kinds/trim.h */
    struct object *cascade_next;
    uint64_t retries_tallied;
    int deposit_fd; /* see deposit.h */
};

struct object *object_find(struct space *space, const char *name);

/* Makes the node of a record. */
int object_new(struct space *space, struct object_record *record, struct object **out,
               struct failure *failure);

/* Makes a node with a new record, which is still free. */
int object_allocate(struct space *space, const struct wire_request *request, uint32_t creator,
                    struct object **out, struct failure *failure);

/* Undoes object_allocate(). */
void object_free(struct object *object);

/* Frees a space's objects and their handles. */
void objects_free(struct space *space);

/* Enters the name in the index, in place of any other holder. Returns false without memory. */
bool object_index_name(struct object *object);
void object_unindex_name(struct object *object);

/* Frees the object if it has neither a name nor a handle. */
void object_free_if_unused(struct object *object);

/* Stages the blame that breaks or closes a sound object, unless its members know of another. */
void object_stage_blame(struct object *object, uint64_t blame);

/* Call it once that is committed. */
void object_announce_blame(const struct object *object);

/* Stages, commits and announces the blame, unless the object has one. */
void object_break(struct object *object, uint64_t blame);

static inline void *object_cell(const struct object *object)
{
    return arena_at(object->space->store.arena, &object->record->record);
}

static inline uint32_t object_ref(const struct object *object)
{
    return store_ref(&object->space->store, &object->record->record);
}

static inline bool object_is_named(const struct object *object)
{
    return object->record->record.state == OBJECT_NAMED;
}

static inline bool object_persists(const struct object *object)
{
    return object->record->flags & SHMSYNC_PERSIST;
}
