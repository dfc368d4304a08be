#include "daemon/kinds/naming.h"

#include "daemon/model/recording.h"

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

void describe_strand(cJSON *entry, uint32_t thread, uint64_t strand)
{
    json_put_count(entry, "thread", thread);
    if (strand_task(strand))
        json_put_count(entry, "task", strand_task(strand));
}

/* A taker leaves only its key. Its id is known if it is in a span, and only then does it matter. */
void describe_taker(cJSON *entry, const struct handle *handle, uint32_t permit)
{
    uint64_t strand = permit < LANES ? atomic_load(&handle_cell(handle)->takers[permit]) : 0;
    struct open_spans open;
    uint32_t thread = 0;

    if (!strand)
        return;
    open.member = NULL;
    recording_read_open(handle->member, &open);
    for (size_t i = 0; i < open.count; i++) {
        if ((uint32_t)open.rows[i].row.span.strand == (uint32_t)strand)
            thread = open.rows[i].row.span.thread;
    }
    if (open.recorded)
        describe_strand(entry, thread, strand);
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
