/*
 * `--all-hosts`. An idle host writes nothing to etcd, so the others are asked.
 *
 * A command calls a queue that its bridge works on. That bridge puts the question in etcd, each
 * other bridge asks its own daemon and puts the answer there, and the first collects them. All of
 * these keys are on the asker's lease.
 */
#include <string.h>

#include "client/cli/base/process.h"
#include "client/cli/bridge/bridge.h"

#define QUESTIONS "question/"
#define ANSWERS UNWATCHED "answer/"

#define ANSWER_MAX (1 << 20) /* etcd takes 1.5 MiB in a request */
#define ANSWERING_MAX 8
#define LOOK_PAUSE (20 * MILLISECOND)

static void put(struct etcd *etcd, const char *key, const cJSON *value, uint64_t lease)
{
    AUTO_JSON cJSON *request = cJSON_CreateObject();
    AUTO_FREE char *text = memory_check(cJSON_PrintUnformatted(value));
    struct key whole = mirror_key(key);

    json_add_bytes(request, "key", whole.text, strlen(whole.text));
    json_add_bytes(request, "value", text, strlen(text));
    json_add_number(request, "lease", lease);
    cJSON_Delete(etcd_call(etcd, "kv/put", request));
}

static cJSON *call_range(struct etcd *etcd, const char *method, const char *prefix, bool count_only)
{
    AUTO_JSON cJSON *request = cJSON_CreateObject();
    struct key whole = mirror_key(prefix);

    json_add_bytes(request, "key", whole.text, strlen(whole.text));
    etcd_add_range_end(request, whole.text);
    if (count_only)
        cJSON_AddTrueToObject(request, "count_only");
    return etcd_call(etcd, method, request);
}

/* ---- Answering ---- */

static _Atomic int answering;

static bool is_too_long(const cJSON *json)
{
    AUTO_FREE char *text = memory_check(cJSON_PrintUnformatted(json));
    return strlen(text) > ANSWER_MAX;
}

/* Only this host can see whether its members are stopped. */
static void conditions_add(cJSON *status)
{
    const cJSON *space = cJSON_GetArrayItem(json_item(status, "spaces"), 0);
    const cJSON *members = json_item(space, "members");
    cJSON *member;

    cJSON_ArrayForEach(member, members) {
        struct process process;
        process_examine(process_of_member(json_item(status, "daemon"), member), &process);
        json_add_text(member, "state", condition_name(process.condition));
    }
}

static bool is_waited_for(void *unused, const char *path, cJSON *item)
{
    (void)unused;
    return strcmp(path, ".result.spaces.objects") != 0 || json_has(item, "stalls") ||
           !strncmp(json_text(item, "kind"), "cluster_", strlen("cluster_"));
}

static cJSON *daemon_ask(const cJSON *question)
{
    static const struct sieve abridged = {is_waited_for, NULL};
    shmsync_space *space = bridge.space;
    AUTO_QUERY struct query query = query_make(bridge.arguments);
    AUTO_JSON cJSON *filters = cJSON_CreateObject();
    bool wants_events = json_has(question, "since");
    cJSON *answer = record_make();
    cJSON *result = NULL;

    json_add_text(filters, "space", space ? space->name : BRIDGE_LABEL);
    if (json_has(question, "pattern"))
        json_add_text(filters, "pattern", json_text(question, "pattern"));
    if (wants_events) {
        uint64_t now = (uint64_t)clock_wall();
        json_add_number(filters, "since_ns",
                        json_number(json_item(question, "since"), bridge.host)
                            ?: now - MIN(json_number(question, "ago_ns"), now));
        json_add_number(answer, "now_ns", now);
    }
    int code = query_call(&query, wants_events ? "subscribe" : "status", filters, &result);
    if (code == 0 && !wants_events && is_too_long(result)) {
        cJSON_Delete(result);
        result = NULL;
        code = query_sift(&query, "status", filters, &abridged, &result);
    }
    if (code == 0 && !wants_events)
        conditions_add(result);

    if (code == 0 && !is_too_long(result)) {
        cJSON_AddItemToObject(answer, wants_events ? "events" : "status", result);
    } else {
        json_add_text(answer, "error",
                      code < 0 ? query.failure.message : "its answer is too long for etcd");
        cJSON_Delete(result);
    }
    return answer;
}

/* An answer that comes too late stays until the asker's next question, or its leaving. */
static void *answer_run(void *argument)
{
    AUTO_JSON cJSON *question = argument;
    AUTO_JSON cJSON *answer = daemon_ask(question);
    AUTO_ETCD struct etcd etcd = {0};

    put(&etcd,
        KEY(ANSWERS "%lu/%lu/%s", json_number(question, "id"), json_number(question, "number"),
            bridge.host),
        answer, json_number(question, "id"));
    atomic_fetch_sub(&answering, 1);
    return NULL;
}

