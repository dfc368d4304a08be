/* What all kinds of handle have in common. Each kind's struct begins with a `struct handle`. */
#pragma once

#include "client/base/spin.h"
#include "client/core/space.h"
#include "shm/counter.h"
#include "shm/kinds.h"

struct handle {
    /* All that a fast path reads. */
    _Atomic uint32_t *gate;
    void *cell; /* the object's */
    struct arena_header *arena;
    struct handle_cell *note;
    uint32_t ref;
    uint32_t size; /* the permits, ranks or signalers that it was opened with */
    uint32_t flags;
    uint32_t rank;
    _Atomic uint32_t cancels; /* odd while handle_cancel() holds */

    enum object_kind kind;
    shmsync_space *space;
    const struct object_record *object;
    uint32_t serial;
    uint64_t terms[TERM_COUNT];
    struct spin spin;
    _Atomic int64_t gave_up_at; /* when its last wait failed, or 0 */
    _Atomic bool idles;         /* its waits are idle for now, whatever its flags say */
    _Atomic bool polled;        /* pollers hold waits on it */
    _Atomic bool shut;          /* see handle_shut() */
    struct seat *seat;
    bool left;                 /* under the space's mutex */
    _Atomic bool spared;       /* see handle_spare() */
    LIST_HEAD(, group) groups; /* those waits, under the poll mutex */
    pthread_mutex_t ownership; /* keeps a detach from giving away a once that is being written */
};

/*
 * A handle's entry in its space's list. A signal handler walks that list to wake the member's
 * waits, so seats are only ever added, and are reused but not freed.
 */
struct seat {
    struct seat *next;
    _Atomic(struct handle *) handle;
    struct seat *next_free;
};

/* Empties the handle's seat, and returns when no walk can be at it. Hold the space's mutex. */
void handle_stand_up(struct handle *handle);

/* Fails the handle's waits, present and future, or else lets them work again. Async-signal-safe. */
int handle_cancel(struct handle *handle, bool cancelled);

COLD int handle_fail_cancelled(const struct handle *handle);

/* Has the daemon break a participant's counter. */
int handle_abort(struct handle *handle, const char *reason);

/* Ends the handle's waits with ECLOSED, so that a binding can close it once they have returned. */
void handle_shut(struct handle *handle);

/* Does to the object what a close does, unless that has been done. Hold the space's mutex. */
void handle_leave(struct handle *handle);

/* The same for every handle that is not spared, for a detach. It takes the mutex. */
void handles_leave(shmsync_space *space);

/*
 * A detach leaves a spared handle what it owns, for the sake of a thread that is at work on that.
 * It passes on when the handle is no longer spared, or is closed, or when the process is gone.
 */
void handle_spare(struct handle *handle, bool spared);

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

/* The same, for a kind whose handles can be cancelled one by one. */
static inline int handle_check_cancellable(const struct handle *handle)
{
    int result = handle_check_wait(handle);
    return result == 0 && UNLIKELY(RELAXED_LOAD(&handle->cancels) & 1)
               ? handle_fail_cancelled(handle)
               : result;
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

/* As wake_notify(). */
static inline void handle_wake(const struct handle *handle)
{
    if (UNLIKELY(wake_wanted(handle->cell)))
        wake_armed(handle->space->catalog, handle->arena, handle->cell);
}

/* Whether every waker of this cell heeds its line and its subscriber. */
static inline bool handle_wakes_few(const struct handle *handle)
{
    struct object_cell *cell = handle->cell;
    return (atomic_load(&handle->space->link.features) & FEATURE_HINTS) &&
           !atomic_load(&cell->plain);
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

/* A blame if the member of another handle on this object has died with it open, and else 0. */
static inline uint64_t handle_find_death(const struct handle *handle, uint32_t other)
{
    return patrol_find_death(handle->space->catalog, handle->arena, other, handle->object);
}

/* Appends to a message who has the handle `ref`, which may come from the arena. */
void handle_describe_holder(const struct handle *handle, uint32_t ref, char *message);

/* Begins a span on the handle's object. */
void handle_span_init(const struct handle *handle, struct span *span, enum span_type type,
                      uint32_t task, int64_t start);

/* Says which strand has a permit or, as permit 0, an attempt. Relaxed: it is for people to read. */
static inline void handle_set_taker(const struct handle *handle, uint32_t permit, uint64_t strand)
{
    if (permit < LANES && UNLIKELY(RELAXED_LOAD(&handle->note->takers[permit]) != strand))
        RELAXED_STORE(&handle->note->takers[permit], strand);
}

/* Appends `heading` and the members of the object's open handles that are `wanted`, if any is. */
void handle_describe_peers(const struct handle *handle,
                           bool (*wanted)(const struct handle_record *peer, const void *context),
                           const void *context, const char *heading, char *message);

/* For that call: a signaler, a writer or a worker. */
static inline bool peer_is_source(const struct handle_record *peer, const void *unused)
{
    (void)unused;
    return peer->flags & HANDLE_SIGNALER;
}

static inline uint64_t handle_mention(const struct handle *handle)
{
    const struct handle_record *record = catalog_at(handle->space->catalog, handle->ref);
    return mention_make(record->object, handle->object->record.serial, 0);
}

static inline const char *handle_kind(const struct handle *handle)
{
    return kind_name(handle->kind);
}

static inline const char *handle_name(const struct handle *handle)
{
    return handle->object->name;
}
