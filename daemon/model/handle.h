/* Who has what open. life/close.h has what follows when that stops. */
#pragma once

#include "daemon/model/member.h"
#include "daemon/model/object.h"

struct handle {
    struct handle_record *record;
    struct member *member;
    struct object *object;
    LIST_ENTRY(handle) member_link;
    LIST_ENTRY(handle) object_link;
};

/* Enters a handle whose three pointers are set in the lists and counts. */
void handle_index(struct handle *handle);

/* Takes a handle that is about to end out of its object's counts. */
void handle_uncount(struct handle *handle);

/* Frees the node of one that has ended, and makes its record available again. */
void handle_free_node(struct handle *handle);

/* The member's handle with this reference, or NULL. */
struct handle *handle_find(const struct member *member, uint32_t ref);
struct handle *handle_find_open(const struct member *member, uint32_t ref, uint32_t serial);

/* The object's handle with this reference, which may come from the arena, or NULL. */
struct handle *handle_find_on(const struct object *object, uint32_t ref);

static inline bool handle_is_open(const struct handle *handle)
{
    return handle->record->record.state == HANDLE_OPEN;
}

static inline uint32_t handle_ref(const struct handle *handle)
{
    return store_ref(&handle->member->space->store, &handle->record->record);
}

static inline struct handle_cell *handle_cell(const struct handle *handle)
{
    return arena_at(handle->member->space->store.arena, &handle->record->record);
}
