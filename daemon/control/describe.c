#include "daemon/control/describe.h"

#include <string.h>
#include <sys/stat.h>

#include "daemon/base/json.h"
#include "daemon/config/load.h"
#include "daemon/config/quota.h"
#include "daemon/control/waits.h"
#include "daemon/store/home.h"

static struct {
    const char *mode;
    int64_t started;
    uint64_t pid_namespace;
} self;

void describe_init(const char *mode)
{
    struct stat status;

    self.mode = mode;
    self.started = clock_wall();
    self.pid_namespace = stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

static void put_account(cJSON *entry, const struct account *account)
{
    json_put_count(entry, "uid", account->uid);
    for (enum quota quota = 0; quota < QUOTA_COUNT; quota++) {
        cJSON *usage = cJSON_AddObjectToObject(entry, quota_names[quota]);
        uint64_t limit = quota_limit(account->uid, quota);
        json_put_count(usage, "used", account->used[quota]);
        json_put_count_or_null(usage, "limit", limit != UNLIMITED, limit);
    }
}

void describe_daemon(cJSON *entry, const struct caller *caller)
{
    char text[PATH_MAX];

    cJSON_AddStringToObject(entry, "version", SHMSYNC_VERSION);
    cJSON_AddNumberToObject(entry, "pid", getpid());
    json_put_count(entry, "uid", geteuid());
    json_put_count(entry, "pid_namespace", self.pid_namespace);
    text_clean(text, sizeof(text), home_dir());
    cJSON_AddStringToObject(entry, "dir", text);
    json_put_count(entry, "started_ns", (uint64_t)self.started);
    cJSON_AddStringToObject(entry, "mode", self.mode);
    text_clean(text, sizeof(text), settings_path() ? settings_path() : "");
    json_put(entry, "config", settings_path() ? cJSON_CreateString(text) : cJSON_CreateNull());

    cJSON *users = cJSON_AddArrayToObject(entry, "users");
    for (const struct account *account = accounts; account; account = account->next) {
        if (caller_is_operator(caller) || account->uid == caller->peer.uid)
            put_account(json_add_entry(users), account);
    }
}

void describe_place(cJSON *entry, const char *key, const char *space, uint32_t owner,
                    uint32_t creator)
{
    cJSON_AddStringToObject(entry, key, space);
    json_put_count(entry, "uid", creator);
    cJSON_AddBoolToObject(entry, "shared", owner == OWNER_SHARED);
}

void describe_member(cJSON *entry, const struct member *member)
{
    const struct member_record *record = member->record;

    describe_identity(entry, "id", member);
    json_put_count(entry, "pid_namespace", record->pid_namespace);
    cJSON_AddNumberToObject(entry, "host_pid", record->outer_pid);
    json_put_count(entry, "uid", record->uid);
    cJSON_AddBoolToObject(entry, "vital", (record->flags & SHMSYNC_VITAL) != 0);
    cJSON_AddBoolToObject(entry, "observer", !member_is_keeper(member));
    cJSON_AddBoolToObject(entry, "dying", member_state(member) != MEMBER_LIVE);
}

void describe_fault(cJSON *entry, const shmsync_fault *fault)
{
    const struct history_entry *death = history_find_death(fault);
    const struct circumstances *circumstances = death ? &death->circumstances : NULL;
    char message[MESSAGE_SIZE] = "";

    if (death && fault->code == SHMSYNC_EPEERDIED && !fault->reason[0])
        fault = &death->fault; /* it may have been amended */
    fault_describe(fault, message, sizeof(message));
    cJSON_AddStringToObject(entry, "cause", fault_cause(fault->code));
    cJSON_AddStringToObject(entry, "message", message);
    cJSON_AddStringToObject(entry, "label", fault->label);
    cJSON_AddNumberToObject(entry, "pid", fault->pid);
    cJSON_AddStringToObject(entry, "reason", fault->reason);
    json_put_count_or_null(entry, "signal", fault->signal > 0, (uint64_t)fault->signal);
    json_put_count_or_null(entry, "exit_status", fault->exit_status >= 0,
                           (uint64_t)fault->exit_status);
    json_put_count(entry, "time_ns", (uint64_t)fault->time_ns);
    cJSON_AddStringToObject(entry, "held", circumstances ? circumstances->held : "");
    cJSON_AddStringToObject(entry, "waited_for", circumstances ? circumstances->waited_for : "");
    cJSON_AddStringToObject(entry, "doing", circumstances ? circumstances->doing : "");
}

void describe_tally(cJSON *entry, const struct tally *tally)
{
    cJSON *deaths = cJSON_AddObjectToObject(entry, "deaths");
    cJSON *waits = cJSON_AddArrayToObject(entry, "slow_waits");

#define DEATH_COUNT(NAME, name) json_put_count(deaths, #name, tally->deaths[DEATH_##NAME]);
    DEATH_CAUSES(DEATH_COUNT)
    for (size_t i = 0; i < WAIT_BUCKETS; i++)
        json_put_count(waits, NULL, tally->waits[i]);
    json_put_count(entry, "waited_ns", tally->waited);
    json_put_count(entry, "retried", tally->retries);
}

void describe_history(cJSON *entry, const struct history_entry *history)
{
    describe_place(entry, "space", history->space, history->owner, history->creator);
    cJSON_AddStringToObject(entry, "what",
                            history->subject == HISTORY_MEMBER   ? "member"
                            : history->subject == HISTORY_OBJECT ? "object"
                                                                 : "space");
    if (history->subject == HISTORY_OBJECT)
        cJSON_AddStringToObject(entry, "object", history->object);
    describe_fault(entry, &history->fault);
}

void describe_object(cJSON *entry, const struct object *object)
{
    const struct object_record *record = object->record;

    cJSON_AddStringToObject(entry, "name", object->name);
    cJSON_AddStringToObject(entry, "kind", kind_name(record->kind));
    cJSON_AddStringToObject(entry, "lifetime",
                            object_persists(object) ? "persistent"
                            : record->flags         ? "transient"
                                                    : "space");
    json_put_count(entry, "id", record->record.serial);
    cJSON_AddBoolToObject(entry, "unlinked", !object_is_named(object));
    json_put_count(entry, "handles", object->open_count);
    kind_of(object)->describe(entry, object);
    if (kind_of(object)->stalls && object_is_waited_for(object))
        kind_of(object)->stalls(cJSON_AddArrayToObject(entry, "stalls"), object);

    if (record->blame) {
        shmsync_fault fault;
        catalog_read_break(object->space->store.catalog, record, record->blame, &fault);
        describe_fault(cJSON_AddObjectToObject(entry, "fault"), &fault);
    }
}
