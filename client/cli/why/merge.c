#include "client/cli/why/merge.h"

#include <string.h>

#include "client/cli/base/list.h"
#include "client/cli/base/page.h"

static cJSON *part_of(const cJSON *object, const char *key)
{
    return cJSON_GetObjectItemCaseSensitive(object, key);
}

/* ---- Ids, which have 32 bits and are unique only on their host ---- */

static void id_move(cJSON *id, uint64_t host)
{
    char *text;

    if (!cJSON_IsRaw(id) || asprintf(&text, "%lu", host << 32 | (uint32_t)json_as_number(id)) < 0)
        return;
    free(id->valuestring);
    id->valuestring = text;
}

static void ids_move(cJSON *space, uint64_t host)
{
    static const char *const keys[] = {"id", "member", "object_id", "blockers"};
    AUTO_LIST struct list pending = {0};

    for (list_add(&pending, space); pending.count;) {
        const cJSON *container = pending.items[--pending.count];
        for (cJSON *item = container->child; item; item = item->next) {
            const char *key = item->string ?: container->string ?: "";
            list_add(&pending, item);
            for (size_t i = 0; i < COUNT_OF(keys); i++) {
                if (strcmp(key, keys[i]) == 0)
                    id_move(item, host);
            }
        }
    }
}

/* ---- The cluster's objects, of which each host has a copy ---- */

static bool spans_hosts(const cJSON *object)
{
    return (json_is(object, "kind", "cluster_barrier") ||
            json_is(object, "kind", "cluster_once")) &&
           !json_flag(object, "unlinked") && !json_has(object, "fault");
}

static void copy_absorb(cJSON *object, cJSON *copy)
{
    json_move_items(part_of(object, "holders"), part_of(copy, "holders"));
    if (json_has(copy, "owner"))
        json_set(object, "owner", cJSON_DetachItemFromObjectCaseSensitive(copy, "owner"));
}

/* Returns the cause of its waits for other hosts, or NULL if nobody is known to hold them up. */
static const char *stall_restate(cJSON *object)
{
    cJSON *stalls = cJSON_CreateArray();
    cJSON *stall = json_append_object(stalls);
    cJSON *blockers = cJSON_AddArrayToObject(stall, "blockers");
    const char *cause = json_has(object, "parties") ? "ranks" : "owner";
    const cJSON *holders = json_item(object, "holders");
    const cJSON *holder;

    cJSON_ArrayForEach(holder, holders) {
        if (!json_flag(holder, "arrived"))
            cJSON_AddItemToArray(blockers, json_create_number(json_number(holder, "member")));
    }
    if (json_has(object, "owner"))
        cJSON_AddItemToArray(blockers,
                             json_create_number(json_number(json_item(object, "owner"), "member")));
    json_add_text(stall, "cause", cause);
    json_add_number(stall, "absent",
                    json_number(cJSON_GetArrayItem(json_item(object, "stalls"), 0), "absent"));
    cJSON_AddBoolToObject(stall, "all", holders != NULL);
    json_set(object, "stalls", stalls);
    return blockers->child ? cause : NULL;
}

static int name_compare(const void *a, const void *b)
{
    int order = strcmp(json_text(a, "name"), json_text(b, "name"));
    return order ? order : COMPARE(json_has(b, "stalls"), json_has(a, "stalls"));
}

