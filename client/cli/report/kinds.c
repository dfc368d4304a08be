#include "client/cli/report/kinds.h"

#include <string.h>

#include "client/cli/base/units.h"
#include "client/cli/report/report.h"
#include "shm/kinds.h"

#define MEMBERS_NAMED 4

/* The reader that is furthest behind comes first. */
static int holder_compare(const void *a, const void *b)
{
    int order = json_compare(b, a, "behind");
    return order ? order : member_compare(a, b);
}

/* Appends, for example, " by rank0, rank1 and 6 more". */
static void members_append(struct table *table, const char *lead, const cJSON *object,
                           const char *key)
{
    AUTO_LIST struct list members = json_sorted(object, key, holder_compare);

    for (size_t i = 0; i < MIN(members.count, MEMBERS_NAMED); i++) {
        const cJSON *member = members.items[i];
        table_append(table, "%s%s", i ? ", " : lead, json_text(member, "label"));
        if (json_number(object, "permits") > 1)
            table_append(table, " (permit %s)", json_text(member, "permit"));
        if (json_number(member, "behind"))
            table_append(table, " (%s behind)", json_text(member, "behind"));
    }
    if (members.count > MEMBERS_NAMED)
        table_append(table, " and %zu more", members.count - MEMBERS_NAMED);
}

static void barrier_append(struct table *table, const cJSON *barrier)
{
    const cJSON *holders = json_item(barrier, "holders");
    const cJSON *elsewhere = json_item(barrier, "elsewhere");
    uint64_t rounds = json_number(barrier, "rounds");
    size_t arrived = 0;
    const cJSON *holder;

    cJSON_ArrayForEach(holder, holders)
        arrived += json_flag(holder, "arrived");
    cJSON_ArrayForEach(holder, elsewhere)
        arrived += json_flag(holder, "arrived");
    table_append(table, "%lu round%s done", rounds, plural(rounds));
    if (!json_has(barrier, "fault"))
        table_append(table, ", %zu of %s arrived", arrived, json_text(barrier, "parties"));
}

static void once_append(struct table *table, const cJSON *once)
{
    table_append(table, "%s", json_text(once, "state"));
    if (json_number(once, "attempt") > 1)
        table_append(table, ", attempt %s", json_text(once, "attempt"));
    if (json_has(once, "owner"))
        table_append(table, ", owned by %s", json_text(json_item(once, "owner"), "label"));
    if (json_number(once, "bytes"))
        table_append(table, ", %s", size_phrase(json_number(once, "bytes")).text);
    if (json_has(once, "device"))
        table_append(table, " on %s", json_text(once, "device"));
    members_append(table, ", mapped by ", once, "mapped_by");
}

static void value_append(struct table *table, const cJSON *object)
{
    table_append(table, "value %s", json_text(object, "value"));
    members_append(table, ", signalled by ", object, "signalers");
}

static void lock_append(struct table *table, const cJSON *lock)
{
    table_append(table, "%s of %s held", json_text(lock, "held"), json_text(lock, "permits"));
    members_append(table, " by ", lock, "holders");
}

static void event_append(struct table *table, const cJSON *event)
{
    table_append(table, "%s", json_flag(event, "set") ? "set" : "not set");
}

static void memory_append(struct table *table, const cJSON *object)
{
    if (json_number(object, "memory"))
        table_append(table, ", %s", size_phrase(json_number(object, "memory")).text);
}

static void channel_append(struct table *table, const cJSON *channel)
{
    uint64_t sent = json_number(channel, "sent");
    uint64_t unopened = json_number(channel, "unopened");

    table_append(table, "%lu message%s", sent, plural(sent));
    if (json_has(channel, "writer"))
        table_append(table, " from %s", json_text(json_item(channel, "writer"), "label"));
    members_append(table, " to ", channel, "holders");
    if (!json_number(channel, "readers"))
        table_append(table, ", no writer yet");
    if (unopened)
        table_append(table, ", %lu reader%s unopened", unopened, plural(unopened));
    memory_append(table, channel);
}

static int job_compare(const void *a, const void *b)
{
    return json_compare(b, a, "held_ns");
}

