/*
 * Calling etcd's JSON gateway. In its messages keys and values are base64, 64-bit numbers are
 * strings, and whatever is zero is left out.
 *
 * All threads use one endpoint at a time, and any that finds it wanting moves them all to the next.
 * So a request may be sent twice, and one that seems to have failed may have been carried out.
 */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/base/json.h"

/* The codes of refusals that callers expect. */
enum {
    ETCD_NOT_FOUND = 5,
    ETCD_EXISTS = 9,
};

/* One thread's connection. It starts as all zeros. */
struct etcd {
    void *easy;
    char *authorization; /* the header, once it has logged in */
    int refusal;         /* etcd's code for the last failure, or 0 if no endpoint answered */
    bool electing;       /* in the last round of the endpoints, one said that it has no leader */
    struct failure failure;
};

/* Reads the options and etcdctl's variables, and loads libcurl. `timeout` is for one endpoint. */
int etcd_configure(const struct arguments *arguments, int64_t timeout, struct failure *failure);

void etcd_close(struct etcd *etcd);

#define AUTO_ETCD __attribute__((cleanup(etcd_close)))

/*
 * Posts to /v3/`method` at each endpoint in turn, until one answers, and sits out an election.
 * Returns the reply, which the caller frees, or NULL with a message that names each endpoint that
 * was tried.
 */
cJSON *etcd_call(struct etcd *etcd, const char *method, const cJSON *request);

/* The same, for a method whose request is one lease. `seconds` is 0 except for a grant. */
cJSON *etcd_call_lease(struct etcd *etcd, const char *method, uint64_t lease, uint64_t seconds);

/*
 * Gives each result of a watch to `hear`, until that returns false, the stream breaks, the threads
 * move on to another endpoint, or `is_wanted` says no. That is asked about once a second.
 */
void etcd_watch(struct etcd *etcd, const cJSON *request, bool (*hear)(const cJSON *result),
                bool (*is_wanted)(void));

/* Adds bytes to a message, and takes them out again. That returns NULL if they are not base64. */
void json_add_bytes(cJSON *object, const char *key, const void *bytes, size_t size);
char *json_bytes(const cJSON *object, const char *key, size_t *size);

/* Makes a request that is for one key into one for all that begin so. `prefix` is that key. */
void etcd_add_range_end(cJSON *request, const char *prefix);