static void objects_join(cJSON *space)
{
    AUTO_LIST struct list objects = json_sorted(space, "objects", name_compare);
    AUTO_INDEX struct index firsts = index_make(objects.count);
    AUTO_INDEX struct index causes = index_make(objects.count);
    AUTO_LIST struct list joined = {0};
    cJSON *waits = part_of(space, "waits");
    cJSON *first = NULL;
    cJSON *wait;

    for (size_t i = 0; i < objects.count; i++) {
        cJSON *object = objects.items[i];
        if (!spans_hosts(object))
            continue;
        if (first && json_is(object, "name", json_text(first, "name")))
            copy_absorb(first, object);
        else
            list_add(&joined, first = object);
        index_add(&firsts, json_number(object, "id"), first);
    }
    for (size_t i = 0; i < joined.count; i++)
        index_add(&causes, json_number(joined.items[i], "id"),
                  (void *)stall_restate(joined.items[i]));
    index_sort(&firsts);
    index_sort(&causes);

    cJSON_ArrayForEach(wait, waits) {
        const cJSON *object = index_find(&firsts, json_number(wait, "object_id"));
        const char *cause = index_find(&causes, json_number(object, "id"));
        cJSON *strands = part_of(wait, "strands");
        if (object)
            json_set(wait, "object_id", json_create_number(json_number(object, "id")));
        for (cJSON *each = wait; each && object && cause;
             each = each == wait ? cJSON_GetArrayItem(strands, 0) : each->next) {
            if (json_is(each, "cause", "other_hosts") && !json_is(each, "for", "publish"))
                json_set(each, "cause", cJSON_CreateString(cause));
        }
    }
}

/* ---- Hosts ---- */

static void members_place(const cJSON *space, const cJSON *host)
{
    cJSON *members = part_of(space, "members");
    cJSON *member;

    cJSON_ArrayForEach(member, members) {
        json_set(member, "host", cJSON_CreateString(json_text(host, "host")));
        if (!json_flag(host, "local")) {
            cJSON_DeleteItemFromObjectCaseSensitive(member, "host_pid");
            cJSON_DeleteItemFromObjectCaseSensitive(member, "pid_namespace");
        }
    }
}

static void deaths_move(cJSON *status, const cJSON *space, const cJSON *host)
{
    cJSON *faults = part_of(json_item(host, "status"), "faults");
    cJSON *fault;

    cJSON_ArrayForEach(fault, faults) {
        char message[MESSAGE_SIZE] = "";
        text_append(message, sizeof(message), "on %s, %s", json_text(host, "host"),
                    json_text(fault, "message"));
        json_set(fault, "message", cJSON_CreateString(message));
        json_set(fault, "space", cJSON_CreateString(json_text(space, "name")));
        json_set(fault, "uid", json_create_number(json_number(space, "uid")));
        json_set(fault, "shared", cJSON_CreateBool(json_flag(space, "shared")));
    }
    json_move_items(part_of(status, "faults"), faults);
}

static void space_merge(cJSON *status, cJSON *space)
{
    static const char *const parts[] = {"members", "expected", "objects", "waits"};
    AUTO_JSON cJSON *hosts = cJSON_DetachItemFromObjectCaseSensitive(space, "hosts");
    cJSON *unheard = cJSON_AddArrayToObject(space, "unheard");
    uint64_t number = 0;
    const cJSON *host;

    if (json_has(space, "hosts_error"))
        cJSON_AddItemToArray(unheard, cJSON_CreateString(json_text(space, "hosts_error")));
    cJSON_ArrayForEach(host, hosts) {
        if (json_flag(host, "local"))
            members_place(space, host);
    }
    cJSON_ArrayForEach(host, hosts) {
        cJSON *theirs = cJSON_GetArrayItem(json_item(json_item(host, "status"), "spaces"), 0);
        char text[MESSAGE_SIZE] = "";
        const char *absence = json_is(host, "state", "lost") ? "it was lost" : "it has left";

        text_append(text, sizeof(text), "host %s: %s", json_text(host, "host"),
                    json_has(host, "error") ? json_text(host, "error") : absence);
        if (json_has(host, "error") || !json_is(host, "state", "in"))
            cJSON_AddItemToArray(unheard, cJSON_CreateString(text));
        if (!cJSON_IsObject(theirs))
            continue;
        ids_move(theirs, ++number);
        members_place(theirs, host);
        deaths_move(status, space, host);
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            json_move_items(part_of(space, parts[i]), part_of(theirs, parts[i]));
    }
    objects_join(space);
}

void hosts_merge(cJSON *status)
{
    cJSON *spaces = part_of(status, "spaces");
    cJSON *space;

    cJSON_ArrayForEach(space, spaces) {
        if (json_flag(space, "bridged"))
            space_merge(status, space);
    }
}
