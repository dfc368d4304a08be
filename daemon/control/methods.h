/* What each method of the control socket does; docs/control.md describes them. */
#pragma once

#include "daemon/control/rpc.h"

struct method_call {
    struct rpc *rpc;
    const cJSON *params; /* may be NULL */

    struct output result;
    bool (*write_part)(struct rpc *rpc, struct output *output); /* if the result comes in parts */
    struct failure failure;
};

/* Returns 0, or an `enum rpc_code` whose message is in the call's failure. */
int method_serve(const char *name, struct method_call *call);

/* Reads the configuration again, and tells the log and systemd how that went. */
int daemon_reload(struct failure *failure);
