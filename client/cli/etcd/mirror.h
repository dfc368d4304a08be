/*
 * A copy of one cluster's keys, which a thread keeps up to date, and transactions that are based on
 * it.
 *
 * The copy is always what etcd had at one revision, though perhaps an old one. A transaction takes
 * effect only if the keys that it rests on are still as the copy has them. So it is harmless to act
 * on an old copy, to send a transaction twice, or for one to arrive late.
 *
 * Keys are given without the cluster's prefix. Values are JSON, and are not to be trusted.
 */
#pragma once

#include <pthread.h>

#include "client/cli/etcd/etcd.h"

/* Keys that begin with this or anything later are not copied. */
#define UNWATCHED "~"

#define KEYS_MAX 65536

struct key {
    char text[3 * NAME_SIZE + 64];
};

struct key key_make(const char *format, ...) PRINTF(1, 2);

#define KEY(...) (key_make(__VA_ARGS__).text)

/* The ids of a running job's hosts hold one, so a later release must compute the same. */
uint16_t checksum(const char *text);

struct stored {
    char *key;
    cJSON *value; /* NULL if it is no JSON, or is too long */
    uint64_t created;
    uint64_t modified;
};

/* Hold this for all that follows, but for mirror_start() and plan_run(). */
extern pthread_mutex_t mirror_lock;

/* Its last try to read the keys has failed. */
extern _Atomic bool mirror_is_stale;

/* Reads the keys, or fails. From then on it calls `changed`, on its own thread. */
int mirror_start(struct etcd *etcd, const char *cluster, void (*changed)(void));

/* When etcd last gave it anything. */
int64_t mirror_heard_at(void);

/* Has the keys read again, in case the watch is open but dead, as a proxy can leave it. */
void mirror_doubt(void);

/* Why the copy has been given up, or NULL. */
const char *mirror_flaw(void);

/* Both return NULL if there is no such key. */
const struct stored *mirror_find(const char *key);
const cJSON *mirror_value(const char *key);

/* A count that rises whenever that key comes, goes or is written, and sometimes for another key. */
const uint64_t *mirror_changes(const char *key);

/* The keys that begin with `prefix`, in order. */
struct range {
    struct stored *const *first;
    struct stored *const *end;
};
struct range mirror_range(const char *prefix);

/* Takes the first, or returns NULL at the end. */
static inline const struct stored *range_next(struct range *range)
{
    return range->first < range->end ? *range->first++ : NULL;
}

/* The whole key, for a request. */
struct key mirror_key(const char *key);

/* ---- Transactions. A plan is a JSON array of them. ---- */

cJSON *txn_add(cJSON *plan);

/* It rests on that key, be it there or not; or on no key of a range having been written since. */
void txn_guard(cJSON *txn, const char *key);
void txn_guard_range(cJSON *txn, const char *prefix);

/* These two guard the key too. A put takes `value`. */
void txn_put(cJSON *txn, const char *key, cJSON *value, uint64_t lease);
void txn_delete(cJSON *txn, const char *key);
void txn_delete_range(cJSON *txn, const char *prefix);

/* The copy's revision, or 0 while it lacks the outcome of the last plan. */
uint64_t mirror_revision(void);

/*
 * Sends a plan that was made at that revision. Returns how many of its transactions took effect, or
 * -1 if etcd did not answer one.
 */
int plan_run(struct etcd *etcd, const cJSON *plan, uint64_t revision);
