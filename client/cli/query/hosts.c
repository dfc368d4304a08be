#include "client/cli/query/hosts.h"

#include <string.h>

#include "client/internal.h"

#define QUEUE_SLOTS 16
#define QUEUE_LIMIT (128 << 20)
#define BRIDGE_PATIENCE (20 * SECOND) /* it may have to try each endpoint */

int hosts_queue_open(shmsync_space *space, bool as_worker, shmsync_queue **queue)
{
    shmsync_queue_options options = {.slots = QUEUE_SLOTS, .limit = QUEUE_LIMIT};

    if (as_worker)
        return shmsync_queue_open_worker(space, BRIDGE_LABEL, &options, 0, queue);
    return shmsync_queue_open(space, BRIDGE_LABEL, NULL, SHMSYNC_EXISTING, queue);
}

cJSON *hosts_ask(const struct arguments *arguments, const char *space, const cJSON *question,
                 struct failure *failure)
{
    shmsync_options options = {.dir = arguments->texts[OPTION_DIR],
                               .label = "shmsync-asker",
                               .flags = MEMBER_HIDDEN | SHMSYNC_OBSERVER | SHMSYNC_JOIN};
    AUTO_JSON cJSON *whole = cJSON_Duplicate(question, true) ?: cJSON_CreateObject();
    int64_t patience = daemon_patience(arguments, BRIDGE_PATIENCE);
    shmsync_space *member = NULL;
    shmsync_queue *queue = NULL;
    shmsync_call call = {0};
    shmsync_piece reply = {0};

    if (option_given(arguments, OPTION_NAME))
        json_add_text(whole, "pattern", arguments->texts[OPTION_NAME]);
    AUTO_FREE char *text = memory_check(cJSON_PrintUnformatted(whole));
    int result = shmsync_attach(space, &options, &member) ?: shmsync_check(member);
    if (result == 0 && !atomic_load(&member->arena->bridge.present))
        result = FAIL(SHMSYNC_ENOENT, "its bridge is not running");
    if (result == 0)
        result = hosts_queue_open(member, false, &queue);
    if (result == 0)
        result =
            shmsync_queue_start(queue, &(shmsync_piece){text, strlen(text)}, 1, patience, &call);
    if (result == 0)
        result = shmsync_call_next(&call, patience, &reply);

    cJSON *hosts = result == 0 && reply.data ? json_parse(reply.data, reply.size) : NULL;
    if (!hosts)
        failure_set(failure, result, "the other hosts cannot be asked: %s", shmsync_last_error());
    shmsync_call_close(&call);
    shmsync_queue_close(queue);
    shmsync_detach(member);
    return hosts;
}

void hosts_add(const struct arguments *arguments, cJSON *status)
{
    const cJSON *spaces = json_item(status, "spaces");
    struct failure failure;
    cJSON *space;

    cJSON_ArrayForEach(space, spaces) {
        if (!json_flag(space, "bridged"))
            continue;
        cJSON *hosts = hosts_ask(arguments, json_text(space, "name"), NULL, &failure);
        if (hosts)
            cJSON_AddItemToObject(space, "hosts", hosts);
        else
            json_add_text(space, "hosts_error", failure.message);
    }
}
