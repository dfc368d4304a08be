#include "daemon/life/adopt.h"

#include <string.h>

#include "daemon/base/log.h"
#include "daemon/kinds/kind.h"
#include "daemon/life/close.h"
#include "daemon/life/departure.h"
#include "daemon/life/ending.h"
#include "daemon/life/lifetime.h"
#include "daemon/model/deposit.h"
#include "daemon/store/fence.h"
#include "daemon/store/history.h"
#include "shm/patrol.h"

struct space_list spaces_aside;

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
    return member_hold_fence(member, failure);
}

static int index_object(struct space *space, struct object_record *record, struct failure *failure)
{
    const struct kind_rules *rules = kind_rules(record->kind);
    bool named = record->record.state == OBJECT_NAMED;

    if (record->record.state > OBJECT_EXPIRED || !rules || name_flaw(record->name) ||
        (rules->most && record->size > rules->most) ||
        record->record.cell_size != cell_size(record->kind, record->size) ||
        (named && object_find(space, record->name)))
        return damaged(failure);

    struct object *object = NULL;
    int result = object_new(space, record, &object, failure);
    if (!object)
        return result;
    if (named && !object_index_name(object))
        return out_of_memory(failure);
    member_blame(space, record->blame);
    return 0;
}

static int index_handle(struct space *space, struct handle_record *record, struct failure *failure)
{
    struct member *member = store_node(&space->store, record->member, RECORD_MEMBER);
    struct object *object = store_node(&space->store, record->object, RECORD_OBJECT);

    if (record->record.state > HANDLE_ENDED || !member || !object ||
        (member_state(member) != MEMBER_LIVE && member_state(member) != MEMBER_ENDED))
        return damaged(failure);

    struct handle *handle = malloc(sizeof(*handle));
    if (!handle)
        return out_of_memory(failure);
    *handle = (struct handle){.record = record, .member = member, .object = object};
    handle_index(handle);
    return handle_enter(handle) ? 0 : damaged(failure);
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
static int space_repair_or_free(struct space *space, struct failure *failure)
{
    LIST_EACH_SAFE(object, &space->objects, link)
        deposit_adopt(object);

    members_heed_patrol(space);
    struct member *member;
    TAILQ_FOREACH(member, &space->members, link) {
        int result = member_resume_watch(member, failure);
        if (result < 0)
            return result;
    }
    if (space_fault(space) && space_fault(space)->code != SHMSYNC_ECLOSED)
        history_add(space->store.catalog, HISTORY_SPACE, NULL, space_fault(space), NULL);
    space_catch_up(space);
    TAILQ_FOREACH(member, &space->members, link)
        handles_review(member);

    LIST_EACH_SAFE(object, &space->objects, link) {
        KIND_TELL(object, reconcile, object);
        lifetime_apply_or_free(object);
    }
    space_wake_all(space);
    space_tidy_or_free(space);
    return 0;
}

static int check_version(const struct shm_file *file, struct failure *failure)
{
    return strcmp(file->part, PART_CATALOG) == 0 ? store_check_version(file->space, failure) : 0;
}

/* ---- What a later release has stored ---- */

static bool has_unknown_kind(const struct store *store)
{
    for (const struct record *record = NULL; (record = store_next(store, record));) {
        if (record->type == RECORD_OBJECT && record->state != RECORD_FREE &&
            ((const struct object_record *)record)->kind >= KIND_LIMIT)
            return true;
    }
    return false;
}

static int refuse_aside(const struct space *space, struct failure *failure)
{
    char name[NAME_SIZE] = "";

    memcpy(name, space_name(space), SHMSYNC_NAME_MAX);
    return failure_set(
        failure, SHMSYNC_EPROTO,
        "space '%s' holds something that a later release added, so shmsyncd " SHMSYNC_VERSION
        " has left it untouched and cannot serve it; upgrade shmsyncd",
        name);
}

/* Its store stays open, which keeps other daemons from sweeping it up. */
static int space_set_aside(struct space *space, struct failure *failure)
{
    LIST_REMOVE(space, link);
    LIST_INSERT_HEAD(&spaces_aside, space, link);
    refuse_aside(space, failure);
    log_line(LOG_ERR, "%s", failure->message);
    return fence_hold(failure);
}

int adopt_check_name(uint32_t owner, const char *name, struct failure *failure)
{
    const struct space *space;
    LIST_FOREACH(space, &spaces_aside, link) {
        if (space->store.catalog->owner == owner && !strncmp(space_name(space), name, NAME_SIZE))
            return refuse_aside(space, failure);
    }
    return 0;
}

int adopt_check_id(uint64_t id, struct failure *failure)
{
    const struct space *space;
    LIST_FOREACH(space, &spaces_aside, link) {
        if (space->store.id == id)
            return refuse_aside(space, failure);
    }
    return 0;
}

/* ---- All spaces ---- */

static int adopt_space(const struct shm_file *file, struct failure *failure)
{
    if (strcmp(file->part, PART_CATALOG) != 0)
        return 0;

    struct space *space = space_new();
    if (!space)
        return out_of_memory(failure);

    int result = store_adopt(&space->store, file->space, failure);
    if (result == SHMSYNC_EPROTO || (result == 0 && has_unknown_kind(&space->store)))
        return space_set_aside(space, failure);
    if (result == 0)
        result = index_space(space, failure);
    if (result == 0)
        result = forget_departed(space, failure);
    if (result == 0)
        result = space_index(space, failure);
    if (result == 0)
        return space_repair_or_free(space, failure);

    bool hopeless = result == SHMSYNC_ENOENT;
    if (hopeless)
        log_line(LOG_ERR, "removing a space that cannot be adopted: %s", failure->message);
    space_free(space, hopeless);
    return hopeless ? 0 : result;
}

static int remove_if_unused(const struct shm_file *file, struct failure *failure)
{
    const struct space *space = space_find_by_id(file->space);
    bool region = strcmp(file->part, PART_CATALOG) == 0 || strcmp(file->part, PART_ARENA) == 0;

    if (space ? !region && !member_owns_file(space, file->part)
              : adopt_check_id(file->space, failure) == 0)
        shm_remove_of(file);
    return 0;
}

int adopt_spaces(struct failure *failure)
{
    fence_hold_as_found();
    int result = shm_files_visit(true, check_version, failure);
    if (result == 0)
        result = shm_files_visit(true, adopt_space, failure);
    if (result < 0)
        return result;
    fence_drop();
    return shm_files_visit(true, remove_if_unused, failure);
}

void adopt_recall_members(void)
{
    struct space *space;
    LIST_FOREACH(space, &spaces, link)
        patrol_dismiss(&space->store.arena->patrol);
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
