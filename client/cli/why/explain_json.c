#include <string.h>

#include "client/cli/why/explain.h"

static cJSON *party_append(cJSON *array, const struct party *party)
{
    cJSON *json = json_append_object(array);

    json_add_number(json, "member", json_number(party->member, "id"));
    json_add_copy(json, party->member, "label");
    json_add_copy(json, party->member, "pid");
    json_add_text(json, "state", condition_name(party->process.condition));
    if (party->halted_pid) {
        cJSON *command = cJSON_AddObjectToObject(json, "command");
        json_add_text(command, "name", party->halted.name);
        json_add_number(command, "pid", (uint64_t)party->halted_pid);
        json_add_text(command, "state", condition_name(party->halted.condition));
    }
    return json;
}

static void message_add(cJSON *json, struct page *page)
{
    AUTO_FREE char *message = page_take(page);
    json_add_text(json, "message", message);
}

static void waiters_add(cJSON *json, const struct stall *stall)
{
    cJSON *waiters = cJSON_AddArrayToObject(json, "waiters");

    for (size_t i = 0; i < stall->node.needed_by.count; i++) {
        const cJSON *wait = i < stall->waits.count ? stall->waits.items[i] : NULL;
        cJSON *waiter = party_append(waiters, stall->node.needed_by.items[i]);
        json_add_copy(waiter, wait, "for");
        json_add_copy(waiter, wait, "target");
        json_add_copy(waiter, wait, "waited_ns");
    }
}

static void unopened_add(cJSON *json, const cJSON *barrier)
{
    cJSON *unopened = cJSON_AddArrayToObject(json, "unopened_ranks");
    bool opened[SHMSYNC_GROUP_MAX];
    size_t ranks = barrier_find_opened(barrier, opened);

    for (size_t rank = 0; rank < ranks; rank++) {
        if (!opened[rank])
            cJSON_AddItemToArray(unopened, json_create_number(rank));
    }
}

static void stall_append(cJSON *array, const struct stall *stall)
{
    cJSON *json = json_append_object(array);
    struct page page;

    json_add_text(json, "object", stall->object ? json_text(stall->object, "name") : NULL);
    if (stall->object)
        json_add_number(json, "object_id", json_number(stall->object, "id"));
    else
        cJSON_AddNullToObject(json, "object_id");
    json_add_copy(json, stall->object, "kind");
    json_add_text(json, "cause", stall->cause);
    cJSON_AddBoolToObject(json, "idle", stall->idle);
    json_add_number(json, "waited_ns", stall->waited);
    waiters_add(json, stall);

    cJSON *blockers = cJSON_AddArrayToObject(json, "blockers");
    for (size_t i = 0; i < stall->node.needs.count; i++)
        party_append(blockers, stall->node.needs.items[i]);
    if (json_is(stall->object, "kind", "barrier") && strcmp(stall->cause, "ranks") == 0)
        unopened_add(json, stall->object);

    if (stall->node.root)
        json_add_number(json, "root", stall->node.root->number);
    else
        cJSON_AddNullToObject(json, "root");
    page_open(&page);
    stall_describe(&page, stall);
    message_add(json, &page);
}

static void root_append(cJSON *array, const struct root *root)
{
    cJSON *json = json_append_object(array);
    struct page page;

    if (!root->node) {
        AUTO_LIST struct list parties = knot_parties(root);
        json_add_text(json, "kind", "deadlock");
        cJSON_AddBoolToObject(json, "certain", root->certain);
        cJSON *members = cJSON_AddArrayToObject(json, "members");
        for (size_t i = 0; i < parties.count; i++)
            party_append(members, parties.items[i]);
    } else if (root->node->is_stall) {
        json_add_text(json, "kind", "stall");
        json_add_number(json, "stall", root->node->number);
    } else {
        json_add_text(json, "kind", "member");
        party_append(cJSON_AddArrayToObject(json, "members"), (const struct party *)root->node);
    }
    page_open(&page);
    root_describe(&page, root);
    message_add(json, &page);
}

void explain_in_json(cJSON *spaces, const struct graph *graph)
{
    cJSON *json = json_append_object(spaces);

    json_add_copy(json, graph->space, "name");
    json_add_copy(json, graph->space, "uid");
    json_add_copy(json, graph->space, "shared");

    cJSON *stalls = cJSON_AddArrayToObject(json, "stalls");
    for (size_t i = 0; i < graph->stalls.count; i++)
        stall_append(stalls, graph->stalls.items[i]);
    cJSON *roots = cJSON_AddArrayToObject(json, "roots");
    for (size_t i = 0; i < graph->roots.count; i++)
        root_append(roots, graph->roots.items[i]);
}
