#include "client/cli/why/older.h"

#define NOT_WOKEN "not_woken"

static bool is_once(const cJSON *object)
{
    return json_is(object, "kind", "once") || json_is(object, "kind", "buffer") ||
           json_is(object, "kind", "gpu_buffer");
}

static const char *once_cause(const cJSON *wait, const cJSON *once)
{
    bool finished = json_is(once, "state", "ready") || json_is(once, "state", "failed");
    bool same_attempt = json_number(once, "attempt") == json_number(wait, "target");

    if (json_is(wait, "for", "drop"))
        return finished && same_attempt ? "owner" : NOT_WOKEN;
    if (json_is(once, "state", "empty"))
        return json_is(wait, "for", "begin") ? NOT_WOKEN : "no_initialiser";
    return finished ? NOT_WOKEN : "owner";
}

static const char *cause_of(const cJSON *space, const cJSON *wait, const cJSON *object)
{
    uint64_t target = json_number(wait, "target");

    if (json_has(space, "fault") || json_has(object, "fault"))
        return NOT_WOKEN;
    if (json_is(object, "kind", "lock"))
        return json_number(object, "held") < json_number(object, "permits") ? NOT_WOKEN : "holders";
    if (json_is(object, "kind", "barrier"))
        return json_number(object, "rounds") >= target ? NOT_WOKEN : "ranks";
    if (is_once(object))
        return once_cause(wait, object);
    if (!json_is(object, "kind", "semaphore"))
        return "unknown";
    if (json_number(object, "value") >= target)
        return NOT_WOKEN;
    return cJSON_GetArrayItem(json_item(object, "signalers"), 0) ? "signalers" : "no_signaler";
}

/* The blockers are the one member at `key`, or those there that have not arrived. */
static void stall_add(cJSON *object, const char *cause, const char *key, uint64_t absent, bool open)
{
    cJSON *stall = json_append_object(cJSON_AddArrayToObject(object, "stalls"));
    cJSON *blockers = cJSON_AddArrayToObject(stall, "blockers");
    const cJSON *members = json_item(object, key);
    const cJSON *member;

    json_add_text(stall, "cause", cause);
    json_add_number(stall, "absent", absent);
    cJSON_AddBoolToObject(stall, "open", open);
    cJSON_AddBoolToObject(stall, "all", json_is(object, "kind", "barrier"));
    if (cJSON_IsObject(members)) {
        cJSON_AddItemToArray(blockers, json_create_number(json_number(members, "member")));
        return;
    }
    cJSON_ArrayForEach(member, members) {
        if (!json_flag(member, "arrived"))
            cJSON_AddItemToArray(blockers, json_create_number(json_number(member, "member")));
    }
}

static uint64_t shortfall(uint64_t wanted, uint64_t present)
{
    return wanted - MIN(wanted, present);
}

static void stalls_add(cJSON *object)
{
    if (json_is(object, "kind", "lock")) {
        stall_add(object, "holders", "holders", 0, false);
    } else if (json_is(object, "kind", "barrier")) {
        uint64_t absent = shortfall(json_number(object, "parties"), json_length(object, "holders"));
        stall_add(object, "ranks", "holders", absent, false);
    } else if (json_is(object, "kind", "semaphore")) {
        uint64_t absent = shortfall(json_number(object, "declared"), json_number(object, "opened"));
        stall_add(object, "signalers", "signalers", absent,
                  absent || !json_has(object, "declared"));
    } else if (is_once(object)) {
        bool anyone_may_reset = json_is(object, "state", "ready");
        stall_add(object, "owner", "owner", 0, anyone_may_reset || !json_has(object, "owner"));
    }
}

void older_status_complete(cJSON *space)
{
    AUTO_INDEX struct index objects = json_index(space, "objects", "id");
    const cJSON *waits = json_item(space, "waits");
    cJSON *wait;

    cJSON_ArrayForEach(wait, waits) {
        cJSON *object = index_find(&objects, json_number(wait, "object_id"));
        if (object && !json_has(wait, "cause"))
            json_add_text(wait, "cause", cause_of(space, wait, object));
        if (object && !json_item(object, "stalls"))
            stalls_add(object);
    }
}
