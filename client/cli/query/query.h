/* Calling methods on control.sock. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/query/read.h"
#include "shm/defaults.h"

/* A way to one daemon. It connects at its first call, and again after it has been closed. */
struct query {
    const char *dir;         /* NULL: the default */
    int64_t connect_timeout; /* how long it waits for a daemon to listen */
    int64_t answer_timeout;  /* how long that daemon may be silent */
    FILE *stream;
    uint64_t took;          /* how long the last call's answer took to come */
    struct failure failure; /* of the last call that failed */
};

/* Follows --dir and --timeout. Without the latter it does not wait for a daemon to appear. */
struct query query_make(const struct arguments *arguments);

void query_close(struct query *query);

#define AUTO_QUERY __attribute__((cleanup(query_close)))

/* The parameters that --space, --name, --uid, --shared and --since stand for. */
cJSON *query_filters(const struct arguments *arguments);

/* `params` and `result` may be NULL. The caller frees the result. */
int query_call(struct query *query, const char *method, const cJSON *params, cJSON **result);

/* The same, but the result has only what the sieve keeps. Its paths begin with ".result". */
int query_sift(struct query *query, const char *method, const cJSON *params,
               const struct sieve *sieve, cJSON **result);

/* Calls `status` with the filters. */
int query_status(struct query *query, const struct arguments *arguments, cJSON **status);

/* Waits without a limit for a subscription's next event, which the caller frees. */
int query_next_event(struct query *query, cJSON **event);

/* How long a daemon is given under --timeout: even --timeout 0 has to let it answer. */
int64_t daemon_patience(const struct arguments *arguments, int64_t otherwise);
