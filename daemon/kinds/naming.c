#include "daemon/kinds/naming.h"

void describe_identity(cJSON *entry, const char *key, const struct member *member)
{
    if (key)
        json_put_count(entry, key, member->record->record.serial);
    cJSON_AddStringToObject(entry, "label", member->record->label);
    cJSON_AddNumberToObject(entry, "pid", member->record->pid);
}

cJSON *holder_add(cJSON *array, const struct handle *handle)
{
    cJSON *entry = json_add_entry(array);
    describe_identity(entry, "member", handle->member);
    return entry;
}

cJSON *stall_add(cJSON *stalls, struct stall stall)
{
    cJSON *entry = json_add_entry(stalls);

    cJSON_AddStringToObject(entry, "cause", stall.cause);
    cJSON_AddBoolToObject(entry, "all", stall.all);
    cJSON_AddBoolToObject(entry, "open", stall.open);
    json_put_count(entry, "absent", stall.absent);
    if (stall.target)
        json_put_count(entry, "target", stall.target);
    if (stall.detail)
        json_put_count(entry, stall.detail, stall.count);
    return cJSON_AddArrayToObject(entry, "blockers");
}

void blocker_add(cJSON *blockers, const struct handle *handle)
{
    if (handle)
        json_put_count(blockers, NULL, handle->member->record->record.serial);
}

struct member_words member_words(const struct member *member, const struct member *reader)
{
    struct member_words words = {""};
    text_append(words.text, sizeof(words.text), "%s (pid %d)%s", member->record->label,
                member->record->pid,
                member_is_in(member->record, reader->record) ? THIS_PROCESS : "");
    return words;
}
