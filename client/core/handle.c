#include "client/core/handle.h"

#include <string.h>

#include "client/base/thread.h"
#include "shm/gpu.h"
#include "shm/line.h"

#define PEERS_NAMED 4
#define RECORDS_SEARCHED 4096

void seats_free(shmsync_space *space)
{
    for (struct seat *seat = atomic_load(&space->seats), *next; seat; seat = next) {
        next = seat->next;
        free(seat);
    }
}

void handle_stand_up(struct handle *handle)
{
    atomic_store(&handle->seat->handle, NULL);
    while (atomic_load(&handle->space->walking))
        sched_yield();
}

/* Other members wait there too, and are left alone if this handle has no wait. */
static void handle_wake_own(const struct handle *handle)
{
    if (!atomic_load(&handle->note->waiters))
        return;
    cell_wake(handle->space->catalog, handle->arena, handle->object);
    if (atomic_load(&handle->space->blocked))
        line_wake_member(handle->cell, handle->space->member);
}

/* Has every pollable wait of the member look again. */
static void pollers_stir(shmsync_space *space)
{
    bell_ring(&space->arena->bell, 1U << space->tone);
    atomic_fetch_add(&space->stirs, 1);
    door_knock(space->cell);
}

void handles_wake(shmsync_space *space)
{
    atomic_fetch_add(&space->walking, 1);
    for (struct seat *seat = atomic_load(&space->seats); seat; seat = seat->next) {
        const struct handle *handle = atomic_load(&seat->handle);
        if (handle && atomic_load(&space->blocked))
            handle_wake_own(handle);
    }
    atomic_fetch_sub(&space->walking, 1);
    if (atomic_load(&space->awaiting_end)) {
        line_wake_member(&space->arena->membership, space->member);
        wake_notify(space->catalog, space->arena, &space->arena->membership);
    }
    pollers_stir(space);
}

int handle_cancel(struct handle *handle, bool cancelled)
{
    int result = handle_check(handle);
    if (result < 0)
        return result;

    uint32_t cancels = atomic_load(&handle->cancels);
    while ((cancels & 1) != cancelled &&
           !atomic_compare_exchange_weak(&handle->cancels, &cancels, cancels + 1))
        continue;
    if (cancelled)
        handle_wake_own(handle);
    if (cancelled && atomic_load(&handle->polled))
        pollers_stir(handle->space);
    return 0;
}

/* ---- Errors ---- */

int handle_check_slowly(const struct handle *handle, bool for_wait)
{
    uint32_t gate = atomic_load(handle->gate);
    if (gate == GATE_OPEN || ((gate & GATE_ATTACHED) && !for_wait))
        return 0;
    return space_fail_gate(handle->space, gate);
}

int handle_fail_cancelled(const struct handle *handle)
{
    return FAIL(SHMSYNC_ECANCELED, "this handle's waits at %s '%s' were cancelled",
                handle_kind(handle), handle_name(handle));
}

int handle_fail_frozen(const struct handle *handle)
{
    /* When a space ends its members close things, and the cause matters more than the effects. */
    if (space_has_ended(handle->space))
        return space_fail_ended(handle->space);

    struct object_cell *cell = handle->cell;
    shmsync_fault fault;
    catalog_read_break(handle->space->catalog, handle->object, atomic_load(&cell->blame), &fault);
    return FAIL_FAULT(handle->space, &fault, "%s '%s' is %s", handle_kind(handle),
                      handle_name(handle), fault.code == SHMSYNC_ECLOSED ? "closed" : "broken");
}

int handle_tell_owner_died(const struct handle *handle, uint64_t blame)
{
    shmsync_fault fault;
    catalog_read_blame(handle->space->catalog, blame, &fault);
    FAIL_FAULT(handle->space, &fault, "%s '%s' lost its owner", handle_kind(handle),
               handle_name(handle));
    return SHMSYNC_OWNER_DIED;
}

void handle_describe_holder(const struct handle *handle, uint32_t ref, char *message)
{
    const struct catalog_header *catalog = handle->space->catalog;
    const struct handle_record *holder = catalog_find(catalog, ref, RECORD_HANDLE);
    const struct record *record =
        holder ? catalog_find(catalog, holder->member, RECORD_MEMBER) : NULL;
    struct member_record member;

    if (record &&
        catalog_read_member(catalog, mention_make(holder->member, record->serial, 0), &member))
        text_append(message, MESSAGE_SIZE, "%s (pid %d)%s", member.label, member.pid,
                    handle_find_death(handle, ref)                           ? ", which has died"
                    : member_is_in(&member, space_own_record(handle->space)) ? THIS_PROCESS
                                                                             : "");
    else
        text_append(message, MESSAGE_SIZE, "a former member");
}

