#include "daemon/life/foreign.h"

#include "daemon/kinds/kind.h"
#include "daemon/life/ending.h"
#include "shm/cluster.h"

static void space_end_as_told(const struct receipt *receipt, const struct wire_request *request)
{
    shmsync_fault fault = fault_of_abort(request->pid, request->label, request->name);

    fault.code = -(int)request->kind;
    fault.time_ns = (int64_t)request->generation;
    fault_set_ending(&fault, request->flags);
    space_end(receipt->member->space, &fault, receipt);
}

static int member_invent(const struct receipt *receipt, const struct wire_request *request,
                         struct member **out, struct failure *failure)
{
    struct space *space = receipt->member->space;
    int result = member_allocate(space, request, out, failure);
    if (result < 0)
        return result;

    struct member_record *record = (*out)->record;
    record->flags = MEMBER_FOREIGN;
    record->life = 1; /* it did attach */
    record->ending = request->flags | ENDING_DECLARED;
    record->ended_at = request->generation;
    record->has_reason = true;
    text_clean(record->reason, NAME_SIZE, request->name);
    STORE_STAGE(&space->store, record->record.state, MEMBER_GONE);
    return 0;
}

int foreign_fault(const struct receipt *receipt, const struct wire_request *request, uint32_t *ref,
                  struct failure *failure)
{
    struct handle *handle = handle_find_open(receipt->member, request->ref, request->serial);
    struct member *culprit;

    if (!member_is_bridge(receipt->member) ||
        (request->ref && !(handle && kind_spans_hosts(handle->object->record->kind))))
        return failure_set(failure, SHMSYNC_EPERM, "only a bridge can report another host's fault");
    if (!handle) {
        space_end_as_told(receipt, request);
        return 0;
    }

    int result = member_invent(receipt, request, &culprit, failure);
    if (result < 0)
        return result;
    struct object *object = handle->object;
    int code = -(int)request->kind;

    *ref = member_ref(culprit);
    receipt_stage(receipt, *ref);
    if (object->record->kind == KIND_CLUSTER_BARRIER)
        object_break(object,
                     blame_make(member_id(culprit), code == SHMSYNC_EABORTED ? BLAME_ABORT : code));
    store_commit(&object->space->store);
    object_wake(object);
    member_forget(culprit);
    return 0;
}
