#include "client/core/handle.h"

#include <string.h>

#include "client/base/thread.h"
#include "client/core/poller.h"
#include "shm/cell.h"
#include "shm/gpu.h"

/*
 * A handle's entry in its space's list. A signal handler walks that list to wake the member's
 * waits, so seats are only ever added, and are reused but not freed. Waking a cell that has since
 * become another object's is harmless.
 */
struct seat {
    struct seat *next;
    _Atomic(struct object_cell *) cell;
    struct handle *handle;
    struct seat *next_free;
};

static struct seat *seat_take(shmsync_space *space)
{
    LOCKED(&space->mutex);

    struct seat *seat = space->free_seats;
    if (seat) {
        space->free_seats = seat->next_free;
    } else if ((seat = calloc(1, sizeof(*seat)))) {
        seat->next = atomic_load(&space->seats);
        atomic_store(&space->seats, seat);
    }
    return seat;
}

static void seat_vacate(shmsync_space *space, struct seat *seat)
{
    atomic_store(&seat->cell, NULL);
    seat->handle = NULL;
    seat->next_free = space->free_seats;
    space->free_seats = seat;
}

void seats_free(shmsync_space *space)
{
    for (struct seat *seat = atomic_load(&space->seats), *next; seat; seat = next) {
        next = seat->next;
        free(seat);
    }
}

void handles_wake(shmsync_space *space)
{
    for (struct seat *seat = atomic_load(&space->seats); seat; seat = seat->next) {
        struct object_cell *cell = atomic_load(&seat->cell);
        if (cell)
            wake_notify(space->arena, cell);
    }
    bell_ring(&space->arena->bell, 1U << space->tone);
}

/* ---- Errors ---- */

int handle_check_slowly(const struct handle *handle, bool for_wait)
{
    uint32_t gate = atomic_load(handle->gate);
    if (gate == GATE_OPEN || ((gate & GATE_ATTACHED) && !for_wait))
        return 0;
    return space_fail_gate(handle->space, gate);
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
                    member_is_in(&member, space_own_record(handle->space)) ? THIS_PROCESS : "");
    else
        text_append(message, MESSAGE_SIZE, "a former member");
}

/* ---- Closing ---- */

static void handle_give_up(struct handle *handle)
{
    LOCKED(&handle->ownership);
    cell_release(handle->arena, handle->object, handle->ref, space_own_blame(handle->space));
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

    if (handle->flags & HANDLE_SIGNALER)
        semaphore_depart(handle->cell, handle->size, handle->space->member);
    else if (handle_has_rank(handle->object->kind, handle->flags))
        counter_close(handle->cell, handle->space->member);
}

static void handle_leave(struct handle *handle)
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
    wake_notify(handle->arena, handle->cell);
}

void handles_leave(shmsync_space *space)
{
    LOCKED(&space->mutex);
    for (struct seat *seat = atomic_load(&space->seats); seat; seat = seat->next) {
        if (seat->handle && !atomic_load(&seat->handle->spared))
            handle_leave(seat->handle);
    }
}

void handle_spare(struct handle *handle, bool spared)
{
    LOCKED(&handle->space->mutex);
    atomic_store(&handle->spared, spared);
    if (!spared && !(atomic_load(handle->gate) & GATE_ATTACHED))
        handle_leave(handle);
}

static void slot_return(shmsync_space *space, struct handle_cell *note, uint32_t ref)
{
    if (atomic_load(&space->abandoned))
        return;
    atomic_store(&note->closure, CLOSURE_DONE);
    space_ask_review(space, ref);
}

void handle_retire(struct handle *handle)
{
    pollers_forget(handle);
    LOCKED(&handle->space->mutex);
    handle_leave(handle);
}

static void handle_unseat(struct handle *handle)
{
    LOCKED(&handle->space->mutex);
    if (handle->object)
        handle_leave(handle);
    seat_vacate(handle->space, handle->seat);
}

