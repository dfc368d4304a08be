#include "daemon/control/status.h"

#include "daemon/base/json.h"
#include "daemon/control/describe.h"
#include "daemon/control/waits.h"
#include "daemon/life/close.h"
#include "daemon/life/ending.h"
#include "shm/cluster.h"

#define VISITS_PER_PART 8192
#define VISITS_PER_RECORDING 32 /* what reading one costs, beside looking at a record */

struct writer {
    struct status *status;
    struct output *output;
    size_t visits;
    struct open_spans *open;
};

static void entry_write(struct writer *writer, cJSON *entry)
{
    if (!writer->status->section_empty)
        output_add_text(writer->output, ",");
    writer->status->section_empty = false;
    output_add_json(writer->output, entry);
}

/* So that a handle which the caller has just closed is not shown. */
static void visit_to_review(struct writer *writer, void *handle)
{
    (void)writer;
    handle_review_or_free(handle);
}

static bool handles_own_anything(const struct member *member)
{
    const struct handle *handle;
    LIST_FOREACH(handle, &member->handles, member_link) {
        if (KIND_ASK(handle->object, owns, handle))
            return true;
    }
    return false;
}

static void visit_member(struct writer *writer, void *node)
{
    struct member *member = node;
    bool dying = member_state(member) == MEMBER_ENDED && member->record->fate == FATE_DIED &&
                 handles_own_anything(member);

    if (member_state(member) == MEMBER_LIVE || member_state(member) == MEMBER_ENDED) {
        tally_add_member(member);
        writer->visits += VISITS_PER_RECORDING;
    }
    if (member_state(member) == MEMBER_LIVE || dying) {
        cJSON *entry = cJSON_CreateObject();
        describe_member(entry, member);
        recording_read_open(member, writer->open);
        describe_doing(cJSON_AddArrayToObject(entry, "doing"), writer->open);
        entry_write(writer, entry);
    }
}

static void visit_expected(struct writer *writer, void *member)
{
    if (member_state(member) == MEMBER_EXPECTED) {
        cJSON *entry = cJSON_CreateObject();
        describe_identity(entry, NULL, member);
        entry_write(writer, entry);
    }
}

static void visit_object(struct writer *writer, void *node)
{
    struct object *object = node;
    uint32_t state = object->record->record.state;

    object_tally(object);
    if ((state == OBJECT_NAMED || (state == OBJECT_UNLINKED && object->open_count)) &&
        filter_passes_name(&writer->status->filter, object->name)) {
        cJSON *entry = cJSON_CreateObject();
        describe_object(entry, object);
        entry_write(writer, entry);
        writer->visits += object->open_count;
    }
}

static void visit_waits(struct writer *writer, void *node)
{
    const struct handle *handle = node;
    if (!handle_is_open(handle) ||
        !filter_passes_name(&writer->status->filter, handle->object->name))
        return;

    cJSON *waits[] = {describe_thread_wait(handle, writer->open), describe_stream_wait(handle)};
    for (size_t i = 0; i < COUNT_OF(waits); i++) {
        if (waits[i])
            entry_write(writer, waits[i]);
    }
}

/* Each passes over the records of its type. Its opening also closes the one before. */
static const struct section {
    const char *opening;
    enum record_type type;
    void (*visit)(struct writer *writer, void *node);
} sections[] = {
    {"", RECORD_HANDLE, visit_to_review},
    {",\"members\":[", RECORD_MEMBER, visit_member},
    {"],\"expected\":[", RECORD_MEMBER, visit_expected},
    {"],\"objects\":[", RECORD_OBJECT, visit_object},
    {"],\"waits\":[", RECORD_HANDLE, visit_waits},
    {"]", 0, NULL},
};

static bool part_is_full(const struct writer *writer)
{
    return writer->output->size >= STATUS_PART_SIZE || writer->visits >= VISITS_PER_PART;
}

