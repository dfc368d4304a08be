#include "daemon/store/history.h"

#include <string.h>

#include "daemon/base/log.h"
#include "daemon/store/home.h"

#define HISTORY_LAST 64

_Static_assert(sizeof(struct history_entry) <= HOME_BLOCK_SIZE, "an entry is one block");

/* Each is the block of its index. The last faults come first, and the recent ones after them. */
static struct history_entry entries[HISTORY_LAST + HISTORY_RECENT];
static struct history_entry *const recent = entries + HISTORY_LAST;
static uint64_t last_sequence;

static void field_clean(char field[NAME_SIZE])
{
    char raw[NAME_SIZE] = "";
    memcpy(raw, field, SHMSYNC_NAME_MAX);
    text_clean(field, NAME_SIZE, raw);
}

void history_load(void)
{
    struct history_entry entry;

    for (size_t i = 0; i < COUNT_OF(entries) && home_read_block(i, &entry, sizeof(entry)); i++) {
        if (!entry.sequence || entry.fault.code >= 0)
            continue;
        field_clean(entry.space);
        field_clean(entry.object);
        field_clean(entry.fault.label);
        field_clean(entry.fault.reason);
        entries[i] = entry;
        last_sequence = MAX(last_sequence, entry.sequence);
    }
}

/* An unused entry, or else the oldest of the owner that has most: one user cannot push out the
 * rest. */
static struct history_entry *entry_to_reuse(struct history_entry *table, size_t count)
{
    struct history_entry *chosen = table;
    size_t most = 0;

    for (struct history_entry *entry = table; entry < table + count; entry++) {
        if (!entry->sequence)
            return entry;
    }
    for (struct history_entry *entry = table; entry < table + count; entry++) {
        if (most && entry->owner == chosen->owner) {
            chosen = entry->sequence < chosen->sequence ? entry : chosen;
            continue;
        }
        size_t owned = 0;
        for (size_t i = 0; i < count; i++)
            owned += table[i].owner == entry->owner;
        if (owned > most) {
            most = owned;
            chosen = entry;
        }
    }
    return chosen;
}

static void entry_save(const struct history_entry *entry)
{
    if (!home_write_block((size_t)(entry - entries), entry, sizeof(*entry)))
        log_line(LOG_ERR, "cannot save a fault of space '%s': %s", entry->space, strerror(errno));
}

static void entry_set(struct history_entry *entry, const struct catalog_header *space,
                      uint32_t subject, const char *object, const shmsync_fault *fault)
{
    memset(entry, 0, sizeof(*entry));
    if (fault) {
        entry->sequence = ++last_sequence;
        entry->owner = space->owner;
        entry->creator = space->creator;
        entry->subject = subject;
        entry->fault = *fault;
        text_clean(entry->space, NAME_SIZE, space->name);
        text_clean(entry->object, NAME_SIZE, object ? object : "");
    }
    entry_save(entry);
}

void history_amend(const shmsync_fault *fault)
{
    for (struct history_entry *entry = entries; entry < entries + COUNT_OF(entries); entry++) {
        if (entry->sequence && fault_is_same(&entry->fault, fault)) {
            entry->fault = *fault;
            entry_save(entry);
        }
    }
}

void history_add(const struct catalog_header *space, enum history_subject subject,
                 const char *object, const shmsync_fault *fault)
{
    for (const struct history_entry *entry = recent; entry < recent + HISTORY_RECENT; entry++) {
        if (fault_is_same(&entry->fault, fault) && entry->subject == subject &&
            strcmp(entry->space, space->name) == 0)
            return;
    }
    entry_set(entry_to_reuse(recent, HISTORY_RECENT), space, subject, object, fault);
}

const struct history_entry *history_next(const struct history_entry *entry)
{
    const struct history_entry *next = NULL;
    uint64_t after = entry ? entry->sequence : 0;

    for (size_t i = 0; i < HISTORY_RECENT; i++) {
        if (recent[i].sequence > after && (!next || recent[i].sequence < next->sequence))
            next = &recent[i];
    }
    return next;
}

static struct history_entry *last_find(uint32_t owner, const char *space)
{
    for (struct history_entry *entry = entries; entry < recent; entry++) {
        if (entry->sequence && entry->owner == owner && strcmp(entry->space, space) == 0)
            return entry;
    }
    return NULL;
}

void history_set_last(const struct catalog_header *space, const shmsync_fault *fault)
{
    struct history_entry *entry = last_find(space->owner, space->name);

    if (entry || fault)
        entry_set(entry ? entry : entry_to_reuse(entries, HISTORY_LAST), space, HISTORY_SPACE, NULL,
                  fault);
}

const shmsync_fault *history_last(uint32_t owner, const char *space)
{
    const struct history_entry *entry = last_find(owner, space);
    return entry ? &entry->fault : NULL;
}
