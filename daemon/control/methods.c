#include "daemon/control/methods.h"

#include "daemon/base/json.h"
#include "daemon/base/json_read.h"
#include "daemon/base/log.h"
#include "daemon/base/service.h"
#include "daemon/config/load.h"
#include "daemon/control/describe.h"
#include "daemon/life/ending.h"
#include "daemon/life/lifetime.h"

#define REFUSE(call, ...) failure_set(&(call)->failure, __VA_ARGS__)

/* Every method's parameters are some of these. */
struct params {
    struct filter filter;
    const char *reason;
};

static int name_read(struct method_call *call, const cJSON *param, char name[NAME_SIZE])
{
    const char *flaw = cJSON_IsString(param) ? name_flaw(param->valuestring) : "is not a string";
    if (flaw)
        return REFUSE(call, RPC_INVALID_PARAMS, "\"%s\" %s", param->string, flaw);
    text_clean(name, NAME_SIZE, param->valuestring);
    return 0;
}

static int uid_read(struct method_call *call, const cJSON *param, struct filter *filter)
{
    uint64_t uid;

    if (!json_read_count(call->rpc->line, param, OWNER_SHARED - 1, &uid))
        return REFUSE(call, RPC_INVALID_PARAMS, "\"uid\" must be a user's number");
    filter->by_uid = true;
    filter->uid = (uint32_t)uid;
    return 0;
}

static int since_read(struct method_call *call, const cJSON *param, struct filter *filter)
{
    uint64_t since;

    if (!json_read_count(call->rpc->line, param, INT64_MAX, &since))
        return REFUSE(call, RPC_INVALID_PARAMS, "\"since_ns\" must be nanoseconds since 1970");
    filter->has_since = true;
    filter->since = (int64_t)since;
    return 0;
}

static int param_read(struct method_call *call, const cJSON *param, struct params *params)
{
    if (strcmp(param->string, "space") == 0)
        return name_read(call, param, params->filter.space);
    if (strcmp(param->string, "name") == 0)
        return name_read(call, param, params->filter.name);
    if (strcmp(param->string, "pattern") == 0)
        return name_read(call, param, params->filter.pattern);
    if (strcmp(param->string, "uid") == 0)
        return uid_read(call, param, &params->filter);
    if (strcmp(param->string, "since_ns") == 0)
        return since_read(call, param, &params->filter);
    if (strcmp(param->string, "shared") == 0) {
        params->filter.sharing = cJSON_IsTrue(param) ? ONLY_SHARED : ONLY_PRIVATE;
        return cJSON_IsBool(param)
                   ? 0
                   : REFUSE(call, RPC_INVALID_PARAMS, "\"shared\" must be true or false");
    }

    params->reason = cJSON_GetStringValue(param);
    return params->reason ? 0 : REFUSE(call, RPC_INVALID_PARAMS, "\"reason\" is not a string");
}

static int succeed(struct method_call *call)
{
    output_add_text(&call->result, "true");
    return 0;
}

static bool status_write_part(struct rpc *rpc, struct output *output)
{
    return status_write(&rpc->status, output);
}

static int serve_status(struct method_call *call, const struct params *params)
{
    call->rpc->status = (struct status){.filter = params->filter};
    call->write_part = status_write_part;
    return 0;
}

static bool trace_write_part(struct rpc *rpc, struct output *output)
{
    return trace_write(&rpc->trace, output);
}

static int serve_trace(struct method_call *call, const struct params *params)
{
    call->rpc->trace = (struct trace){.filter = params->filter};
    call->write_part = trace_write_part;
    return 0;
}

static int serve_daemon(struct method_call *call, const struct params *params)
{
    json_begin();
    cJSON *result = cJSON_CreateObject();
    describe_daemon(result, params->filter.caller);
    output_add_json(&call->result, result);
    return 0;
}

static int serve_subscribe(struct method_call *call, const struct params *params)
{
    subscription_start(&call->rpc->subscription, &params->filter);
    if (!params->filter.has_since)
        return succeed(call);
    events_replay(&params->filter, &call->result);
    return 0;
}

static int serve_unsubscribe(struct method_call *call, const struct params *params)
{
    (void)params;
    subscription_stop(&call->rpc->subscription);
    return succeed(call);
}

/* A space that the caller may not see gets the same answer as one that does not exist. */
static int space_choose(struct method_call *call, const struct filter *filter, struct space **space)
{
    if (!filter->space[0])
        return REFUSE(call, RPC_INVALID_PARAMS, "\"space\" is needed");

    spaces_catch_up();
    uint32_t owner = filter->sharing == ONLY_SHARED ? OWNER_SHARED
                     : filter->by_uid               ? filter->uid
                     : filter->sharing == ONLY_PRIVATE
                         ? filter->caller->peer.uid
                         : caller_owner_of(filter->caller, filter->space);
    if (caller_may_see(filter->caller, owner, filter->space))
        *space = space_find(owner, filter->space);
    if (*space)
        return 0;
    if (owner == OWNER_SHARED)
        return REFUSE(call, RPC_NOT_FOUND, "there is no shared space '%s'", filter->space);
    return REFUSE(call, RPC_NOT_FOUND, "uid %u has no space '%s'", owner, filter->space);
}