void handle_close(struct handle *handle)
{
    if (!handle)
        return;

    shmsync_space *space = handle->space;
    if (handle->seat && !space_is_forked(space)) {
        pollers_forget(handle);
        handle_unseat(handle);
        if (handle->object)
            slot_return(space, handle->note, handle->ref);
    }
    free(handle);
    space_release_or_free(space);
}

/* ---- Opening ---- */

/* Asks the daemon for a slot, and points the handle at it. */
static int handle_bind(struct handle *handle, struct exchange *open)
{
    shmsync_space *space = handle->space;

    open->request.flags = handle->flags;
    open->request.size = handle->size;
    open->request.rank = handle->rank;
    open->request.ref = handle->ref;
    int result = space_call(space, open);
    if (result == SHMSYNC_EINVAL && (handle->flags & HANDLE_HINTS)) {
        open->request.flags &= ~HANDLE_HINTS;
        result = space_call(space, open);
    }
    if (result < 0)
        return result;

    const struct handle_record *record = catalog_at(space->catalog, open->reply.ref);
    LOCKED(&space->mutex);
    handle->ref = open->reply.ref;
    handle->serial = open->reply.serial;
    handle->note = arena_at(space->arena, &record->record);
    handle->object = catalog_at(space->catalog, record->object);
    handle->cell = arena_at(space->arena, &handle->object->record);
    handle->left = false;
    handle->seat->handle = handle;
    atomic_store(&handle->seat->cell, handle->cell);

    if (!(atomic_load(space->gate) & GATE_ATTACHED))
        handle_leave(handle); /* the detach has been here already */
    return 0;
}

int handle_open(shmsync_space *space, const struct open_request *open, size_t struct_size,
                void *out)
{
    struct handle *handle = NULL;
    struct exchange exchange;

    if (!out)
        return fail_null("the place for the result");
    memcpy(out, &handle, sizeof(void *));
    exchange_init(&exchange, WIRE_OPEN);
    exchange.request.kind = open->kind;
    exchange.request.object = open->object;

    int result = space_check(space);
    if (result == 0)
        result = request_set_name(exchange.request.name, "the object's name", open->name);
    if (result < 0)
        return result;
    if (open->flags & HANDLE_ROLES)
        return FAIL(SHMSYNC_EINVAL, "flags %u are unknown; see shmsync.h",
                    open->flags & HANDLE_ROLES);

    /* Lines of its own, so that one thread's cursor does not slow another's handle. */
    handle = aligned_alloc(CACHE_LINE, ROUND_UP(struct_size, CACHE_LINE));
    if (!handle)
        return FAIL_ERRNO(ENOMEM, "cannot open '%s'", open->name);
    memset(handle, 0, struct_size);
    space_retain(space);
    *handle = (struct handle){
        .gate = space->gate,
        .arena = space->arena,
        .size = open->size,
        .flags = open->flags | open->role | (space->flags & SHMSYNC_INTERRUPTIBLE),
        .rank = open->rank,
        .space = space,
        .spin.setting = space->spin,
        .seat = seat_take(space),
        .ownership = PTHREAD_MUTEX_INITIALIZER,
    };

    result = handle->seat ? handle_bind(handle, &exchange)
                          : FAIL_ERRNO(ENOMEM, "cannot open '%s'", open->name);
    if (result < 0)
        handle_close(handle);
    else
        memcpy(out, &handle, sizeof(void *));
    return result;
}

int handle_renew(struct handle *handle)
{
    int result = handle ? shmsync_check(handle->space) : fail_null("the handle");
    if (result < 0)
        return result;

    if (!handle_is_frozen(handle))
        return 0;

    struct exchange exchange;
    exchange_init(&exchange, WIRE_OPEN);
    exchange.request.kind = handle->object->kind;
    memcpy(exchange.request.name, handle_name(handle), NAME_SIZE);

    /* The old object is frozen and nothing in it is owned, so there is nothing to give up. */
    struct handle_cell *old_note = handle->note;
    uint32_t old_ref = handle->ref;
    pollers_forget(handle);
    result = handle_bind(handle, &exchange);
    if (result < 0)
        return result;
    slot_return(handle->space, old_note, old_ref);
    return 1;
}
