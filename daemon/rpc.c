#include "daemon/rpc.h"

#include <string.h>

#include "daemon/json.h"
#include "daemon/status.h"

#define BATCH_LIMIT 16

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
};

static cJSON *response_new(const cJSON *id)
{
    cJSON *response = cJSON_CreateObject();
    cJSON_AddStringToObject(response, "jsonrpc", "2.0");
    json_put(response, "id", id ? cJSON_Duplicate(id, false) : cJSON_CreateNull());
    return response;
}

static cJSON *response_error(const cJSON *id, enum rpc_code code, const char *message)
{
    cJSON *response = response_new(id);
    cJSON *error = cJSON_AddObjectToObject(response, "error");
    cJSON_AddNumberToObject(error, "code", code);
    cJSON_AddStringToObject(error, "message", message);
    return response;
}

/* Returns NULL for a notification. */
static cJSON *serve_one(const cJSON *request, uid_t caller)
{
    const cJSON *id = cJSON_GetObjectItemCaseSensitive(request, "id");
    const cJSON *params = cJSON_GetObjectItemCaseSensitive(request, "params");
    const char *version =
        cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(request, "jsonrpc"));
    const char *method = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(request, "method"));
    bool id_valid = !id || cJSON_IsString(id) || cJSON_IsNumber(id) || cJSON_IsNull(id);

    if (!version || strcmp(version, "2.0") != 0 || !method || !id_valid ||
        (params && !cJSON_IsObject(params) && !cJSON_IsArray(params)))
        return response_error(id_valid ? id : NULL, RPC_INVALID_REQUEST,
                              "invalid request; send, for example, "
                              "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"status\"}");
    if (!id)
        return NULL;
    if (strcmp(method, "status") != 0)
        return response_error(id, RPC_METHOD_NOT_FOUND, "no such method; there is: status");
    if (params && params->child)
        return response_error(id, RPC_INVALID_PARAMS, "status takes no parameters");

    cJSON *response = response_new(id);
    json_put(response, "result", status_build(caller));
    return response;
}

static cJSON *serve_batch(const cJSON *batch, uid_t caller)
{
    int count = cJSON_GetArraySize(batch);
    if (count < 1 || count > BATCH_LIMIT)
        return response_error(NULL, RPC_INVALID_REQUEST, "a batch holds 1 to 16 requests");

    cJSON *responses = cJSON_CreateArray();
    const cJSON *request;
    cJSON_ArrayForEach(request, batch)
        json_put(responses, NULL, serve_one(request, caller));

    if (cJSON_GetArraySize(responses))
        return responses;
    cJSON_Delete(responses);
    return NULL;
}

bool rpc_serve(const char *line, size_t size, uid_t caller, char **reply)
{
    *reply = NULL;
    if (strspn(line, " \t\r") == size)
        return true;

    json_begin();
    cJSON *request = strlen(line) == size ? cJSON_ParseWithOpts(line, NULL, true) : NULL;
    cJSON *response;
    if (!request)
        response = response_error(NULL, RPC_PARSE_ERROR, "not JSON; send one object a line");
    else if (cJSON_IsArray(request))
        response = serve_batch(request, caller);
    else
        response = serve_one(request, caller);

    cJSON_Delete(request);
    return json_finish(response, reply);
}

bool rpc_refuse(const char *why, char **reply)
{
    json_begin();
    return json_finish(response_error(NULL, RPC_INVALID_REQUEST, why), reply);
}
