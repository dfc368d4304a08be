#include "daemon/attach/request.h"

#include <string.h>

#include "daemon/attach/connection.h"
#include "daemon/base/process.h"
#include "daemon/config/quota.h"
#include "daemon/kinds/kind.h"
#include "daemon/kinds/replace.h"
#include "daemon/life/adopt.h"
#include "daemon/life/close.h"
#include "daemon/life/ending.h"
#include "daemon/life/expect.h"
#include "daemon/life/foreign.h"
#include "daemon/life/join.h"
#include "daemon/life/lifetime.h"
#include "daemon/life/open.h"
#include "daemon/store/stray.h"

static int out_of_turn(struct call *call)
{
    return failure_set(&call->reply.failure, SHMSYNC_EPROTO,
                       "malformed message: request type %u is unknown or out of turn; use "
                       "libshmsync, and a shmsyncd that is at least as new",
                       call->request.head.type);
}

static int serve_hello(struct call *call)
{
    const struct wire_request *request = &call->request;
    struct failure *failure = &call->reply.failure;
    const struct caller *caller = &call->connection->caller;
    const struct ucred *peer = &caller->peer;
    uint32_t owner = caller_owner_of(caller, request->name);

    /* A job that starts right after the last one ended must not meet what that one left. */
    struct space *space = space_find(owner, request->name);
    if (space) {
        space_catch_up(space);
        space_tidy_or_free(space);
        space = space_find(owner, request->name);
    }

    int result = caller_check_split(caller, request->name, failure);
    if (result == 0 && !(space && space->keeper_count))
        result = strays_check_split(owner, request->name, failure);
    if (result == 0)
        result = adopt_check_name(owner, request->name, failure);
    if (result == 0)
        result = member_check_admission(space, owner, request->name, request->flags, failure);
    if (result == 0)
        result = quota_check(peer->uid, QUOTA_CONNECTIONS, 1, failure);
    if (result < 0)
        return result;
    if (!space)
        result = space_create(owner, peer->uid, request->name, &space, failure);
    if (!space)
        return result;

    struct member *member;
    store_pin(&space->store);
    result = member_reserve(space, request, peer, &member, failure);
    if (result < 0) {
        space_tidy_or_free(space);
        return result;
    }

    connection_bind(call->connection, member);
    member->pidfd = pidfd_take(&call->fd);
    member->record->birth = process_birth(member->pidfd, peer->pid);
    call->reply.ref = member_ref(member);
    call->reply_fds[WIRE_FD_CATALOG] = space->store.catalog_for_members;
    call->reply_fds[WIRE_FD_ARENA] = space->store.arena_region.fd;
    call->reply_fds[WIRE_FD_LOCK] = member->lock_fd;
    call->reply_fd_count = WIRE_FDS_MAX;
    return 0;
}

static int serve_resume(struct call *call)
{
    const struct wire_request *request = &call->request;
    struct space *space = space_find_by_id(request->space);

    if (adopt_check_id(request->space, &call->reply.failure) < 0)
        return SHMSYNC_EPROTO;
    if (!space)
        return failure_set(&call->reply.failure, SHMSYNC_ENOENT,
                           "the daemon no longer has its shared memory; something removed that "
                           "from /dev/shm, or emptied the daemon's directory");

    /* A member may have changed its user since it attached. */
    const struct ucred *peer = &call->connection->caller.peer;
    struct member *member = member_find(space, request->member);
    if (!member || member_state(member) != MEMBER_LIVE ||
        (peer->uid != member->record->uid &&
         (!peer->pid || peer->pid != member->record->outer_pid)))
        return failure_set(&call->reply.failure, SHMSYNC_ENOENT,
                           "the daemon no longer counts this process as a member");

    connection_bind(call->connection, member);
    if (member->pidfd < 0)
        member->pidfd = pidfd_take(&call->fd);

    if (request->abandoned && request->abandoned == member->record->request) {
        struct handle *unwanted = handle_find(member, member->record->request_result);
        if (unwanted && handle_is_open(unwanted))
            handle_free_unseen(unwanted);
    }
    if (request->abandoned)
        replace_abandon(member, request->abandoned == member->record->request);
    handles_review(member); /* it could ask for no review while it had no connection */
    return 0;
}

static int serve_unlink(struct call *call, const struct receipt *receipt)
{
    struct space *space = receipt->member->space;
    struct object *object = object_find(space, call->request.name);

    if (!object)
        return failure_set(&call->reply.failure, SHMSYNC_ENOENT, "space '%s' has no object '%s'",
                           space_name(space), call->request.name);
    return object_unlink_or_free(object, receipt, &call->reply.failure);
}

