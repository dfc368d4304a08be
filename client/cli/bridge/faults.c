#include <string.h>

#include "client/cli/bridge/bridge.h"

cJSON *fault_encode(const shmsync_fault *fault, const char *label)
{
    cJSON *json = cJSON_CreateObject();

    json_add_text(json, "cause", fault_cause(fault->code));
    json_add_text(json, "label", label);
    json_add_number(json, "pid", (uint32_t)fault->pid);
    json_add_text(json, "reason", fault->reason);
    json_add_number(json, "time_ns", (uint64_t)fault->time_ns);
    if (fault->signal)
        json_add_number(json, "signal", (uint32_t)fault->signal);
    if (fault->exit_status >= 0)
        json_add_number(json, "exit_status", (uint32_t)fault->exit_status);
    return json;
}

cJSON *fault_export(const shmsync_fault *fault)
{
    char label[NAME_SIZE];

    if (!fault->label[0])
        return fault_make(fault->code, "", "on host %s: %s", bridge.host, fault->reason);
    text_clean(label, NAME_SIZE - strlen(bridge.host) - 1, fault->label);
    return fault_encode(fault, KEY("%s@%s", label, bridge.host));
}

cJSON *blame_export(uint64_t blame)
{
    const struct catalog_header *catalog = atomic_load(&bridge.space)->catalog;
    struct member_record member;
    shmsync_fault fault;

    catalog_read_blame(catalog, blame, &fault);
    bool foreign = catalog_read_member(catalog, blame, &member) && (member.flags & MEMBER_FOREIGN);
    return foreign ? fault_encode(&fault, fault.label) : fault_export(&fault);
}

cJSON *fault_make(int code, const char *label, const char *format, ...)
{
    shmsync_fault fault = fault_of_abort(0, "", "");
    va_list args;

    va_start(args, format);
    text_append_list(fault.reason, NAME_SIZE, format, args);
    va_end(args);
    fault.code = code;
    return fault_encode(&fault, label);
}

shmsync_fault fault_import(const cJSON *json)
{
    static const int codes[] = {SHMSYNC_EPEERDIED, SHMSYNC_ECLOSED, SHMSYNC_ELOST};
    shmsync_fault fault = fault_of_abort((int32_t)(json_number(json, "pid") & INT32_MAX),
                                         json_text(json, "label"), json_text(json, "reason"));

    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        if (json_is(json, "cause", fault_cause(codes[i])))
            fault.code = codes[i];
    }
    fault.time_ns = (int64_t)(json_number(json, "time_ns") & INT64_MAX);
    fault.signal = (int32_t)(json_number(json, "signal") & ENDING_NUMBER);
    if (json_has(json, "exit_status"))
        fault.exit_status = (int32_t)(json_number(json, "exit_status") & ENDING_NUMBER);
    if (!fault.label[0] && !fault.reason[0])
        text_clean(fault.reason, NAME_SIZE, "etcd holds a fault that cannot be read");
    return fault;
}

uint64_t fault_bring_in(const cJSON *json, const struct handle *handle)
{
    shmsync_fault fault = fault_import(json);
    struct exchange exchange;
    struct wire_request *request = &exchange.request;

    exchange_init(&exchange, WIRE_FOREIGN);
    request->ref = handle ? handle->ref : 0;
    request->serial = handle ? handle->serial : 0;
    request->kind = (uint32_t)-fault.code;
    request->pid = fault.pid;
    request->generation = (uint64_t)fault.time_ns;
    request->flags = fault.signal             ? ENDING_KILLED | (uint32_t)fault.signal
                     : fault.exit_status >= 0 ? ENDING_EXITED | (uint32_t)fault.exit_status
                                              : 0;
    memcpy(request->label, fault.label, NAME_SIZE);
    memcpy(request->name, fault.reason, NAME_SIZE);
    if (space_call(bridge.space, &exchange) < 0)
        return 0;
    if (!handle || handle->kind != KIND_CLUSTER_ONCE)
        return 1;
    return blame_make(mention_make(exchange.reply.ref, exchange.reply.serial, 0), fault.code);
}