static void queue_append(struct table *table, const cJSON *queue)
{
    static const char *const counts[] = {"queued", "taken", "failed", "retried", "dropped"};
    AUTO_LIST struct list jobs = json_sorted(queue, "holders", job_compare);
    uint64_t sent = json_number(queue, "sent");

    table_append(table, "%lu job%s", sent, plural(sent));
    members_append(table, " for ", queue, "workers");
    if (!json_length(queue, "workers"))
        table_append(table, ", no worker");
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        if (json_number(queue, counts[i]))
            table_append(table, ", %s %s", json_text(queue, counts[i]), counts[i]);
    }
    if (json_number(queue, "used") == json_number(queue, "slots"))
        table_append(table, ", full");
    memory_append(table, queue);
    if (jobs.count)
        table_append(table, "; job %s has been with %s for %s", json_text(jobs.items[0], "job"),
                     json_text(jobs.items[0], "label"),
                     duration_phrase(json_number(jobs.items[0], "held_ns")).text);
}

static bool has_own_column(const char *key)
{
    static const char *const keys[] = {"id", "name", "kind", "handles", "lifetime"};

    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (strcmp(key, keys[i]) == 0)
            return true;
    }
    return false;
}

/* "unknown kind, depth 3, slots 8" */
static void unknown_append(struct table *table, const cJSON *object)
{
    const cJSON *field;

    table_append(table, "unknown kind");
    cJSON_ArrayForEach(field, object) {
        if (field->string && field->valuestring && !has_own_column(field->string))
            table_append(table, ", %s %s", field->string, field->valuestring);
    }
}

static struct list listed_holders(const cJSON *object)
{
    const cJSON *entries = json_item(object, "holders");
    struct list holders = {0};
    const cJSON *entry;

    cJSON_ArrayForEach(entry, entries)
        list_add(&holders, entry);
    return holders;
}

/* The owner of a published value is in nobody's way. */
static struct list once_holders(const cJSON *once)
{
    struct list holders = {0};

    if (json_has(once, "owner") && !json_is(once, "state", "ready"))
        list_add(&holders, json_item(once, "owner"));
    return holders;
}

#define LIKE_A_ONCE .state = once_append, .holders = once_holders, .holding = "attempt"

static const struct kind_view views[] = {
    [KIND_NONE] = {.state = unknown_append},
    [KIND_SEMAPHORE] = {.state = value_append, .progress = " (count {value}, wanted {wanted})"},
    [KIND_ONCE] = {LIKE_A_ONCE},
    [KIND_ATOMIC] = {.state = value_append},
    [KIND_LOCK] = {.state = lock_append, .holders = listed_holders, .holding = "permit"},
    [KIND_BARRIER] = {.state = barrier_append},
    [KIND_BUFFER] = {LIKE_A_ONCE},
    [KIND_GPU_BUFFER] = {LIKE_A_ONCE, .phrase = "GPU buffer"},
    [KIND_EVENT] = {.state = event_append},
    [KIND_CHANNEL] = {.state = channel_append},
    [KIND_QUEUE] = {.state = queue_append, .holders = listed_holders, .holding = "job"},
    [KIND_CLUSTER_BARRIER] = {.state = barrier_append, .phrase = "cluster barrier"},
    [KIND_CLUSTER_ONCE] = {LIKE_A_ONCE, .phrase = "cluster once"},
};
_Static_assert(COUNT_OF(views) == KIND_LIMIT, "each kind needs a view");

const struct kind_view *kind_view(const cJSON *object)
{
    const char *name = json_text(object, "kind");

    for (uint32_t kind = KIND_NONE + 1; kind < KIND_LIMIT; kind++) {
        if (strcmp(name, kind_name(kind)) == 0)
            return &views[kind];
    }
    return &views[KIND_NONE];
}

bool kind_is_known(const cJSON *object)
{
    return kind_view(object) != &views[KIND_NONE];
}

const char *kind_phrase(const cJSON *object)
{
    const char *phrase = kind_view(object)->phrase;
    return phrase ? phrase : json_text(object, "kind");
}

struct list object_holders(const cJSON *object)
{
    const struct kind_view *view = kind_view(object);
    return view->holders ? view->holders(object) : (struct list){0};
}
