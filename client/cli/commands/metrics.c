/*
 * Prometheus text.
 *
 * The format wants all the samples of a metric together, and no two with the same labels. So they
 * are gathered first, and then sorted. A long status is not read at one instant, and can show a
 * name twice: of such samples one is kept.
 */
#include <string.h>

#include "client/cli/commands/commands.h"
#include "client/cli/query/query.h"
#include "client/cli/why/graph.h"
#include "shm/catalog.h"
#include "shm/kinds.h"

/* X(identifier, name after "shmsync_", help). A name that ends in "_total" is a counter's. */
#define METRICS(X)                                                                            \
    X(BUILD, "build_info", "The daemon's version, in a label.")                               \
    X(START, "start_time_seconds", "When the daemon started.")                                \
    X(SPACES, "spaces", "Spaces.")                                                            \
    X(QUOTA_USED, "quota_used", "How much of a quota a user has taken.")                      \
    X(QUOTA_LIMIT, "quota_limit", "How much of a quota a user may take.")                     \
    X(LAST_FAULT, "last_fault_time_seconds", "When the latest fault of this cause happened.") \
    X(ENDED, "space_ended", "1 if the space has ended.")                                      \
    X(MEMBERS, "members", "Members.")                                                         \
    X(EXPECTED, "expected_members", "Expected children that have yet to attach.")             \
    X(OBJECTS, "objects", "Objects.")                                                         \
    X(BROKEN, "broken_objects", "Objects that a death or an abort has broken.")               \
    X(BYTES, "buffer_bytes", "Memory in buffers.")                                            \
    X(WAITS, "waits", "Waits that have outlasted a short spin.")                              \
    X(LONGEST, "longest_wait_seconds", "The age of the oldest wait that is not idle, or 0.")  \
    X(DEADLOCKS, "deadlocks", "Deadlocks, certain or likely.")                                \
    X(HANDLES, "object_handles", "Open handles on the object.")                               \
    X(VALUE, "object_value", "The count of a semaphore, or the value of an atomic.")          \
    X(PERMITS, "object_permits", "The permits of a lock.")                                    \
    X(HELD, "object_held_permits", "The permits of a lock that are held.")                    \
    X(ROUNDS, "object_rounds_total", "The rounds that a barrier has completed.")              \
    X(ATTEMPTS, "object_attempts_total", "The attempts to initialise a once or a buffer.")    \
    X(READY, "object_ready", "1 if a once or a buffer is published.")                         \
    X(SIZE, "object_bytes", "The size of a buffer.")

#define X(identifier, name, help) METRIC_##identifier,
enum metric {
    METRICS(X)
};
#undef X

#define X(identifier, name, help) {"shmsync_" name, help},
static const struct {
    const char *name;
    const char *help;
} metrics[] = {METRICS(X)};
#undef X

/* Room for two names in which every byte needs an escape, and the short labels. */
struct labels {
    char text[4 * NAME_SIZE + 128];
};

struct sample {
    enum metric metric;
    uint64_t value; /* in nanoseconds if the metric is in seconds */
    char labels[];
};

static const struct labels unlabelled;

static struct labels labelled(const struct labels *base, const char *key, const char *value)
{
    struct labels labels = *base;
    char escaped[2 * NAME_SIZE];
    size_t length = 0;

    for (; *value && length + 2 < sizeof(escaped); value++) {
        if (*value == '"' || *value == '\\')
            escaped[length++] = '\\';
        escaped[length++] = *value;
    }
    escaped[length] = '\0';
    text_append(labels.text, sizeof(labels.text), "%s%s=\"%s\"", base->text[0] ? "," : "", key,
                escaped);
    return labels;
}

static void sample_add(struct list *samples, enum metric metric, const struct labels *labels,
                       uint64_t value)
{
    size_t size = strlen(labels->text) + 1;
    struct sample *sample = memory_allocate(sizeof(*sample) + size);

    sample->metric = metric;
    sample->value = value;
    memcpy(sample->labels, labels->text, size);
    list_add(samples, sample);
}

