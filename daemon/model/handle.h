/*
 * Who has what open, and what follows when that stops.
 *
 * A handle goes in two steps. It ends when it is closed or its member is marked: what depends on it
 * breaks or closes at once. It is freed when its member can no longer write through it: only then
 * does what it owns pass to others, and only then can its object's cell be reused.
 */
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

/* The member's handle with this reference, or NULL. */
struct handle *handle_find(const struct member *member, uint32_t ref);
struct handle *handle_find_open(const struct member *member, uint32_t ref, uint32_t serial);

/* Ends the handle, if it is still open, and wakes its object's waiters. This frees nothing. */
void handle_end(struct handle *handle);

/* Ends and frees the handle, and perhaps its object. */
void handle_free(struct handle *handle);

/* Frees a handle that its member never learned of, as if it had not been opened. */
void handle_withdraw(struct handle *handle);

/* Breaks a participant's object, unless it has a blame already. This frees nothing. */
void handle_abort(struct handle *handle, const char *reason);

/* Acts on what the member has said in the handle's cell. This may free the handle. */
void handle_review(struct handle *handle);

/* Reviews all of a member's handles. */
void handles_review(struct member *member);

/* Whether the handle, or any of the member's, has a permit or an attempt. */
bool handle_owns_anything(const struct handle *handle);
bool handles_own_anything(const struct member *member);

/* Ends the handle if it or its member has, although the daemon has not been told yet. */
void handle_settle(struct handle *handle);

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

/* Whether a handle with these flags is a signaler, a bound waiter or a rank. */
static inline bool is_participant(uint32_t kind, uint32_t flags)
{
    return handle_has_rank(kind, flags) || (flags & (HANDLE_SIGNALER | SHMSYNC_BOUND));
}

static inline bool handle_is_rank(const struct handle *handle)
{
    return handle_has_rank(handle->object->record->kind, handle->record->flags);
}

static inline bool handle_may_abort(const struct handle *handle)
{
    uint32_t kind = handle->object->record->kind;
    return kind == KIND_BARRIER ||
           (kind == KIND_SEMAPHORE && is_participant(kind, handle->record->flags));
}
