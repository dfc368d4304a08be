#include <string.h>

#include "client/cli/why/explain.h"

static cJSON *member_append(cJSON *array, const struct member *member, bool with_stack)
{
    cJSON *json = json_append_object(array);

    json_add_number(json, "member", json_number(member->entry, "id"));
    json_add_copy(json, member->entry, "label");
    json_add_copy(json, member->entry, "pid");
    if (json_has(member->entry, "host"))
        json_add_copy(json, member->entry, "host");
    json_add_text(json, "state", condition_name(member->process.condition));
    if (member->halted_pid) {
        cJSON *program = cJSON_AddObjectToObject(json, "command");
        json_add_text(program, "name", member->halted.name);
        json_add_number(program, "pid", (uint64_t)member->halted_pid);
        json_add_text(program, "state", condition_name(member->halted.condition));
    }
    if (member->doing)
        json_add_text(json, "doing", json_text(member->doing, "what"));
    if (member->stack && with_stack)
        json_add_text(json, "stack", member->stack);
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

    for (size_t i = 0; i < stall->waiters.count; i++) {
        const cJSON *wait = i < stall->waits.count ? stall->waits.items[i] : NULL;
        cJSON *waiter = member_append(waiters, stall->waiters.items[i], false);
        json_add_copy(waiter, wait, "for");
        json_add_copy(waiter, wait, "target");
        if (stall->doing)
            json_add_number(waiter, "waited_ns", json_number(wait, "lasted_ns"));
        else
            json_add_copy(waiter, wait, "waited_ns");
    }
}

static void unopened_add(cJSON *json, const cJSON *object)
{
    cJSON *unopened = cJSON_AddArrayToObject(json, "unopened_ranks");
    bool opened[SHMSYNC_GROUP_MAX];
    size_t ranks = ranks_find_opened(object, opened);

    for (size_t rank = 0; rank < ranks; rank++) {
        if (!opened[rank])
            cJSON_AddItemToArray(unopened, json_create_number(rank));
    }
}

static bool needs_ranks(const struct stall *stall)
{
    if (json_is(stall->object, "kind", "channel"))
        return strcmp(stall->cause, "readers") == 0 || strcmp(stall->cause, "unopened") == 0;
    return json_has(stall->object, "parties") && strcmp(stall->cause, "ranks") == 0;
}

static void stall_append(cJSON *array, const struct stall *stall)
{
    static const char *const details[] = {"target", "behind", "held_ns"};
    cJSON *json = json_append_object(array);
    struct page page;

    json_add_text(json, "object", stall->object ? json_text(stall->object, "name") : NULL);
    if (stall->object)
        json_add_number(json, "object_id", json_number(stall->object, "id"));
    else
        cJSON_AddNullToObject(json, "object_id");
    json_add_copy(json, stall->object, "kind");
    json_add_text(json, "cause", stall->cause);
    if (stall->doing)
        json_add_text(json, "doing", stall->doing);
    cJSON_AddBoolToObject(json, "idle", stall->idle);
    json_add_number(json, "waited_ns", stall->waited);
    waiters_add(json, stall);

    cJSON *blockers = cJSON_AddArrayToObject(json, "blockers");
    for (size_t i = 0; i < stall->blockers.count; i++)
        member_append(blockers, stall->blockers.items[i], false);
    if (needs_ranks(stall))
        unopened_add(json, stall->object);
    for (size_t i = 0; i < COUNT_OF(details); i++) {
        if (json_has(stall->stated, details[i]))
            json_add_copy(json, stall->stated, details[i]);
    }

    if (stall->vertex.root)
        json_add_number(json, "root", stall->vertex.root->number);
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

    if (!root->vertex) {
        AUTO_LIST struct list members = deadlock_members(root);
        json_add_text(json, "kind", "deadlock");
        cJSON_AddBoolToObject(json, "certain", root->certain);
        cJSON *entries = cJSON_AddArrayToObject(json, "members");
        for (size_t i = 0; i < members.count; i++)
            member_append(entries, members.items[i], true);
    } else if (vertex_stall(root->vertex)) {
        json_add_text(json, "kind", "stall");
        json_add_number(json, "stall", root->vertex->number);
    } else {
        json_add_text(json, "kind", "member");
        member_append(cJSON_AddArrayToObject(json, "members"), root->vertex->member, true);
    }
    cJSON_AddBoolToObject(json, "doubtful", root->doubtful);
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
    if (json_has(graph->space, "unheard"))
        json_add_copy(json, graph->space, "unheard");

    cJSON *deaths = cJSON_AddArrayToObject(json, "deaths");
    for (size_t i = 0; i < graph->deaths.count; i++)
        cJSON_AddItemToArray(deaths, cJSON_Duplicate(graph->deaths.items[i], true));
    cJSON *stalls = cJSON_AddArrayToObject(json, "stalls");
    for (size_t i = 0; i < graph->stalls.count; i++)
        stall_append(stalls, graph->stalls.items[i]);
    cJSON *roots = cJSON_AddArrayToObject(json, "roots");
    for (size_t i = 0; i < graph->roots.count; i++)
        root_append(roots, graph->roots.items[i]);
}
