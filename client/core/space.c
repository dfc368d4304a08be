#include "client/core/space.h"

#include <string.h>
#include <sys/mman.h>

#include "client/core/backup.h"
#include "client/core/handle.h"

int space_fail_gate(const shmsync_space *space, uint32_t gate)
{
    if (!(gate & GATE_UNFORKED))
        return FAIL(SHMSYNC_EFORKED,
                    "this handle on space '%s' was inherited across a fork; attach again in the "
                    "child",
                    space->name);
    if (!(gate & GATE_ATTACHED))
        return FAIL(SHMSYNC_ECLOSED, "this member has detached from space '%s'", space->name);
    return FAIL(SHMSYNC_ECANCELED, "this member's waits in space '%s' were cancelled", space->name);
}

int space_check(const shmsync_space *space)
{
    if (!space)
        return fail_null("the space");
    uint32_t gate = atomic_load(space->gate);
    return gate & GATE_ATTACHED ? 0 : space_fail_gate(space, gate);
}

/* A pid alone may be that of another process, in another namespace or at an earlier time. */
int space_own_up(const shmsync_space *space, int code)
{
    const struct member_record *own = space_own_record(space);
    struct failure *failure = last_failure();

    if (!failure->fault.code || failure->fault.pid != own->pid)
        return code;
    for (uint32_t ref = atomic_load(&space->catalog->first_member); ref;) {
        const struct member_record *member = catalog_at(space->catalog, ref);
        if (member_is_in(member, own) && !strncmp(member->label, failure->fault.label, NAME_SIZE)) {
            text_append(failure->message, MESSAGE_SIZE, " (pid %d is this process)", own->pid);
            break;
        }
        ref = member->record.next_member;
    }
    return code;
}

int space_fail_ended(const shmsync_space *space)
{
    uint64_t blame = space_find_end(space);
    uint32_t ended = atomic_load(&space->catalog->ended_epoch);
    shmsync_fault fault;

    if (ended >= space->epoch)
        fault = space->catalog->ends[ended % 2];
    else if (blame)
        catalog_read_blame(space->catalog, blame, &fault);
    else
        fault = fault_of_abort(0, "", space->link.rejection);
    return FAIL_FAULT(space, &fault, "space '%s' has ended", space->name);
}

int space_call(shmsync_space *space, struct exchange *exchange)
{
    space_retain(space); /* another thread may detach while this one waits for the daemon */
    int result = link_call(&space->link, exchange);
    if (result == SHMSYNC_ENOENT && atomic_load(&space->link.rejected))
        result = space_fail_ended(space);
    else if (result < 0)
        space_own_up(space, result);
    space_release_or_free(space);
    return result;
}

/*
 * If the socket is still full after the flag is set, the daemon has a message yet to read, and will
 * see the flag then. If there is no connection, it looks at every handle on the next one.
 */
void space_ask_review(shmsync_space *space, uint32_t handle)
{
    if (link_send_review(&space->link, handle))
        return;
    atomic_store(&space->cell->unsent, true);
    link_send_review(&space->link, handle);
}

int request_set_name(char field[NAME_SIZE], const char *what, const char *name)
{
    int result = failure_check_name(last_failure(), what, name);
    if (result == 0)
        memcpy(field, name, strlen(name) + 1);
    return result;
}

int spin_check(int64_t spin_ns)
{
    if (spin_ns >= SHMSYNC_NONE)
        return 0;
    return FAIL(SHMSYNC_EINVAL, "the spin budget is %ld; use SHMSYNC_NONE, 0 or nanoseconds",
                spin_ns);
}

void space_retain(shmsync_space *space)
{
    atomic_fetch_add(&space->references, 1);
}

bool space_release_or_free(shmsync_space *space)
{
    if (atomic_fetch_sub(&space->references, 1) > 1)
        return false;

    /* In a child the regions' addresses may be something else's, and lists may be half changed. */
    if (space->gate && !space_is_forked(space)) {
        const struct gpu_hooks *gpu = atomic_load(&space->gpu_hooks);
        if (gpu)
            gpu->free(space);
        backups_free(space);
        seats_free(space);
        free(space->dispatch);
        if (space->catalog)
            munmap((void *)space->catalog, CATALOG_LIMIT);
        if (space->arena)
            munmap(space->arena, MAPPED_SIZE);
    }
    gate_free(space->gate);
    link_close(&space->link);
    fd_close(&space->lock_fd);
    free(space);
    return true;
}

int space_send_reason(shmsync_space *space, enum wire_type type, const struct handle *handle,
                      const char *reason)
{
    struct exchange exchange;

    exchange_init(&exchange, type);
    exchange.request.ref = handle ? handle->ref : 0;
    exchange.request.serial = handle ? handle->serial : 0;
    text_clean(exchange.request.label, NAME_SIZE, reason ? reason : "");
    return space_call(space, &exchange);
}

int shmsync_abort(shmsync_space *space, const char *reason)
{
    int result = space_check(space);
    return result < 0 ? result : space_send_reason(space, WIRE_ABORT, NULL, reason);
}

int shmsync_check(shmsync_space *space)
{
    int result = space_check(space);
    return result == 0 && space_has_ended(space) ? space_fail_ended(space) : result;
}

int shmsync_unlink(shmsync_space *space, const char *name)
{
    struct exchange exchange;
    exchange_init(&exchange, WIRE_UNLINK);

    int result = space_check(space);
    if (result == 0)
        result = request_set_name(exchange.request.name, "the object's name", name);
    return result < 0 ? result : space_call(space, &exchange);
}
