/* What all kinds of handle have in common. Each kind's struct begins with a `struct handle`. */
#pragma once

#include "client/base/spin.h"
#include "client/core/space.h"
#include "shm/counter.h"

struct handle {
    /* All that a fast path reads. */
    _Atomic uint32_t *gate;
    void *cell; /* the object's */
    struct arena_header *arena;
    uint32_t ref;
    uint32_t size; /* the permits, ranks or signalers that it was opened with */
    uint32_t flags;
    uint32_t rank;

    shmsync_space *space;
    const struct object_record *object;
    struct handle_cell *note;
    uint32_t serial;
    struct spin spin;
    _Atomic int64_t gave_up_at; /* when its last wait failed, or 0 */
    _Atomic uint32_t polled;    /* waits that pollers hold */
    _Atomic bool shut;          /* see handle_shut() */
    struct seat *seat;
    bool left;                     /* under the space's mutex */
    _Atomic bool spared;           /* see handle_spare() */
    const shmsync_poller *offered; /* under the poll mutex; see binding_poller_take() */
    pthread_mutex_t ownership; /* keeps a detach from giving away a once that is being written */
};

#define HANDLE_ROLES (HANDLE_SIGNALER | HANDLE_ONLOOKER | HANDLE_KEEP_NEW | HANDLE_HINTS)

struct open_request {
    enum object_kind kind;
    const char *name;
    uint32_t flags; /* the caller's */
    uint32_t role;  /* any of HANDLE_ROLES */
    uint32_t size;
    uint32_t rank;
    uint64_t object; /* 0, or what handle_mention() gave in this space: that object or none */
};

/* The public calls of each kind come to these. */
int sem_open_as(shmsync_space *space, const struct open_request *open, void *out);
int once_open_as(shmsync_space *space, const struct open_request *open, void *out);
int buffer_open_as(shmsync_space *space, const struct open_request *open, void *out);
int lock_open_as(shmsync_space *space, const struct open_request *open, void *out);
int barrier_open_as(shmsync_space *space, const struct open_request *open, void *out);
int atomic_open_as(shmsync_space *space, const struct open_request *open, void *out);

/* Allocates a zeroed struct of `struct_size` bytes. `out` points to the caller's pointer to it. */
int handle_open(shmsync_space *space, const struct open_request *open, size_t struct_size,
                void *out);

/* Returns 1 if it moved the handle of a frozen counter to the successor, and 0 if it is sound. */
int handle_renew(struct handle *handle);

/* Has the daemon break a participant's counter. */
int handle_abort(struct handle *handle, const char *reason);

/* Ends the handle's waits with ECLOSED, so that a binding can close it once they have returned. */
void handle_shut(struct handle *handle);

/* Frees the handle. Accepts NULL. */
void handle_close(struct handle *handle);

/* For a detach: gives up what every handle holds, as a close would. */
void handles_leave(shmsync_space *space);

/*
 * A detach leaves a spared handle what it owns, for the sake of a thread that is at work on that.
 * It passes on when the handle is no longer spared, or is closed, or when the process is gone.
 */
void handle_spare(struct handle *handle, bool spared);

/* To the peers it is then closed, but it keeps its record until handle_close(). */
void handle_retire(struct handle *handle);

/* Wakes every wait of this member, among others. Async-signal-safe. */
void handles_wake(shmsync_space *space);

void seats_free(shmsync_space *space);

/*
 * The fast paths' test of the gate. It is relaxed, because a call that races with a detach or a
 * cancel may come first; a wait looks again, in order, before it sleeps.
 */
static inline bool handle_is_open(const struct handle *handle)
{
    return LIKELY(handle) && LIKELY(RELAXED_LOAD(handle->gate) == GATE_OPEN);
}

COLD int handle_check_slowly(const struct handle *handle, bool for_wait);

/* Fails unless the handle can be used. A cancel does not matter. */
static inline int handle_check(const struct handle *handle)
{
    if (!handle)
        return fail_null("the handle");
    return handle_is_open(handle) ? 0 : handle_check_slowly(handle, false);
}

/* The same, for a call that waits. */
static inline int handle_check_wait(const struct handle *handle)
{
    if (!handle)
        return fail_null("the handle");
    return handle_is_open(handle) ? 0 : handle_check_slowly(handle, true);
}

/*
 * For a caller that has just taken a permit or a once: if a detach has swept the handle meanwhile,
 * gives that back and fails with ECLOSED.
 */
COLD int handle_return_late_take(struct handle *handle);

static inline int handle_confirm_take(struct handle *handle)
{
    return LIKELY(atomic_load(handle->gate) & GATE_ATTACHED) ? 0 : handle_return_late_take(handle);
}

static inline bool handle_is_frozen(const struct handle *handle)
{
    struct object_cell *cell = handle->cell;
    return counter_frozen(atomic_load(&cell->state));
}

/* Records why a counter is frozen, and returns the code. Async-signal-safe. */
COLD int handle_fail_frozen(const struct handle *handle);

/* Records that the object's last owner died, and returns SHMSYNC_OWNER_DIED. */
COLD int handle_tell_owner_died(const struct handle *handle, uint64_t blame);

/* Appends to a message who has the handle `ref`, which may come from the arena. */
void handle_describe_holder(const struct handle *handle, uint32_t ref, char *message);

static inline uint64_t handle_mention(const struct handle *handle)
{
    const struct handle_record *record = catalog_at(handle->space->catalog, handle->ref);
    return mention_make(record->object, handle->object->record.serial, 0);
}

static inline const char *handle_kind(const struct handle *handle)
{
    return kind_name(handle->object->kind);
}

static inline const char *handle_name(const struct handle *handle)
{
    return handle->object->name;
}
