/*
 * Prometheus text.
 *
 * The format wants all the samples of a metric together, and no two with the same labels. So they
 * are gathered first, and then sorted. A long status is not read at one instant, and can show a
 * name twice: of such samples one is kept.
 */
#include <string.h>

#include "client/cli/commands/commands.h"
#include "client/cli/report/kinds.h"
#include "client/cli/report/report.h"
#include "client/cli/why/graph.h"
#include "client/cli/why/survey.h"
#include "shm/kinds.h"
#include "shm/recording.h"

/* X(identifier, name after "shmsync_", help). A name that ends in "_total" is a counter's. */
#define METRICS(X)                                                                                \
    X(BUILD, "build_info", "The daemon's version, in a label.")                                   \
    X(START, "start_time_seconds", "When the daemon started.")                                    \
    X(SPACES, "spaces", "Spaces.")                                                                \
    X(QUOTA_USED, "quota_used", "How much of a quota a user has taken.")                          \
    X(QUOTA_LIMIT, "quota_limit", "How much of a quota a user may take.")                         \
    X(LAST_FAULT, "last_fault_time_seconds", "When the latest fault of this cause happened.")     \
    X(DEATHS, "deaths_total", "Members that have died.")                                          \
    X(ENDED, "space_ended", "1 if the space has ended.")                                          \
    X(MEMBERS, "members", "Members.")                                                             \
    X(EXPECTED, "expected_members", "Expected children that have yet to attach.")                 \
    X(OBJECTS, "objects", "Objects.")                                                             \
    X(BROKEN, "broken_objects", "Objects that a death or an abort has broken.")                   \
    X(BYTES, "buffer_bytes", "Memory in buffers.")                                                \
    X(MEMORY, "message_bytes", "Memory in channels and queues.")                                  \
    X(BACKLOG, "backlog_messages", "Messages that a channel's slowest reader has yet to read.")   \
    X(QUEUED, "queued_jobs", "Jobs that wait for a worker.")                                      \
    X(TAKEN, "taken_jobs", "Jobs that a worker has.")                                             \
    X(JOB_AGE, "longest_job_seconds", "How long the oldest taken job has been with its worker.")  \
    X(QUEUED_AGE, "longest_queued_seconds", "How long the oldest job has waited for a worker.")   \
    X(RETRIES, "retried_jobs_total", "Jobs put back after a worker's death.")                     \
    X(SLOW, "wait_seconds", "Finished waits that were not idle, and lasted 100 us or more.")      \
    X(WAITS, "waits", "Waits that have outlasted a short spin.")                                  \
    X(LONGEST, "longest_wait_seconds", "The age of the oldest wait that is not idle, or 0.")      \
    X(DEADLOCKS, "deadlocks", "Deadlocks, certain or likely.")                                    \
    X(HANDLES, "object_handles", "Open handles on the object.")                                   \
    X(VALUE, "object_value", "The count of a semaphore, or the value of an atomic.")              \
    X(PERMITS, "object_permits", "The permits of a lock.")                                        \
    X(HELD, "object_held_permits", "The permits of a lock that are held.")                        \
    X(ROUNDS, "object_rounds_total", "The rounds that a barrier has completed.")                  \
    X(ATTEMPTS, "object_attempts_total", "The attempts to initialise a once or a buffer.")        \
    X(READY, "object_ready", "1 if a once or a buffer is published.")                             \
    X(SIZE, "object_bytes", "The size of a buffer.")                                              \
    X(SET, "object_set", "1 if an event is set.")                                                 \
    X(SENT, "object_sent_total", "The messages or jobs that have been sent.")                     \
    X(OWN_MEMORY, "object_message_bytes", "The memory that a channel or a queue takes.")          \
    X(OWN_BACKLOG, "object_backlog_messages", "How far a channel's slowest reader is behind.")    \
    X(UNOPENED, "object_unopened_readers", "The readers that have yet to open a channel.")        \
    X(WORKERS, "object_workers", "The workers of a queue.")                                       \
    X(SLOTS, "object_slots", "The slots of a queue.")                                             \
    X(USED, "object_used_slots", "The slots of a queue that are in use.")                         \
    X(OWN_QUEUED, "object_queued_jobs", "The jobs of a queue that wait for a worker.")            \
    X(OWN_TAKEN, "object_taken_jobs", "The jobs of a queue that a worker has.")                   \
    X(OWN_JOB_AGE, "object_longest_job_seconds", "How long a queue's oldest job has been taken.") \
    X(OWN_QUEUED_AGE, "object_longest_queued_seconds",                                            \
      "How long a queue's oldest job has waited.")                                                \
    X(FAILED, "object_failed_jobs_total", "The jobs that a worker has failed.")                   \
    X(RETRIED, "object_retried_jobs_total", "The jobs put back after a worker's death.")          \
    X(DROPPED, "object_dropped_jobs_total", "The jobs without a caller that have been lost.")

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
    uint64_t value;    /* in nanoseconds if the metric is in seconds */
    uint64_t *buckets; /* of a histogram, whose value is its sum */
    char labels[];
};