static int serve_abort(struct method_call *call, const struct params *params)
{
    struct space *space = NULL;
    int code = space_choose(call, &params->filter, &space);
    if (!space)
        return code;

    const struct ucred *peer = &call->rpc->caller.peer;
    char label[NAME_SIZE] = "";
    text_append(label, sizeof(label), "uid %u", peer->uid);
    shmsync_fault fault = fault_of_abort(peer->pid, label, params->reason ? params->reason : "");
    space_end(space, &fault, NULL);
    space_tidy_or_free(space);
    return succeed(call);
}

static int serve_unlink(struct method_call *call, const struct params *params)
{
    const char *name = params->filter.name;
    struct space *space = NULL;

    int code = name[0] ? space_choose(call, &params->filter, &space)
                       : REFUSE(call, RPC_INVALID_PARAMS, "\"name\" is needed");
    if (!space)
        return code;
    struct object *object = object_find(space, name);
    if (!object)
        return REFUSE(call, RPC_NOT_FOUND, "space '%s' has no object '%s'", space_name(space),
                      name);

    struct failure failure;
    if (object_unlink_or_free(object, NULL, &failure) < 0)
        return REFUSE(call, RPC_INVALID_PARAMS, "%s", failure.message);
    space_tidy_or_free(space);
    return succeed(call);
}

int daemon_reload(struct failure *failure)
{
    service_notify("RELOADING=1");
    int result = settings_reload(failure);
    if (result < 0)
        log_line(LOG_ERR, "keeping the old settings: %s", failure->message);
    else
        log_line(LOG_INFO, "reloaded %s", settings_path() ? settings_path() : "the defaults");
    service_notify(result < 0 ? "READY=1\nSTATUS=Serving; the last reload was refused"
                              : "READY=1\nSTATUS=Serving");
    return result;
}

static int serve_reload(struct method_call *call, const struct params *params)
{
    if (!caller_is_operator(params->filter.caller))
        return REFUSE(call, RPC_NOT_PERMITTED, "only root and the daemon's user may reload it");
    return daemon_reload(&call->failure) < 0 ? RPC_BAD_CONFIGURATION : succeed(call);
}

static const struct method {
    const char *name;
    const char *params[7];
    int (*serve)(struct method_call *call, const struct params *params);
} methods[] = {
    {"status", {"space", "name", "uid", "shared", "pattern"}, serve_status},
    {"trace", {"space", "uid", "shared", "since_ns"}, serve_trace},
    {"daemon", {0}, serve_daemon},
    {"subscribe", {"space", "name", "uid", "shared", "pattern", "since_ns"}, serve_subscribe},
    {"unsubscribe", {0}, serve_unsubscribe},
    {"abort", {"space", "reason", "uid", "shared"}, serve_abort},
    {"unlink", {"space", "name", "uid", "shared"}, serve_unlink},
    {"reload", {0}, serve_reload},
};

static bool method_takes(const struct method *method, const char *param)
{
    for (size_t i = 0; param && method->params[i]; i++) {
        if (strcmp(method->params[i], param) == 0)
            return true;
    }
    return false;
}

static int refuse_params(const struct method *method, struct method_call *call)
{
    REFUSE(call, RPC_INVALID_PARAMS, "%s takes %s", method->name,
           method->params[0] ? "these parameters, by name: " : "no parameters");
    for (size_t i = 0; method->params[i]; i++)
        text_append(call->failure.message, MESSAGE_SIZE, "%s%s", i ? ", " : "", method->params[i]);
    return RPC_INVALID_PARAMS;
}

static int method_run(const struct method *method, struct method_call *call)
{
    struct params params = {.filter.caller = &call->rpc->caller};

    for (const cJSON *param = call->params ? call->params->child : NULL; param;
         param = param->next) {
        int code = method_takes(method, param->string) ? param_read(call, param, &params)
                                                       : refuse_params(method, call);
        if (code)
            return code;
    }
    return method->serve(call, &params);
}

int method_serve(const char *name, struct method_call *call)
{
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        if (strcmp(methods[i].name, name) == 0)
            return method_run(&methods[i], call);
    }
    REFUSE(call, RPC_METHOD_NOT_FOUND, "no such method; there are: ");
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        text_append(call->failure.message, MESSAGE_SIZE, "%s%s", i ? ", " : "", methods[i].name);
    return RPC_METHOD_NOT_FOUND;
}