/* A poll with a short timeout comes here often, so a large catalog is not searched to its end. */
void handle_describe_peers(const struct handle *handle,
                           bool (*wanted)(const struct handle_record *peer, const void *context),
                           const void *context, const char *heading, char *message)
{
    const struct catalog_header *catalog = handle->space->catalog;
    uint32_t object = catalog_ref(catalog, &handle->object->record);
    const struct record *record = NULL;
    size_t found = 0;

    for (size_t left = RECORDS_SEARCHED; left && (record = catalog_next(catalog, record)); left--) {
        const struct handle_record *peer = (const struct handle_record *)record;
        if (record->type != RECORD_HANDLE || atomic_load(&record->state) != HANDLE_OPEN ||
            peer->object != object || !wanted(peer, context) || found++ >= PEERS_NAMED)
            continue;
        text_append(message, MESSAGE_SIZE, "%s", found > 1 ? ", " : heading);
        handle_describe_holder(handle, catalog_ref(catalog, record), message);
    }
    if (found > PEERS_NAMED)
        text_append(message, MESSAGE_SIZE, " and %zu more", found - PEERS_NAMED);
    if (record)
        text_append(message, MESSAGE_SIZE, "; shmsync why names all for whom it waits");
}

void handle_span_init(const struct handle *handle, struct span *span, enum span_type type,
                      uint32_t task, int64_t start)
{
    span_init(span, type, task, start);
    span->object = handle->object->record.serial;
    span->handle = handle->ref;
    span->kind = (uint8_t)handle->kind;
    memcpy(span->text, handle_name(handle), SPAN_TEXT_SIZE);
}

/* ---- Giving up what it owns ---- */

static void handle_give_up(struct handle *handle)
{
    LOCKED(&handle->ownership);
    cell_release(handle->space->catalog, handle->arena, handle->object, handle->ref,
                 space_own_blame(handle->space));
}

int handle_return_late_take(struct handle *handle)
{
    handle_give_up(handle);
    return handle_check_slowly(handle, false);
}

/* The closure comes first, so that a death from here on is not blamed for what this does. */
static void handle_begin_closure(struct handle *handle)
{
    atomic_store(&handle->note->closure, CLOSURE_BEGUN);
    if (atomic_load(&handle->note->aborted) ||
        (atomic_load(&handle->note->gpu_roles) & GPU_GAVE_UP))
        return; /* the daemon will break the object */

    const struct kind_rules *rules = kind_rules(handle->kind);
    if (rules->close && rules->close(handle->cell, handle->size ?: handle->object->size,
                                     catalog_at(handle->space->catalog, handle->ref), handle->ref,
                                     handle->space->member))
        cell_wake(handle->space->catalog, handle->arena, handle->object);
}

void handle_leave(struct handle *handle)
{
    if (handle->left)
        return;
    handle->left = true;

    if (!atomic_load(&handle->space->abandoned))
        handle_begin_closure(handle);
    handle_give_up(handle);
}

int handle_abort(struct handle *handle, const char *reason)
{
    int result = handle_check(handle);
    if (result < 0)
        return result;

    result = space_send_reason(handle->space, WIRE_BREAK, handle, reason);
    if (result == SHMSYNC_ENODAEMON) {
        atomic_store(&handle->note->aborted, true);
        space_ask_review(handle->space, handle->ref);
    }
    return result;
}

void handle_shut(struct handle *handle)
{
    if (space_is_forked(handle->space))
        return;
    atomic_store(&handle->shut, true);
    handle_wake_own(handle);
}

void handles_leave(shmsync_space *space)
{
    LOCKED(&space->mutex);
    for (struct seat *seat = atomic_load(&space->seats); seat; seat = seat->next) {
        struct handle *handle = atomic_load(&seat->handle);
        if (handle && !atomic_load(&handle->spared))
            handle_leave(handle);
    }
}

void handle_spare(struct handle *handle, bool spared)
{
    LOCKED(&handle->space->mutex);
    atomic_store(&handle->spared, spared);
    if (!spared && !(atomic_load(handle->gate) & GATE_ATTACHED))
        handle_leave(handle);
}