struct kind_count {
    uint64_t count;
    char kind[];
};

struct gathering {
    struct list samples;
    bool each_object;

    /* Of the space that is being read, whose labels are known only at its end. */
    struct list object_samples;
    struct list kinds;
    struct {
        uint64_t broken;
        uint64_t host_bytes;
        uint64_t gpu_bytes;
        uint64_t message_bytes;
        uint64_t backlog;
        uint64_t queued;
        uint64_t taken;
        uint64_t longest_held;
        uint64_t longest_queued;
    } totals;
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

static struct sample *sample_add(struct list *samples, enum metric metric,
                                 const struct labels *labels, uint64_t value)
{
    size_t size = strlen(labels->text) + 1;
    struct sample *sample = memory_allocate(sizeof(*sample) + size);

    sample->metric = metric;
    sample->value = value;
    memcpy(sample->labels, labels->text, size);
    list_add(samples, sample);
    return sample;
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

static struct kind_count *kind_count(struct list *kinds, const char *kind)
{
    for (size_t i = 0; i < kinds->count; i++) {
        struct kind_count *known = kinds->items[i];
        if (strcmp(known->kind, kind) == 0)
            return known;
    }

    struct kind_count *added = memory_allocate(sizeof(*added) + strlen(kind) + 1);
    memcpy(added->kind, kind, strlen(kind));
    list_add(kinds, added);
    return added;
}

static void fields_gather(struct list *samples, const cJSON *object)
{
    static const struct {
        enum metric metric;
        const char *key;
    } fields[] = {
        {METRIC_VALUE, "value"},
        {METRIC_PERMITS, "permits"},
        {METRIC_HELD, "held"},
        {METRIC_ROUNDS, "rounds"},
        {METRIC_ATTEMPTS, "attempt"},
        {METRIC_SIZE, "bytes"},
        {METRIC_SENT, "sent"},
        {METRIC_OWN_MEMORY, "memory"},
        {METRIC_OWN_BACKLOG, "backlog"},
        {METRIC_UNOPENED, "unopened"},
        {METRIC_SLOTS, "slots"},
        {METRIC_USED, "used"},
        {METRIC_OWN_QUEUED, "queued"},
        {METRIC_OWN_TAKEN, "taken"},
        {METRIC_OWN_JOB_AGE, "longest_held_ns"},
        {METRIC_OWN_QUEUED_AGE, "longest_queued_ns"},
        {METRIC_FAILED, "failed"},
        {METRIC_RETRIED, "retried"},
        {METRIC_DROPPED, "dropped"},
    };
    struct labels labels = labelled(&unlabelled, "object", json_text(object, "name"));

    labels = labelled(&labels, "kind", json_text(object, "kind"));
    sample_add(samples, METRIC_HANDLES, &labels, json_number(object, "handles"));
    if (!kind_is_known(object))
        return;
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (json_has(object, fields[i].key))
            sample_add(samples, fields[i].metric, &labels, json_number(object, fields[i].key));
    }
    if (json_has(object, "state"))
        sample_add(samples, METRIC_READY, &labels, json_is(object, "state", "ready"));
    if (json_has(object, "set"))
        sample_add(samples, METRIC_SET, &labels, json_flag(object, "set"));
    if (json_has(object, "workers"))
        sample_add(samples, METRIC_WORKERS, &labels, json_length(object, "workers"));
}

static void object_gather(void *context, const cJSON *object)
{
    struct gathering *gathering = context;
    const cJSON *fault = json_item(object, "fault");
    const cJSON *known = kind_is_known(object) ? object : NULL;
    uint64_t bytes = json_number(known, "bytes");
    uint64_t held = json_number(known, "longest_held_ns");

    kind_count(&gathering->kinds, json_text(object, "kind"))->count++;
    gathering->totals.broken += fault && !json_is(fault, "cause", "closed");
    if (json_has(object, "device"))
        gathering->totals.gpu_bytes += bytes;
    else
        gathering->totals.host_bytes += bytes;
    gathering->totals.message_bytes += json_number(known, "memory");
    gathering->totals.backlog += json_number(known, "backlog");
    gathering->totals.queued += json_number(known, "queued");
    gathering->totals.taken += json_number(known, "taken");
    gathering->totals.longest_held = MAX(gathering->totals.longest_held, held);
    gathering->totals.longest_queued =
        MAX(gathering->totals.longest_queued, json_number(known, "longest_queued_ns"));

    /* An unlinked object's name may be another's by now. */
    if (gathering->each_object && !json_flag(object, "unlinked"))
        fields_gather(&gathering->object_samples, object);
}

/* Turns what was gathered from a space's objects into its samples, and starts afresh. */
static void objects_finish(struct gathering *gathering, const struct labels *labels)
{
    struct list *samples = &gathering->samples;

    for (uint32_t kind = KIND_NONE + 1; kind < KIND_LIMIT; kind++)
        kind_count(&gathering->kinds, kind_name(kind));
    for (size_t i = 0; i < gathering->kinds.count; i++) {
        const struct kind_count *each = gathering->kinds.items[i];
        sample_add_by(samples, METRIC_OBJECTS, labels, "kind", each->kind, each->count);
    }
    sample_add(samples, METRIC_BROKEN, labels, gathering->totals.broken);
    sample_add_by(samples, METRIC_BYTES, labels, "memory", "host", gathering->totals.host_bytes);
    sample_add_by(samples, METRIC_BYTES, labels, "memory", "gpu", gathering->totals.gpu_bytes);
    sample_add(samples, METRIC_MEMORY, labels, gathering->totals.message_bytes);
    sample_add(samples, METRIC_BACKLOG, labels, gathering->totals.backlog);
    sample_add(samples, METRIC_QUEUED, labels, gathering->totals.queued);
    sample_add(samples, METRIC_TAKEN, labels, gathering->totals.taken);
    sample_add(samples, METRIC_JOB_AGE, labels, gathering->totals.longest_held);
    sample_add(samples, METRIC_QUEUED_AGE, labels, gathering->totals.longest_queued);

    for (size_t i = 0; i < gathering->object_samples.count; i++) {
        AUTO_FREE struct sample *sample = gathering->object_samples.items[i];
        struct labels both = *labels;
        text_append(both.text, sizeof(both.text), ",%s", sample->labels);
        sample_add(samples, sample->metric, &both, sample->value);
    }
    list_clear(&gathering->object_samples);
    list_free_items(&gathering->kinds);
    memset(&gathering->totals, 0, sizeof(gathering->totals));
}

static void waits_gather(struct list *samples, const struct labels *labels, const cJSON *space)
{
    const cJSON *waits = json_item(space, "waits");
    const cJSON *wait;
    uint64_t idle = 0;

    cJSON_ArrayForEach(wait, waits)
        idle += json_flag(wait, "idle");
    sample_add_by(samples, METRIC_WAITS, labels, "idle", "true", idle);
    sample_add_by(samples, METRIC_WAITS, labels, "idle", "false",
                  json_length(space, "waits") - idle);
    sample_add(samples, METRIC_LONGEST, labels, space_longest_wait(space));
}

static void deaths_gather(struct list *samples, const struct labels *labels, const cJSON *tally)
{
    const cJSON *deaths = json_item(tally, "deaths");
    const cJSON *count;

    cJSON_ArrayForEach(count, deaths)
        sample_add_by(samples, METRIC_DEATHS, labels, "cause", count->string,
                      json_as_number(count));
}

static void tally_gather(struct list *samples, const struct labels *labels, const cJSON *tally)
{
    const cJSON *buckets = json_item(tally, "slow_waits");

    deaths_gather(samples, labels, tally);
    sample_add(samples, METRIC_RETRIES, labels, json_number(tally, "retried"));
    struct sample *histogram =
        sample_add(samples, METRIC_SLOW, labels, json_number(tally, "waited_ns"));
    histogram->buckets = memory_allocate(WAIT_BUCKETS * sizeof(*histogram->buckets));
    for (int i = 0; i < WAIT_BUCKETS; i++)
        histogram->buckets[i] = json_as_number(cJSON_GetArrayItem(buckets, i));
}

static struct labels space_labels(const cJSON *space)
{
    struct labels labels = labelled(&unlabelled, "space", json_text(space, "name"));
    return labelled(&labels, "uid",
                    json_flag(space, "shared") ? "shared" : json_text(space, "uid"));
}

static void deadlocks_gather(struct list *samples, const struct graph *graph)
{
    struct labels labels = space_labels(graph->space);
    uint64_t certain = 0;
    uint64_t likely = 0;

    for (size_t i = 0; i < graph->roots.count; i++) {
        const struct root *root = graph->roots.items[i];
        certain += root->cycle.count && root->certain;
        likely += root->cycle.count && !root->certain && !root->doubtful;
    }
    sample_add_by(samples, METRIC_DEADLOCKS, &labels, "certain", "true", certain);
    sample_add_by(samples, METRIC_DEADLOCKS, &labels, "certain", "false", likely);
}

static void space_gather(void *context, const cJSON *space)
{
    struct gathering *gathering = context;
    struct list *samples = &gathering->samples;
    struct labels labels = space_labels(space);

    sample_add(samples, METRIC_ENDED, &labels, json_has(space, "fault"));
    sample_add(samples, METRIC_MEMBERS, &labels, json_length(space, "members"));
    sample_add(samples, METRIC_EXPECTED, &labels, json_length(space, "expected"));
    objects_finish(gathering, &labels);
    waits_gather(samples, &labels, space);
    if (json_has(space, "tally"))
        tally_gather(samples, &labels, json_item(space, "tally"));

    /* The survey keeps the other spaces, and their graphs are solved when it has ended. */
    if (!survey_keeps(space))
        deadlocks_gather(samples, &(struct graph){.space = space});
}

static void survey_gather(struct list *samples, const struct survey *survey)
{
    const cJSON *daemon = json_item(survey->status, "daemon");
    const cJSON *spaces = json_item(survey->status, "spaces");
    const cJSON *former = json_item(survey->status, "former_spaces");
    const cJSON *space;

    daemon_gather(samples, daemon);
    faults_gather(samples, json_item(survey->status, "faults"));
    cJSON_ArrayForEach(space, former) {
        struct labels labels = space_labels(space);
        deaths_gather(samples, &labels, json_item(space, "tally"));
    }
    sample_add(samples, METRIC_SPACES, &unlabelled, survey->spaces);
    cJSON_ArrayForEach(space, spaces) {
        AUTO_GRAPH struct graph graph;
        graph_build(&graph, survey->status, space);
        graph_solve(&graph, survey->blur);
        deadlocks_gather(samples, &graph);
    }
}

/* ---- Printing ---- */

static int sample_compare(const void *left, const void *right)
{
    const struct sample *a = left;
    const struct sample *b = right;
    return a->metric == b->metric ? strcmp(a->labels, b->labels) : COMPARE(a->metric, b->metric);
}

static void line_print(const struct sample *sample, const char *suffix)
{
    const char *name = metrics[sample->metric].name;

    printf(sample->labels[0] ? "%s%s{%s}" : "%s%s%s", name, suffix, sample->labels);
    if (strcmp(strrchr(name, '_'), "_seconds") == 0)
        printf(" %lu.%09lu\n", sample->value / SECOND, sample->value % SECOND);
    else
        printf(" %lu\n", sample->value);
}

static void histogram_print(const struct sample *sample)
{
    const char *name = metrics[sample->metric].name;
    int64_t end = SLOW_WAIT;
    uint64_t count = 0;

    for (size_t i = 0; i < WAIT_BUCKETS; i++) {
        count += sample->buckets[i];
        end *= 10;
        if (i + 1 < WAIT_BUCKETS)
            printf("%s_bucket{%s,le=\"%g\"} %lu\n", name, sample->labels, (double)end / SECOND,
                   count);
    }
    printf("%s_bucket{%s,le=\"+Inf\"} %lu\n", name, sample->labels, count);
    line_print(sample, "_sum");
    printf("%s_count{%s} %lu\n", name, sample->labels, count);
}

static void samples_print(struct list *samples)
{
    list_sort(samples, sample_compare);
    for (size_t i = 0; i < samples->count; i++) {
        const struct sample *sample = samples->items[i];
        const struct sample *previous = i ? samples->items[i - 1] : NULL;
        const char *name = metrics[sample->metric].name;
        bool is_counter = strcmp(strrchr(name, '_'), "_total") == 0;

        if (previous && sample_compare(previous, sample) == 0)
            continue;
        if (!previous || previous->metric != sample->metric)
            printf("# HELP %s %s\n# TYPE %s %s\n", name, metrics[sample->metric].help, name,
                   sample->buckets ? "histogram"
                   : is_counter    ? "counter"
                                   : "gauge");
        if (sample->buckets)
            histogram_print(sample);
        else
            line_print(sample, "");
    }
}

int command_metrics(const struct arguments *arguments)
{
    struct gathering gathering = {.each_object = option_given(arguments, OPTION_OBJECTS)};
    AUTO_QUERY struct query query = query_make(arguments);
    AUTO_SURVEY struct survey survey = {
        .see_object = object_gather, .see_space = space_gather, .context = &gathering};

    int result = survey_take(&survey, &query, arguments);
    if (result == 0) {
        survey_gather(&gathering.samples, &survey);
        samples_print(&gathering.samples);
    }
    for (size_t i = 0; i < gathering.samples.count; i++)
        free(((struct sample *)gathering.samples.items[i])->buckets);
    list_free_items(&gathering.samples);
    list_free_items(&gathering.object_samples);
    list_free_items(&gathering.kinds);
    return result < 0 ? exit_for(result, query.failure.message) : EXIT_SUCCESS;
}