void answers_step(void)
{
    static uint64_t answered; /* a revision */
    struct range questions = mirror_range(QUESTIONS);
    uint64_t latest = answered;

    for (const struct stored *question; (question = range_next(&questions));) {
        latest = MAX(latest, question->modified);
        if (question->modified <= answered || record_is_own(question->value) ||
            !host_is_in(question->value) || atomic_load(&answering) == ANSWERING_MAX)
            continue;
        atomic_fetch_add(&answering, 1);
        thread_run(answer_run, cJSON_Duplicate(question->value, true));
    }
    answered = latest;
}

/* ---- Asking ---- */

/* Returns how many others are in the cluster. */
static size_t hosts_list(cJSON *hosts)
{
    LOCKED(&mirror_lock);
    struct range entries = mirror_range(HOSTS);
    size_t others = 0;

    for (const struct stored *entry; (entry = range_next(&entries));) {
        cJSON *host = json_append_object(hosts);
        json_add_text(host, "cluster", bridge.cluster);
        json_add_text(host, "host", entry->key + strlen(HOSTS));
        json_add_text(host, "state", json_text(entry->value, "state"));
        cJSON_AddBoolToObject(host, "local", record_is_own(entry->value));
        others += !record_is_own(entry->value) && host_is_in(entry->value);
    }
    return others;
}

static void answers_take(cJSON *hosts, const cJSON *reply, const char *error)
{
    static const char *const fields[] = {"status", "events", "now_ns", "error"};
    const cJSON *kvs = json_item(reply, "kvs");
    const cJSON *kv;
    cJSON *host;

    cJSON_ArrayForEach(kv, kvs) {
        size_t size;
        AUTO_FREE char *text = json_bytes(kv, "value", &size);
        AUTO_JSON cJSON *answer = text ? json_parse(text, size) : NULL;
        cJSON_ArrayForEach(host, hosts) {
            for (size_t i = 0;
                 i < COUNT_OF(fields) && json_is(host, "host", json_text(answer, "host")); i++)
                cJSON_AddItemToObject(host, fields[i],
                                      cJSON_DetachItemFromObjectCaseSensitive(answer, fields[i]));
        }
    }
    cJSON_ArrayForEach(host, hosts) {
        if (json_is(host, "state", "in") && !json_flag(host, "local") &&
            !json_has(host, "status") && !json_has(host, "events") && !json_has(host, "error"))
            json_add_text(host, "error", error);
    }
}

static cJSON *hosts_collect(struct etcd *etcd, cJSON *question, uint64_t number)
{
    struct key answers = key_make(ANSWERS "%lu/%lu/", bridge.id, number);
    struct timespec pause = timespec_of(LOOK_PAUSE);
    int64_t deadline = clock_now() + HOSTS_PATIENCE;
    cJSON *hosts = cJSON_CreateArray();
    size_t others = hosts_list(hosts);
    bool reached = true;

    if (!others)
        return hosts;
    json_add_text(question, "host", bridge.host);
    json_add_number(question, "id", bridge.id);
    json_add_number(question, "number", number);
    put(etcd, KEY(QUESTIONS "%lu/", bridge.id), question, bridge.id);

    for (size_t count = 0; reached && count < others && clock_now() < deadline;) {
        nanosleep(&pause, NULL);
        AUTO_JSON cJSON *counted = call_range(etcd, "kv/range", answers.text, true);
        reached = counted;
        count = json_number(counted, "count");
    }
    AUTO_JSON cJSON *reply = reached ? call_range(etcd, "kv/range", answers.text, false) : NULL;
    answers_take(hosts, reply, reply ? "its bridge did not answer" : etcd->failure.message);
    if (reply) {
        cJSON_Delete(call_range(etcd, "kv/deleterange", KEY(QUESTIONS "%lu/", bridge.id), false));
        cJSON_Delete(call_range(etcd, "kv/deleterange", KEY(ANSWERS "%lu/", bridge.id), false));
    }
    return hosts;
}

static void *questions_serve(void *queue)
{
    struct etcd etcd = {0};
    shmsync_job job;

    while (shmsync_queue_take(queue, SHMSYNC_FOREVER, &job) >= 0) {
        AUTO_JSON cJSON *question = json_parse(job.message.data, job.message.size);
        AUTO_JSON cJSON *hosts = cJSON_IsObject(question)
                                     ? hosts_collect(&etcd, question, (uint64_t)clock_wall())
                                     : cJSON_CreateArray();
        AUTO_FREE char *text = memory_check(cJSON_PrintUnformatted(hosts));
        if (shmsync_job_reply(&job, text, strlen(text), HOSTS_PATIENCE) < 0)
            shmsync_job_fail(&job, shmsync_last_error());
    }
    return NULL;
}

void answers_start(void)
{
    shmsync_queue *queue;

    if (hosts_queue_open(bridge.space, true, &queue) < 0)
        complain("--all-hosts will not work here: %s", shmsync_last_error());
    else
        thread_run(questions_serve, queue);
}