/* The same, with one more label. */
static void sample_add_by(struct list *samples, enum metric metric, const struct labels *base,
                          const char *key, const char *label, uint64_t value)
{
    struct labels labels = labelled(base, key, label);
    sample_add(samples, metric, &labels, value);
}

/* ---- Gathering ---- */

static void daemon_gather(struct list *samples, const cJSON *daemon)
{
    const cJSON *users = json_item(daemon, "users");
    const cJSON *user;

    sample_add_by(samples, METRIC_BUILD, &unlabelled, "version", json_text(daemon, "version"), 1);
    sample_add(samples, METRIC_START, &unlabelled, json_number(daemon, "started_ns"));
    cJSON_ArrayForEach(user, users) {
        struct labels labels = labelled(&unlabelled, "uid", json_text(user, "uid"));
        const cJSON *quota;

        cJSON_ArrayForEach(quota, user) {
            if (json_has(quota, "used"))
                sample_add_by(samples, METRIC_QUOTA_USED, &labels, "quota", quota->string,
                              json_number(quota, "used"));
            if (json_has(quota, "limit"))
                sample_add_by(samples, METRIC_QUOTA_LIMIT, &labels, "quota", quota->string,
                              json_number(quota, "limit"));
        }
    }
}

/* Not by space: faults outlast theirs, and a job may have a new one for each run. */
static void faults_gather(struct list *samples, const cJSON *faults)
{
    static const char *const causes[] = {"died", "closed", "aborted"};

    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        uint64_t latest = 0;
        const cJSON *fault;

        cJSON_ArrayForEach(fault, faults) {
            if (json_is(fault, "cause", causes[i]))
                latest = json_number(fault, "time_ns");
        }
        sample_add_by(samples, METRIC_LAST_FAULT, &unlabelled, "cause", causes[i], latest);
    }
}

static void objects_gather(struct list *samples, const struct labels *labels, const cJSON *objects)
{
    uint64_t broken = 0;
    uint64_t host_bytes = 0;
    uint64_t gpu_bytes = 0;
    const cJSON *object;

    cJSON_ArrayForEach(object, objects) {
        const cJSON *fault = json_item(object, "fault");
        broken += fault && !json_is(fault, "cause", "closed");
        *(json_has(object, "device") ? &gpu_bytes : &host_bytes) += json_number(object, "bytes");
    }
    for (uint32_t kind = KIND_SEMAPHORE; kind_name(kind); kind++) {
        uint64_t count = 0;
        cJSON_ArrayForEach(object, objects)
            count += json_is(object, "kind", kind_name(kind));
        sample_add_by(samples, METRIC_OBJECTS, labels, "kind", kind_name(kind), count);
    }
    sample_add(samples, METRIC_BROKEN, labels, broken);
    sample_add_by(samples, METRIC_BYTES, labels, "memory", "host", host_bytes);
    sample_add_by(samples, METRIC_BYTES, labels, "memory", "gpu", gpu_bytes);
}

static void each_object_gather(struct list *samples, const struct labels *space_labels,
                               const cJSON *objects)
{
    static const struct {
        enum metric metric;
        const char *key;
    } fields[] = {
        {METRIC_HANDLES, "handles"}, {METRIC_VALUE, "value"},   {METRIC_PERMITS, "permits"},
        {METRIC_HELD, "held"},       {METRIC_ROUNDS, "rounds"}, {METRIC_ATTEMPTS, "attempt"},
        {METRIC_SIZE, "bytes"},
    };
    const cJSON *object;

    cJSON_ArrayForEach(object, objects) {
        if (json_flag(object, "unlinked"))
            continue; /* its name may be another object's by now */

        struct labels labels = labelled(space_labels, "object", json_text(object, "name"));
        labels = labelled(&labels, "kind", json_text(object, "kind"));
        for (size_t i = 0; i < COUNT_OF(fields); i++) {
            if (json_has(object, fields[i].key))
                sample_add(samples, fields[i].metric, &labels, json_number(object, fields[i].key));
        }
        if (json_has(object, "state"))
            sample_add(samples, METRIC_READY, &labels, json_is(object, "state", "ready"));
    }
}

