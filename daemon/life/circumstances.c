#include "daemon/life/circumstances.h"

#include "daemon/kinds/kind.h"
#include "daemon/model/recording.h"

static void item_begin(char list[NAME_SIZE])
{
    text_append(list, NAME_SIZE, list[0] ? ", " : "");
}

static void object_add(char list[NAME_SIZE], const struct object *object, uint64_t job)
{
    item_begin(list);
    if (job)
        text_append(list, NAME_SIZE, "job %lu of ", job);
    text_append(list, NAME_SIZE, "%s %s", kind_name(object->record->kind), object->name);
}

static int start_compare(const void *left, const void *right)
{
    return COMPARE(((const struct span_row *)left)->span.start,
                   ((const struct span_row *)right)->span.start);
}

struct circumstances circumstances_of(const struct member *member)
{
    struct circumstances found = {0};
    const struct handle *handle;
    struct open_spans open;

    LIST_FOREACH(handle, &member->handles, member_link) {
        const struct object *object = handle->object;
        struct handle_cell *note = handle_cell(handle);
        uint64_t job = kind_of(object)->job ? kind_of(object)->job(handle) : 0;

        if (job || KIND_ASK(object, owns, handle))
            object_add(found.held, object, job);
        if (atomic_load(&note->waiters))
            object_add(found.waited_for, object,
                       atomic_load(&note->goal) == GOAL_REPLY ? atomic_load(&note->target) : 0);
    }

    open.member = NULL;
    recording_read_open(member, &open);
    qsort(open.rows, open.count, sizeof(*open.rows), start_compare);
    for (size_t i = 0; i < open.count; i++) {
        if (open.rows[i].row.span.type == SPAN_DOING) {
            item_begin(found.doing);
            text_append(found.doing, NAME_SIZE, "%s", open.rows[i].row.span.text);
        }
    }
    return found;
}