/* Returns false if the part is full before the section is done. */
static bool section_write(struct writer *writer, struct store *store)
{
    struct status *status = writer->status;
    const struct section *section = &sections[status->section];
    const struct record *record = status->ref ? catalog_at(store->catalog, status->ref) : NULL;

    while ((record = store_next(store, record))) {
        if (part_is_full(writer))
            return false;
        status->ref = store_ref(store, record);
        writer->visits++;

        void *node = store_node(store, status->ref, section->type);
        if (node)
            section->visit(writer, node);
    }
    return true;
}

/* A space that has gone since the last part ends with empty sections. */
static bool space_write(struct writer *writer)
{
    struct status *status = writer->status;
    struct space *space = space_find_by_id(status->space);

    while (sections[status->section].visit) {
        if (space && !section_write(writer, &space->store))
            return false;
        output_add_text(writer->output, sections[++status->section].opening);
        status->section_empty = true;
        status->ref = 0;
    }
    if (space) {
        cJSON *tally = cJSON_CreateObject();
        describe_tally(tally, &space->tally);
        output_add_text(writer->output, ",\"tally\":");
        output_add_json(writer->output, tally);
    }
    output_add_text(writer->output, "}");
    status->in_space = false;
    return true;
}

static void space_enter(struct writer *writer, struct space *space)
{
    struct status *status = writer->status;
    const struct catalog_header *catalog = space->store.catalog;

    status->number = space->number;
    status->space = space->store.id;
    if (!filter_passes_space(&status->filter, catalog->owner, catalog->name))
        return;

    cJSON *entry = cJSON_CreateObject();
    describe_place(entry, "name", catalog->name, catalog->owner, catalog->creator);
    cJSON_AddBoolToObject(entry, "bridged",
                          space_is_bridged(space->store.catalog, space->store.arena));
    if (space_fault(space))
        describe_fault(cJSON_AddObjectToObject(entry, "fault"), space_fault(space));
    output_add_text(writer->output, status->space_written ? "," : "");
    output_open_json(writer->output, entry);
    status->space_written = true;
    status->in_space = true;
    status->section = 0;
    status->ref = 0;
}

static void faults_write(struct writer *writer)
{
    output_add_text(writer->output, "],\"faults\":[");
    writer->status->section_empty = true;
    for (const struct history_entry *history = NULL; (history = history_next(history));) {
        if (filter_passes_space(&writer->status->filter, history->owner, history->space)) {
            cJSON *entry = cJSON_CreateObject();
            describe_history(entry, history);
            entry_write(writer, entry);
        }
    }
}

static void former_tallies_write(struct writer *writer)
{
    output_add_text(writer->output, "],\"former_spaces\":[");
    writer->status->section_empty = true;
    for (const struct former_tally *each = former_tallies; each < former_tallies + FORMER_TALLIES;
         each++) {
        if (each->number && tally_has_deaths(&each->tally) &&
            filter_passes_space(&writer->status->filter, each->owner, each->space)) {
            cJSON *entry = cJSON_CreateObject();
            describe_place(entry, "name", each->space, each->owner, each->creator);
            describe_tally(cJSON_AddObjectToObject(entry, "tally"), &each->tally);
            entry_write(writer, entry);
        }
    }
    output_add_text(writer->output, "]}");
}

bool status_write(struct status *status, struct output *output)
{
    struct open_spans open;
    struct writer writer = {.status = status, .output = output, .open = &open};

    open.member = NULL;
    if (!status->begun)
        spaces_catch_up();
    json_begin();
    if (!status->begun) {
        cJSON *result = cJSON_CreateObject();
        describe_daemon(cJSON_AddObjectToObject(result, "daemon"), status->filter.caller);
        output_open_json(output, result);
        output_add_text(output, ",\"spaces\":[");
        status->begun = true;
    }

    while (!part_is_full(&writer) && (!status->in_space || space_write(&writer))) {
        struct space *next = space_after(status->space, status->number);
        writer.visits++;
        if (!next) {
            faults_write(&writer);
            former_tallies_write(&writer);
            return true;
        }
        space_enter(&writer, next);
    }
    return false;
}
