#include "client/cli/etcd/mirror.h"

#include <string.h>

#include "client/cli/query/read.h"
#include "client/internal.h"

#define VALUE_MAX (64 << 10)
#define PAGE_KEYS 512
#define RETRY_PAUSE (100 * MILLISECOND)
#define WATCH_PATIENCE (2 * SECOND) /* for an event that must be on its way */

pthread_mutex_t mirror_lock = PTHREAD_MUTEX_INITIALIZER;
_Atomic bool mirror_is_stale;

static struct {
    struct key prefix;
    struct list pairs; /* by key */
    uint64_t revision;
    uint64_t wanted; /* a revision that etcd is known to have reached in these keys */
    int64_t wanted_at;
    int64_t heard_at;
    _Atomic bool doubted;
    uint64_t changes[UINT16_MAX + 1]; /* by the checksums of the keys */
    const char *flaw;
    void (*changed)(void);
} mirror;

struct key key_make(const char *format, ...)
{
    struct key key;
    va_list args;

    va_start(args, format);
    vsnprintf(key.text, sizeof(key.text), format, args);
    va_end(args);
    return key;
}

uint16_t checksum(const char *text)
{
    uint16_t sum = 0;

    for (; *text; text++)
        sum = (uint16_t)(31 * sum + (unsigned char)*text);
    return sum;
}

struct key mirror_key(const char *key)
{
    return key_make("%s%s", mirror.prefix.text, key);
}

/* ---- Reading the copy ---- */

static struct stored **pairs(void)
{
    return (struct stored **)mirror.pairs.items;
}

