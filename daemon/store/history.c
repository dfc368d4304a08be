#include "daemon/store/history.h"

#include <string.h>

#include "daemon/base/log.h"
#include "daemon/store/home.h"

#define HISTORY_LAST 64
#define DEATH_OUTLASTS (600 * SECOND)
#define SPANS_AT_BLOCK 512
#define BLOCKS_OF_SPANS (RECORDING_SPANS * sizeof(struct span_row) / HOME_BLOCK_SIZE)

_Static_assert(sizeof(struct history_entry) <= HOME_BLOCK_SIZE, "an entry is one block");

/* Each is the block of its index: the last faults, the recent ones, and the archived members. */
static struct history_entry entries[HISTORY_LAST + HISTORY_RECENT + HISTORY_ARCHIVED];
static struct history_entry *const recent = entries + HISTORY_LAST;
static struct history_entry *const archived = entries + HISTORY_LAST + HISTORY_RECENT;
static uint64_t last_sequence;

static void field_clean(char field[NAME_SIZE])
{
    char raw[NAME_SIZE] = "";
    memcpy(raw, field, SHMSYNC_NAME_MAX);
    text_clean(field, NAME_SIZE, raw);
}

void history_load(void)
{
    const size_t first_part = offsetof(struct history_entry, extended);
    struct history_entry entry;

    for (size_t i = 0; i < COUNT_OF(entries) && home_read_block(i, &entry, first_part); i++) {
        if (!entry.sequence || entry.fault.code >= 0)
            continue;
        if (!home_read_block(i, &entry, sizeof(entry)) || entry.extended != entry.sequence)
            memset((char *)&entry + first_part, 0, sizeof(entry) - first_part);
        field_clean(entry.circumstances.held);
        field_clean(entry.circumstances.waited_for);
        field_clean(entry.circumstances.doing);
        field_clean(entry.space);
        field_clean(entry.object);
        field_clean(entry.fault.label);
        field_clean(entry.fault.reason);
        entries[i] = entry;
        last_sequence = MAX(last_sequence, entry.sequence);
    }
}

/* In the archive a death counts as later than it was, and one that gave no reason as later still:
 * a job's first death is of more use than those that follow from it, or than members that left. */
static int64_t freshness_of(const struct history_entry *entry)
{
    int deaths = entry->fault.code != SHMSYNC_EPEERDIED ? 0 : entry->fault.reason[0] ? 1 : 2;
    return entry < archived
               ? (int64_t)entry->sequence
               : entry->fault.time_ns / MICROSECOND + deaths * (DEATH_OUTLASTS / MICROSECOND);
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
            chosen = freshness_of(entry) < freshness_of(chosen) ? entry : chosen;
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
        entry->sequence = entry->extended = ++last_sequence;
        entry->owner = space->owner;
        entry->creator = space->creator;
        entry->subject = subject;
        entry->fault = *fault;
        text_clean(entry->space, NAME_SIZE, space->name);
        text_clean(entry->object, NAME_SIZE, object ? object : "");
    }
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

static bool is_recorded(const struct history_entry *table, size_t count,
                        const struct catalog_header *space, uint32_t subject,
                        const shmsync_fault *fault)
{
    for (const struct history_entry *entry = table; entry < table + count; entry++) {
        if (fault_is_same(&entry->fault, fault) && entry->subject == subject &&
            strcmp(entry->space, space->name) == 0)
            return true;
    }
    return false;
}

void history_add(const struct catalog_header *space, enum history_subject subject,
                 const char *object, const shmsync_fault *fault,
                 const struct circumstances *circumstances)
{
    if (is_recorded(recent, HISTORY_RECENT, space, subject, fault))
        return;
    struct history_entry *entry = entry_to_reuse(recent, HISTORY_RECENT);
    entry_set(entry, space, subject, object, fault);
    if (circumstances)
        entry->circumstances = *circumstances;
    entry_save(entry);
}

const struct history_entry *history_find_death(const shmsync_fault *fault)
{
    for (const struct history_entry *entry = recent; entry < archived; entry++) {
        if (entry->subject == HISTORY_MEMBER && fault_is_same(&entry->fault, fault))
            return entry;
    }
    return NULL;
}

static const struct history_entry *entry_after(const struct history_entry *table, size_t count,
                                               uint64_t after)
{
    const struct history_entry *next = NULL;

    for (size_t i = 0; i < count; i++) {
        if (table[i].sequence > after && (!next || table[i].sequence < next->sequence))
            next = &table[i];
    }
    return next;
}

const struct history_entry *history_next(const struct history_entry *entry)
{
    return entry_after(recent, HISTORY_RECENT, entry ? entry->sequence : 0);
}

/* ---- The archive ---- */

static size_t spans_block(const struct history_entry *entry)
{
    return SPANS_AT_BLOCK + (size_t)(entry - archived) * BLOCKS_OF_SPANS;
}

/* The entry is saved without spans first, so that a kill cannot leave it with another's. */
void history_archive(const struct catalog_header *space, uint32_t member, const shmsync_fault *end,
                     const struct span *spans, size_t count)
{
    if (is_recorded(archived, HISTORY_ARCHIVED, space, HISTORY_MEMBER, end))
        return;
    struct history_entry *entry = entry_to_reuse(archived, HISTORY_ARCHIVED);
    entry_set(entry, space, HISTORY_MEMBER, NULL, end);
    entry->member = member;
    entry_save(entry);
    if (count && home_write_block(spans_block(entry), spans, count * sizeof(*spans))) {
        entry->span_count = count;
        entry_save(entry);
    }
}

const struct history_entry *history_next_archived(uint64_t after)
{
    return entry_after(archived, HISTORY_ARCHIVED, after);
}

size_t history_read_spans(const struct history_entry *entry, struct span *spans, size_t capacity)
{
    size_t count = MIN(entry->span_count, capacity);
    return home_read_block(spans_block(entry), spans, count * sizeof(*spans)) ? count : 0;
}

/* ---- Last faults ---- */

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

    if (!entry && !fault)
        return;
    entry = entry ?: entry_to_reuse(entries, HISTORY_LAST);
    entry_set(entry, space, HISTORY_SPACE, NULL, fault);
    entry_save(entry);
}

const shmsync_fault *history_last(uint32_t owner, const char *space)
{
    const struct history_entry *entry = last_find(owner, space);
    return entry ? &entry->fault : NULL;
}