static int serve_abort(struct call *call, const struct receipt *receipt)
{
    const struct member_record *record = receipt->member->record;
    shmsync_fault fault = fault_of_abort(record->pid, record->label, call->request.label);

    space_end(receipt->member->space, &fault, receipt);
    return 0;
}

/* Safe to repeat: an object that has a blame keeps it. */
static int serve_break(struct call *call, struct member *member)
{
    struct handle *handle = handle_find_open(member, call->request.ref, call->request.serial);

    if (!handle)
        return failure_set(&call->reply.failure, SHMSYNC_ECLOSED, "the handle has been closed");
    if (!(handle_roles(handle) & ROLE_PARTICIPANT))
        return failure_set(&call->reply.failure, SHMSYNC_EPERM,
                           "only a signaler, a bound waiter or a rank can abort '%s'",
                           handle->object->name);
    handle_abort(handle, call->request.label);
    return 0;
}

static int serve_fetch(struct call *call, struct handle *handle)
{
    struct handle *other;

    /* Whether memory is lost depends on who still maps it. */
    if (call->request.flags & WIRE_FETCH_LOST) {
        LIST_FOREACH(other, &handle->object->handles, object_link)
            handle_catch_up(other);
    }
    int result = kind_of(handle->object)
                     ->fetch(handle, &call->request, call->reply_fds, &call->reply.failure);
    call->reply_fd_count = result == 0;
    return result;
}

/* Both requests are safe to repeat, and need no receipt. */
static int serve_descriptor(struct call *call, struct member *member)
{
    const struct wire_request *request = &call->request;
    struct failure *failure = &call->reply.failure;
    bool deposit = request->head.type == WIRE_DEPOSIT;

    struct handle *handle = handle_find_open(member, request->ref, request->serial);
    if (handle && kind_of(handle->object)->deposit)
        return deposit ? kind_of(handle->object)->deposit(handle, request, &call->fd, failure)
                       : serve_fetch(call, handle);

    struct member *child =
        member_find(member->space, mention_make(request->ref & REF_MASK, request->serial, 0));
    if (deposit && child && member_state(child) == MEMBER_EXPECTED)
        return expectation_watch(child, &call->fd, failure);
    return failure_set(failure, SHMSYNC_ECLOSED, "the buffer has been closed");
}

static int serve_member(struct call *call, struct member *member)
{
    const struct wire_request *request = &call->request;
    struct receipt receipt = {member, request->head.number};

    if (request->head.type == WIRE_REPLACE)
        return replace_value(&receipt, request, call->fd, &call->reply.ref, &call->reply.failure);
    if (request->head.number == member->record->request) {
        call->reply.ref = member->record->request_result;
        return 0;
    }

    switch (request->head.type) {
    case WIRE_OPEN:
        return open_object(&receipt, request, &call->reply.ref, &call->reply.failure);
    case WIRE_UNLINK:
        return serve_unlink(call, &receipt);
    case WIRE_ABORT:
        return serve_abort(call, &receipt);
    case WIRE_EXPECT:
    case WIRE_EXPECT_PROCESS:
        return expectation_add(&receipt, request, &call->fd, &call->reply.ref,
                               &call->reply.failure);
    case WIRE_DEPOSIT:
    case WIRE_FETCH:
        return serve_descriptor(call, member);
    case WIRE_BREAK:
        return serve_break(call, member);
    case WIRE_FOREIGN:
        return foreign_fault(&receipt, request, &call->reply.ref, &call->reply.failure);
    case WIRE_FAIL:
        member_set_reason(member, request->label);
        return 0;
    default:
        return out_of_turn(call);
    }
}

int request_serve(struct call *call)
{
    struct member *member = call->connection->member;
    enum wire_type type = call->request.head.type;

    if (call->fd_lost)
        return failure_set_errno(&call->reply.failure, EMFILE,
                                 "the daemon cannot take another descriptor");
    if (member && atomic_load(&member_cell(member)->unsent)) {
        atomic_store(&member_cell(member)->unsent, 0);
        handles_review(member);
    }

    if (type == WIRE_REVIEW) {
        struct handle *handle = member ? handle_find(member, call->request.ref) : NULL;
        if (handle)
            handle_review_or_free(handle);
        return 0;
    }
    if (!member && type == WIRE_HELLO)
        return serve_hello(call);
    if (!member)
        return type == WIRE_RESUME ? serve_resume(call) : out_of_turn(call);

    if (member_state(member) == MEMBER_JOINING)
        return type == WIRE_JOIN ? member_join(member, &call->request, &call->reply.failure)
                                 : out_of_turn(call);
    if (member_state(member) == MEMBER_LIVE)
        return serve_member(call, member);
    return failure_set(&call->reply.failure, SHMSYNC_ECLOSED, "'%s' has ended",
                       member->record->label);
}