/* The first place whose key's first `length` bytes compare as at least `least` with `key`. */
static size_t place_of(const char *key, size_t length, int least)
{
    size_t low = 0;

    for (size_t high = mirror.pairs.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (strncmp(pairs()[middle]->key, key, length) < least)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct stored *mirror_find(const char *key)
{
    size_t place = place_of(key, strlen(key) + 1, 0);
    return place < mirror.pairs.count && !strcmp(pairs()[place]->key, key) ? pairs()[place] : NULL;
}

const cJSON *mirror_value(const char *key)
{
    const struct stored *stored = mirror_find(key);
    return stored ? stored->value : NULL;
}

const uint64_t *mirror_changes(const char *key)
{
    return &mirror.changes[checksum(key)];
}

struct range mirror_range(const char *prefix)
{
    if (!mirror.pairs.count)
        return (struct range){0};
    return (struct range){pairs() + place_of(prefix, strlen(prefix), 0),
                          pairs() + place_of(prefix, strlen(prefix), 1)};
}

uint64_t mirror_revision(void)
{
    return mirror.revision >= mirror.wanted ? mirror.revision : 0;
}

int64_t mirror_heard_at(void)
{
    return mirror.heard_at;
}

void mirror_doubt(void)
{
    mirror.doubted = true;
}

const char *mirror_flaw(void)
{
    return mirror.flaw;
}

/* ---- Keeping it ---- */

static void pair_free(size_t place)
{
    struct stored *stored = pairs()[place];

    mirror.changes[checksum(stored->key)]++;
    cJSON_Delete(stored->value);
    free(stored->key);
    free(stored);
    memmove(pairs() + place, pairs() + place + 1, (--mirror.pairs.count - place) * sizeof(void *));
}

static void pair_apply(const cJSON *kv, bool deleted)
{
    size_t skipped = strlen(mirror.prefix.text);
    size_t size;
    AUTO_FREE char *whole = json_bytes(kv, "key", &size);
    if (!whole || size != strlen(whole) || size <= skipped || size >= sizeof(struct key))
        return;

    const char *key = whole + skipped;
    size_t place = place_of(key, strlen(key) + 1, 0);
    if (mirror_find(key))
        pair_free(place);
    if (deleted)
        return;
    if (mirror.pairs.count == KEYS_MAX) {
        mirror.flaw = "the cluster has more than 65,536 keys in etcd";
        return;
    }

    AUTO_FREE char *text = json_bytes(kv, "value", &size);
    struct stored *stored = memory_allocate(sizeof(*stored));
    *stored = (struct stored){.key = memory_check(strdup(key)),
                              .value = text && size <= VALUE_MAX ? json_parse(text, size) : NULL,
                              .created = json_number(kv, "create_revision"),
                              .modified = json_number(kv, "mod_revision")};
    list_add(&mirror.pairs, stored);
    memmove(pairs() + place + 1, pairs() + place,
            (mirror.pairs.count - 1 - place) * sizeof(void *));
    pairs()[place] = stored;
    mirror.changes[checksum(key)]++;
}

static cJSON *request_for_all(void)
{
    cJSON *request = cJSON_CreateObject();
    struct key end = mirror_key(UNWATCHED);

    json_add_bytes(request, "key", mirror.prefix.text, strlen(mirror.prefix.text));
    json_add_bytes(request, "range_end", end.text, strlen(end.text));
    return request;
}

/* Moves a page of the keys to `kvs`, and makes the request that of the next. Returns whether there
 * is one. */
static bool keys_take(cJSON *request, cJSON *reply, cJSON *kvs)
{
    cJSON *page = cJSON_GetObjectItemCaseSensitive(reply, "kvs");
    size_t size;
    AUTO_FREE char *last =
        json_bytes(cJSON_GetArrayItem(page, cJSON_GetArraySize(page) - 1), "key", &size);

    json_move_items(kvs, page);
    if (!json_has(request, "revision"))
        json_add_copy(request, json_item(reply, "header"), "revision");
    if (!last || !size || !json_flag(reply, "more"))
        return false;
    cJSON_DeleteItemFromObjectCaseSensitive(request, "key");
    /* With its NUL, that is the next key that there can be. */
    json_add_bytes(request, "key", last, size + 1);
    return true;
}

static bool read_all(struct etcd *etcd)
{
    AUTO_JSON cJSON *request = request_for_all();
    AUTO_JSON cJSON *kvs = cJSON_CreateArray();
    const cJSON *kv;
    bool more = true;

    json_add_number(request, "limit", PAGE_KEYS);
    for (size_t count = 0; more && count <= KEYS_MAX; count += PAGE_KEYS) {
        AUTO_JSON cJSON *reply = etcd_call(etcd, "kv/range", request);
        atomic_store(&mirror_is_stale, !reply);
        if (!reply)
            return false;
        more = keys_take(request, reply, kvs);
    }

    LOCKED(&mirror_lock);
    while (mirror.pairs.count)
        pair_free(mirror.pairs.count - 1);
    cJSON_ArrayForEach(kv, kvs)
        pair_apply(kv, false);
    mirror.revision = json_number(request, "revision");
    mirror.wanted = 0;
    mirror.heard_at = clock_now();
    mirror.doubted = false;
    return true;
}

/* One result has all the events of each of its revisions. A compaction cancels the watch. */
static bool events_apply(const cJSON *result)
{
    const cJSON *events = json_item(result, "events");
    const cJSON *event;

    pthread_mutex_lock(&mirror_lock);
    mirror.heard_at = clock_now();
    cJSON_ArrayForEach(event, events) {
        pair_apply(json_item(event, "kv"), json_is(event, "type", "DELETE"));
        mirror.revision = MAX(mirror.revision, json_number(json_item(event, "kv"), "mod_revision"));
    }
    pthread_mutex_unlock(&mirror_lock);
    mirror.changed();
    return !json_flag(result, "canceled");
}

static bool watch_works(void)
{
    LOCKED(&mirror_lock);
    return !mirror.doubted &&
           (mirror_revision() || clock_now() < mirror.wanted_at + WATCH_PATIENCE);
}

/* Nothing depends on seeing every change, so any trouble is met by reading all again. */
static void *mirror_run(void *unused)
{
    struct timespec pause = timespec_of(RETRY_PAUSE);
    struct etcd etcd = {0};

    for (;;) {
        while (!read_all(&etcd))
            nanosleep(&pause, NULL);
        mirror.changed();

        AUTO_JSON cJSON *request = cJSON_CreateObject();
        cJSON *creation = request_for_all();
        json_add_number(creation, "start_revision", mirror.revision + 1);
        cJSON_AddItemToObject(request, "create_request", creation);
        etcd_watch(&etcd, request, events_apply, watch_works);
        if (!mirror.doubted)
            nanosleep(&pause, NULL);
    }
    return unused;
}

int mirror_start(struct etcd *etcd, const char *cluster, void (*changed)(void))
{
    mirror.prefix = key_make("/shmsync/%s/", cluster);
    mirror.changed = changed;
    if (!read_all(etcd))
        return SHMSYNC_ESYSTEM;
    thread_run(mirror_run, NULL);
    return 0;
}

/* ---- Transactions ---- */

cJSON *txn_add(cJSON *plan)
{
    cJSON *txn = json_append_object(plan);

    cJSON_AddArrayToObject(txn, "compare");
    cJSON_AddArrayToObject(txn, "success");
    return txn;
}

static void key_add(cJSON *request, const char *key, bool is_prefix)
{
    struct key whole = mirror_key(key);

    json_add_bytes(request, "key", whole.text, strlen(whole.text));
    if (is_prefix)
        etcd_add_range_end(request, whole.text);
}

static void compare_add(cJSON *txn, const char *key, bool is_prefix, uint64_t revision)
{
    cJSON *compare = json_append_object(cJSON_GetObjectItem(txn, "compare"));

    key_add(compare, key, is_prefix);
    json_add_text(compare, "target", "MOD");
    json_add_text(compare, "result", is_prefix ? "LESS" : "EQUAL");
    json_add_number(compare, "mod_revision", revision);
}

void txn_guard(cJSON *txn, const char *key)
{
    const struct stored *stored = mirror_find(key);
    compare_add(txn, key, false, stored ? stored->modified : 0);
}

void txn_guard_range(cJSON *txn, const char *prefix)
{
    compare_add(txn, prefix, true, mirror.revision + 1);
}

static cJSON *operation_add(cJSON *txn, const char *type, const char *key, bool is_prefix)
{
    cJSON *operation =
        cJSON_AddObjectToObject(json_append_object(cJSON_GetObjectItem(txn, "success")), type);

    key_add(operation, key, is_prefix);
    if (!is_prefix)
        txn_guard(txn, key);
    return operation;
}

void txn_put(cJSON *txn, const char *key, cJSON *value, uint64_t lease)
{
    cJSON *put = operation_add(txn, "request_put", key, false);
    AUTO_FREE char *text = memory_check(cJSON_PrintUnformatted(value));

    json_add_bytes(put, "value", text, strlen(text));
    json_add_number(put, "lease", lease);
    cJSON_Delete(value);
}

void txn_delete(cJSON *txn, const char *key)
{
    operation_add(txn, "request_delete_range", key, false);
}

void txn_delete_range(cJSON *txn, const char *prefix)
{
    operation_add(txn, "request_delete_range", prefix, true);
}

/* A transaction that fails has met a change that the copy has yet to get. */
int plan_run(struct etcd *etcd, const cJSON *plan, uint64_t revision)
{
    const cJSON *txn;
    int done = 0;

    cJSON_ArrayForEach(txn, plan) {
        AUTO_JSON cJSON *reply = etcd_call(etcd, "kv/txn", txn);
        if (!reply)
            return -1;
        bool succeeded = json_flag(reply, "succeeded");
        uint64_t wanted =
            succeeded ? json_number(json_item(reply, "header"), "revision") : revision + 1;

        LOCKED(&mirror_lock);
        mirror.wanted = MAX(mirror.wanted, wanted);
        mirror.wanted_at = clock_now();
        done += succeeded;
    }
    return done;
}
