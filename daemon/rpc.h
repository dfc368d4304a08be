/* JSON-RPC 2.0. Both calls return false without memory, and the caller frees `*reply`. */
#pragma once

#include <sys/types.h>

#include "shm/base.h"

/* Serves one line, which ends in a NUL. `*reply` is NULL if the line calls for none. */
bool rpc_serve(const char *line, size_t size, uid_t caller, char **reply);

/* The reply to a request that was not even read. */
bool rpc_refuse(const char *why, char **reply);