static void waits_gather(struct list *samples, const struct labels *labels,
                         const struct graph *graph)
{
    const cJSON *waits = json_item(graph->space, "waits");
    uint64_t idle = 0;
    uint64_t longest = 0;
    uint64_t certain = 0;
    uint64_t likely = 0;
    const cJSON *wait;

    cJSON_ArrayForEach(wait, waits) {
        if (json_flag(wait, "idle"))
            idle++;
        else
            longest = MAX(longest, json_number(wait, "waited_ns"));
    }
    for (size_t i = 0; i < graph->roots.count; i++) {
        const struct root *root = graph->roots.items[i];
        certain += root->knot.count && root->certain;
        likely += root->knot.count && !root->certain;
    }

    sample_add_by(samples, METRIC_WAITS, labels, "idle", "true", idle);
    sample_add_by(samples, METRIC_WAITS, labels, "idle", "false",
                  json_length(graph->space, "waits") - idle);
    sample_add(samples, METRIC_LONGEST, labels, longest);
    sample_add_by(samples, METRIC_DEADLOCKS, labels, "certain", "true", certain);
    sample_add_by(samples, METRIC_DEADLOCKS, labels, "certain", "false", likely);
}

static void space_gather(struct list *samples, const struct graph *graph, bool each_object)
{
    const cJSON *space = graph->space;
    struct labels labels = labelled(&unlabelled, "space", json_text(space, "name"));

    labels =
        labelled(&labels, "uid", json_flag(space, "shared") ? "shared" : json_text(space, "uid"));
    sample_add(samples, METRIC_ENDED, &labels, json_has(space, "fault"));
    sample_add(samples, METRIC_MEMBERS, &labels, json_length(space, "members"));
    sample_add(samples, METRIC_EXPECTED, &labels, json_length(space, "expected"));
    objects_gather(samples, &labels, json_item(space, "objects"));
    waits_gather(samples, &labels, graph);
    if (each_object)
        each_object_gather(samples, &labels, json_item(space, "objects"));
}

/* ---- Printing ---- */

static int sample_compare(const void *left, const void *right)
{
    const struct sample *a = left;
    const struct sample *b = right;
    return a->metric == b->metric ? strcmp(a->labels, b->labels) : COMPARE(a->metric, b->metric);
}

static void samples_print(struct list *samples)
{
    list_sort(samples, sample_compare);
    for (size_t i = 0; i < samples->count; i++) {
        const struct sample *sample = samples->items[i];
        const struct sample *previous = i ? samples->items[i - 1] : NULL;
        const char *name = metrics[sample->metric].name;
        const char *unit = strrchr(name, '_');

        if (previous && sample_compare(previous, sample) == 0)
            continue;
        if (!previous || previous->metric != sample->metric)
            printf("# HELP %s %s\n# TYPE %s %s\n", name, metrics[sample->metric].help, name,
                   strcmp(unit, "_total") == 0 ? "counter" : "gauge");

        fputs(name, stdout);
        if (sample->labels[0])
            printf("{%s}", sample->labels);
        if (strcmp(unit, "_seconds") == 0)
            printf(" %lu.%09lu\n", sample->value / SECOND, sample->value % SECOND);
        else
            printf(" %lu\n", sample->value);
    }
}

int command_metrics(const struct arguments *arguments)
{
    AUTO_QUERY struct query query = query_make(arguments);
    AUTO_JSON cJSON *status = NULL;
    int result = query_status(&query, arguments, &status);
    if (result < 0)
        return exit_for(result, query.failure.message);

    const cJSON *daemon = json_item(status, "daemon");
    const cJSON *spaces = json_item(status, "spaces");
    struct list samples = {0};
    const cJSON *space;

    daemon_gather(&samples, daemon);
    faults_gather(&samples, json_item(status, "faults"));
    sample_add(&samples, METRIC_SPACES, &unlabelled, json_length(status, "spaces"));
    cJSON_ArrayForEach(space, spaces) {
        AUTO_GRAPH struct graph graph;
        graph_build(&graph, daemon, space);
        graph_solve(&graph, query.took);
        space_gather(&samples, &graph, option_given(arguments, OPTION_OBJECTS));
    }
    samples_print(&samples);
    list_free_items(&samples);
    return EXIT_SUCCESS;
}
