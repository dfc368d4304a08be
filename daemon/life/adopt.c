#include "daemon/life/adopt.h"

#include <string.h>

#include "daemon/base/log.h"
#include "daemon/kinds/buffer.h"
#include "daemon/life/departure.h"
#include "daemon/life/lifetime.h"
#include "daemon/store/history.h"
#include "shm/kinds.h"

static int damaged(struct failure *failure)
{
    return failure_set(failure, SHMSYNC_ENOENT, "its catalog is damaged");
}

static int out_of_memory(struct failure *failure)
{
    return failure_set_errno(failure, ENOMEM, "cannot adopt a space");
}

static int index_member(struct space *space, struct member_record *record, struct failure *failure)
{
    if (record->record.state > MEMBER_GONE || name_flaw(record->label))
        return damaged(failure);

    struct member *member = member_new(space, record);
    if (!member)
        return out_of_memory(failure);
    member_index(member);
    return 0;
}

static int index_object(struct space *space, struct object_record *record, struct failure *failure)
{
    bool has_array = record->kind == KIND_LOCK || record->kind == KIND_BARRIER;
    bool named = record->record.state == OBJECT_NAMED;

    if (record->record.state > OBJECT_EXPIRED || !kind_name(record->kind) ||
        name_flaw(record->name) || (has_array && record->size > SHMSYNC_GROUP_MAX) ||
        record->record.cell_size != cell_size(record->kind, record->size) ||
        (named && object_find(space, record->name)))
        return damaged(failure);

    struct object *object = object_new(space, record);
    if (!object || (named && !object_index_name(object)))
        return out_of_memory(failure);
    member_blame(space, record->blame);
    return 0;
}

static int index_handle(struct space *space, struct handle_record *record, struct failure *failure)
{
    struct member *member = store_node(&space->store, record->member, RECORD_MEMBER);
    struct object *object = store_node(&space->store, record->object, RECORD_OBJECT);

    if (record->record.state > HANDLE_ENDED || !member || !object ||
        (member_state(member) != MEMBER_LIVE && member_state(member) != MEMBER_ENDED) ||
        (object->record->kind == KIND_BARRIER && record->rank >= object->record->size))
        return damaged(failure);

    struct handle *handle = malloc(sizeof(*handle));
    if (!handle)
        return out_of_memory(failure);
    *handle = (struct handle){.record = record, .member = member, .object = object};
    handle_index(handle);
    return 0;
}

static int index_record(struct space *space, struct record *record, struct failure *failure)
{
    if (record->state == RECORD_FREE) {
        store_release(&space->store, record);
        return 0;
    }
    if (record->type == RECORD_MEMBER)
        return index_member(space, (struct member_record *)record, failure);
    if (record->type == RECORD_OBJECT)
        return index_object(space, (struct object_record *)record, failure);
    return index_handle(space, (struct handle_record *)record, failure);
}

static bool is_fit_to_show(const char text[NAME_SIZE])
{
    return !text[0] || !name_flaw(text);
}

/* Each type of record refers only to the types before it. */
static int index_space(struct space *space, struct failure *failure)
{
    const shmsync_fault *fault = space_fault(space);
    if (fault && !(is_fit_to_show(fault->label) && is_fit_to_show(fault->reason)))
        return damaged(failure);

    for (uint32_t type = RECORD_MEMBER; type <= RECORD_HANDLE; type++) {
        for (struct record *record = NULL; (record = store_next(&space->store, record));) {
            int result = record->type == type ? index_record(space, record, failure) : 0;
            if (result < 0)
                return result;
        }
    }
    return 0;
}

static int end_compare(const void *left, const void *right)
{
    uint64_t left_end = (*(struct member *const *)left)->record->ended_at;
    uint64_t right_end = (*(struct member *const *)right)->record->ended_at;
    return (left_end > right_end) - (left_end < right_end);
}

/* In the order in which they ended, since a permit or an event may still name the latest. */
static int forget_departed(struct space *space, struct failure *failure)
{
    struct store *store = &space->store;
    size_t most = store->catalog->used / sizeof(struct member_record);
    AUTO_FREE struct member **departed = calloc(most, sizeof(struct member *));
    size_t count = 0;

    if (!departed)
        return out_of_memory(failure);
    for (struct record *record = NULL; (record = store_next(store, record));) {
        if (record->type == RECORD_MEMBER && record->state == MEMBER_GONE)
            departed[count++] = store_node(store, store_ref(store, record), RECORD_MEMBER);
    }
    qsort(departed, count, sizeof(struct member *), end_compare);
    for (size_t i = 0; i < count; i++)
        member_forget(departed[i]);
    return 0;
}

/* Does again whatever the last daemon may have left half done, and what happened since. */
static int repair_space(struct space *space, struct failure *failure)
{
    LIST_EACH_SAFE(object, &space->objects, link)
        buffer_adopt(object);

    struct member *member;
    TAILQ_FOREACH(member, &space->members, link) {
        int result = member_resume_watch(member, failure);
        if (result < 0)
            return result;
    }
    if (space_fault(space) && space_fault(space)->code != SHMSYNC_ECLOSED)
        history_add(space, HISTORY_SPACE, NULL, space_fault(space));
    space_settle(space);
    TAILQ_FOREACH(member, &space->members, link)
        handles_review(member);

    LIST_EACH_SAFE(object, &space->objects, link) {
        buffer_review(object);
        lifetime_review(object);
    }
    space_wake_all(space);
    space_tidy(space);
    return 0;
}

static int check_version(const struct shm_file *file, struct failure *failure)
{
    return strcmp(file->part, PART_CATALOG) == 0 ? store_check_version(file->space, failure) : 0;
}

static int adopt_space(const struct shm_file *file, struct failure *failure)
{
    if (strcmp(file->part, PART_CATALOG) != 0)
        return 0;

    struct space *space = space_new();
    if (!space)
        return out_of_memory(failure);

    int result = store_adopt(&space->store, file->space, failure);
    if (result == 0)
        result = index_space(space, failure);
    if (result == 0)
        result = forget_departed(space, failure);
    if (result == 0) {
        space_charge(space);
        return repair_space(space, failure);
    }

    bool hopeless = result == SHMSYNC_ENOENT;
    if (hopeless)
        log_line(LOG_ERR, "removing a space that cannot be adopted: %s", failure->message);
    space_free(space, hopeless);
    return hopeless ? 0 : result;
}

static int remove_if_stray(const struct shm_file *file, struct failure *failure)
{
    const struct space *space = space_find_by_id(file->space);
    bool region = strcmp(file->part, PART_CATALOG) == 0 || strcmp(file->part, PART_ARENA) == 0;

    (void)failure;
    if (!space || !(region || member_owns_file(space, file->part)))
        shm_remove_of(file);
    return 0;
}

int adopt_spaces(struct failure *failure)
{
    int result = shm_files_visit(true, check_version, failure);
    if (result == 0)
        result = shm_files_visit(true, adopt_space, failure);
    return result < 0 ? result : shm_files_visit(true, remove_if_stray, failure);
}

static int stop_at_once(const struct shm_file *file, struct failure *failure)
{
    (void)file, (void)failure;
    return 1;
}

bool adopt_has_work(void)
{
    struct failure failure;
    return shm_files_visit(true, stop_at_once, &failure) > 0;
}
