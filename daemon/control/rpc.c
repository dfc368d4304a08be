#include "daemon/control/rpc.h"

#include "daemon/base/json.h"
#include "daemon/base/json_read.h"
#include "daemon/control/methods.h"

static void error_write(int code, const char *message, struct output *output)
{
    json_begin();
    cJSON *error = cJSON_CreateObject();
    cJSON_AddNumberToObject(error, "code", code);
    cJSON_AddStringToObject(error, "message", message);
    output_add_text(output, ",\"error\":");
    output_add_json(output, error);
    output_add_text(output, "}");
}

void rpc_refuse(enum rpc_code code, const char *why, struct output *output)
{
    output_add_text(output, "{\"jsonrpc\":\"2.0\",\"id\":null");
    error_write(code, why, output);
    output_add_text(output, "\n");
}

static void line_drop(struct rpc *rpc)
{
    cJSON_Delete(rpc->root);
    free(rpc->line);
    rpc->root = NULL;
    rpc->line = NULL;
}

static void flaw_refuse(const struct json_flaw *flaw, struct output *output)
{
    char why[MESSAGE_SIZE] = "";

    if (!flaw->what) {
        rpc_refuse(RPC_INTERNAL_ERROR, "the daemon is out of memory", output);
        return;
    }
    text_append(why, sizeof(why), "at byte %zu: %s", flaw->offset + 1, flaw->what);
    rpc_refuse(flaw->too_deep ? RPC_INVALID_REQUEST : RPC_PARSE_ERROR, why, output);
}

void rpc_begin(struct rpc *rpc, const char *line, size_t size, struct output *output)
{
    struct json_flaw flaw = {0};

    rpc->line = calloc(1, size + 1);
    if (rpc->line) {
        memcpy(rpc->line, line, size);
        rpc->root = json_read(rpc->line, size, &flaw);
    }
    rpc->next = cJSON_IsArray(rpc->root) ? rpc->root->child : rpc->root;
    rpc->responded = false;
    if (rpc->next)
        return;

    if (rpc->root)
        rpc_refuse(RPC_INVALID_REQUEST, "a batch needs at least one request", output);
    else if (!rpc->line || strspn(rpc->line, " \t\r") < size)
        flaw_refuse(&flaw, output);
    line_drop(rpc);
}

/* The id is copied as it was written, since a number may not survive being a double. */
static void response_open(struct rpc *rpc, const cJSON *id, struct output *output)
{
    if (cJSON_IsArray(rpc->root))
        output_add_text(output, rpc->responded ? "," : "[");
    rpc->responded = true;

    output_add_text(output, "{\"jsonrpc\":\"2.0\",\"id\":");
    if (id)
        output_add(output, rpc->line + json_offset(id), json_length(rpc->line, id));
    else
        output_add_text(output, "null");
}

static const cJSON *field(const cJSON *request, const char *key)
{
    return cJSON_IsObject(request) ? cJSON_GetObjectItemCaseSensitive(request, key) : NULL;
}

static void request_answer(struct rpc *rpc, const cJSON *request, struct output *output)
{
    const cJSON *id = field(request, "id");
    const cJSON *params = field(request, "params");
    const char *version = cJSON_GetStringValue(field(request, "jsonrpc"));
    const char *method = cJSON_GetStringValue(field(request, "method"));
    bool id_valid = !id || cJSON_IsString(id) || cJSON_IsNumber(id) || cJSON_IsNull(id);

    if (!version || strcmp(version, "2.0") != 0 || !method || !id_valid ||
        (params && !cJSON_IsObject(params) && !cJSON_IsArray(params))) {
        response_open(rpc, id_valid ? id : NULL, output);
        error_write(RPC_INVALID_REQUEST,
                    "invalid request; send, for example, "
                    "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"status\"}",
                    output);
        return;
    }

    struct method_call call = {.rpc = rpc, .params = params};
    int code = method_serve(method, &call);
    rpc->write_part = id && code == 0 ? call.write_part : NULL;
    if (id)
        response_open(rpc, id, output);
    if (id && code) {
        error_write(code, call.failure.message, output);
    } else if (id) {
        output_add_text(output, ",\"result\":");
        output_add(output, call.result.data, call.result.size);
        output_add_text(output, rpc->write_part ? "" : "}");
        output->failed |= call.result.failed;
    }
    output_clear(&call.result);
}

void rpc_step(struct rpc *rpc, struct output *output)
{
    if (!rpc->write_part) {
        const cJSON *request = rpc->next;
        rpc->next = request->next;
        request_answer(rpc, request, output);
    }
    if (rpc->write_part && rpc->write_part(rpc, output)) {
        output_add_text(output, "}");
        rpc->write_part = NULL;
    }
    if (rpc->write_part || rpc->next)
        return;

    if (rpc->responded)
        output_add_text(output, cJSON_IsArray(rpc->root) ? "]\n" : "\n");
    line_drop(rpc);
}

void rpc_free(struct rpc *rpc)
{
    line_drop(rpc);
    trace_clear(&rpc->trace);
    subscription_stop(&rpc->subscription);
}
