/* JSON-RPC 2.0, for one connection. A response is written in steps, each of which is short. */
#pragma once

#include "daemon/control/events.h"
#include "daemon/control/status.h"
#include "daemon/control/trace.h"

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_METHOD_NOT_FOUND = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_NOT_FOUND = 1,
    RPC_NOT_PERMITTED = 2,
    RPC_BAD_CONFIGURATION = 3,
    RPC_OVER_QUOTA = 4,
};

/* All zeros, with a caller and the subscription's `wake`, is one with nothing to do. */
struct rpc {
    struct caller caller;
    struct subscription subscription;

    char *line; /* NULL unless one is being answered */
    cJSON *root;
    const cJSON *next; /* request */
    bool responded;    /* to some part of this line */

    /* Set while a result is written in parts. It returns true after the last. */
    bool (*write_part)(struct rpc *rpc, struct output *output);
    struct status status;
    struct trace trace;
};

/* Takes up a line, which need not end in a NUL. It must not be busy. */
void rpc_begin(struct rpc *rpc, const char *line, size_t size, struct output *output);

static inline bool rpc_is_busy(const struct rpc *rpc)
{
    return rpc->line;
}

/* Serves the next request of that line, or writes the next part of a response. */
void rpc_step(struct rpc *rpc, struct output *output);

/* Writes the response to what was not even read. */
void rpc_refuse(enum rpc_code code, const char *why, struct output *output);

void rpc_free(struct rpc *rpc);
