#include "client/core/open.h"

#include <string.h>

#include "client/base/thread.h"
#include "client/core/poller.h"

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

/* ---- Closing ---- */

static void record_return(shmsync_space *space, struct handle_cell *note, uint32_t ref)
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
    handle_stand_up(handle);
    handle->seat->next_free = handle->space->free_seats;
    handle->space->free_seats = handle->seat;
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
            record_return(space, handle->note, handle->ref);
    }
    free(handle);
    space_release_or_free(space);
}

/* ---- Opening ---- */

/* Asks the daemon for a record, and points the handle at it. */
static int handle_bind(struct handle *handle, struct exchange *open)
{
    shmsync_space *space = handle->space;

    open->request.flags = handle->flags;
    open->request.size = handle->size;
    open->request.rank = handle->rank;
    open->request.ref = handle->ref;
    memcpy(open->request.terms, handle->terms, sizeof(handle->terms));
    int result = space_call(space, open);
    if (result < 0)
        return result;

    const struct handle_record *record = catalog_at(space->catalog, open->reply.ref);
    LOCKED(&space->mutex);
    handle_stand_up(handle);
    handle->ref = open->reply.ref;
    handle->serial = open->reply.serial;
    handle->note = arena_at(space->arena, &record->record);
    handle->object = catalog_at(space->catalog, record->object);
    handle->cell = arena_at(space->arena, &handle->object->record);
    handle->left = false;
    atomic_store(&handle->seat->handle, handle);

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
        .flags =
            open->flags | open->role | HANDLE_WAKES_FEW | (space->flags & SHMSYNC_INTERRUPTIBLE),
        .rank = open->rank,
        .terms = {open->terms[0], open->terms[1]},
        .kind = open->kind,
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
    exchange.request.kind = handle->kind;
    memcpy(exchange.request.name, handle_name(handle), NAME_SIZE);

    /* The old object is frozen and nothing in it is owned, so there is nothing to give up. */
    struct handle_cell *old_note = handle->note;
    uint32_t old_ref = handle->ref;
    pollers_forget(handle);
    result = handle_bind(handle, &exchange);
    if (result < 0)
        return result;
    record_return(handle->space, old_note, old_ref);
    return 1;
}
