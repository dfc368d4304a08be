#include "shm/catalog.h"

#include <string.h>

uint32_t record_size(uint32_t type)
{
    static const uint32_t sizes[] = {
        [RECORD_MEMBER] = sizeof(struct member_record),
        [RECORD_OBJECT] = sizeof(struct object_record),
        [RECORD_HANDLE] = sizeof(struct handle_record),
    };
    return type < COUNT_OF(sizes) ? sizes[type] : 0;
}

const struct record *catalog_next(const struct catalog_header *catalog, const struct record *record)
{
    const char *next =
        record ? (const char *)record + record_size(record->type) : (const char *)(catalog + 1);
    bool more = next != (const char *)record && next < (const char *)catalog + catalog->used;
    return more ? (const struct record *)next : NULL;
}

const void *catalog_find(const struct catalog_header *catalog, uint32_t ref, enum record_type type)
{
    size_t offset = (size_t)ref * RECORD_ALIGN;
    if (offset < sizeof(*catalog) || offset + record_size(type) > atomic_load(&catalog->used))
        return NULL;

    const struct record *record = catalog_at(catalog, ref);
    return record->type == type && atomic_load(&record->state) != RECORD_FREE ? record : NULL;
}

bool catalog_read_member(const struct catalog_header *catalog, uint64_t mention,
                         struct member_record *out)
{
    const struct member_record *member = catalog_find(catalog, mention_ref(mention), RECORD_MEMBER);
    if (!member)
        return false;

    /* A sequence lock. The fence keeps the copy ahead of the look at the serial, which the daemon
     * changes, with a fence of its own, ahead of the fields of a record that it reuses. */
    memcpy(out, member, sizeof(*out));
    atomic_thread_fence(memory_order_acquire);
    out->label[SHMSYNC_NAME_MAX] = '\0';
    out->reason[SHMSYNC_NAME_MAX] = '\0';
    return atomic_load(&member->record.serial) == (uint32_t)mention;
}

void fault_set_ending(shmsync_fault *fault, uint32_t ending)
{
    if (ending & ENDING_KILLED)
        fault->signal = (int32_t)(ending & ENDING_NUMBER);
    if (ending & ENDING_EXITED)
        fault->exit_status = (int32_t)(ending & ENDING_NUMBER);
}

void catalog_read_blame(const struct catalog_header *catalog, uint64_t blame, shmsync_fault *out)
{
    int code = -(int)mention_tag(blame);
    bool died = code != SHMSYNC_ECLOSED && code != SHMSYNC_EABORTED && code != BLAME_ABORT &&
                code != SHMSYNC_ELOST;
    struct member_record member;

    *out = (shmsync_fault){
        .code = code == BLAME_ABORT ? SHMSYNC_EABORTED
                : died              ? SHMSYNC_EPEERDIED
                                    : code,
        .exit_status = -1,
        .time_ns = clock_wall(),
    };
    if (!catalog_read_member(catalog, blame, &member)) {
        text_clean(out->reason, NAME_SIZE, died ? "a former member died" : "a former member left");
        return;
    }

    out->pid = member.pid;
    memcpy(out->label, member.label, NAME_SIZE);
    if (code == SHMSYNC_EABORTED)
        text_clean(out->reason, NAME_SIZE, "its GPU work failed, was cancelled or was cut off");
    else if (code != SHMSYNC_ECLOSED && member.has_reason)
        text_clean(out->reason, NAME_SIZE, member.reason);
    if (!died)
        return;

    if (member.ended_at)
        out->time_ns = (int64_t)member.ended_at;
    if (member.has_reason && !(member.ending & ENDING_DECLARED))
        return; /* it gave up, and how its process ends later is beside the point */
    fault_set_ending(out, member.ending);

    if (!member.life)
        text_clean(out->reason, NAME_SIZE, "it was expected, and never attached");
    else if (out->exit_status == 0)
        text_clean(out->reason, NAME_SIZE, "it did not detach");
}

void catalog_read_break(const struct catalog_header *catalog, const struct object_record *object,
                        uint64_t blame, shmsync_fault *out)
{
    catalog_read_blame(catalog, blame, out);
    /* A member that closes an object tells its peers itself, and the daemon may not know yet. */
    if (atomic_load(&object->blame) == blame)
        out->time_ns = (int64_t)atomic_load(&object->blamed_at);
}

void uuid_format(const uint8_t uuid[UUID_SIZE], char text[UUID_TEXT_SIZE])
{
    static const char digits[] = "0123456789abcdef";

    text = stpcpy(text, "GPU");
    for (size_t i = 0; i < UUID_SIZE; i++) {
        if (i == 0 || (i >= 4 && i <= 10 && i % 2 == 0))
            *text++ = '-';
        *text++ = digits[uuid[i] >> 4];
        *text++ = digits[uuid[i] & 0xf];
    }
    *text = '\0';
}
