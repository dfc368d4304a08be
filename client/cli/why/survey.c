/*
 * A space's objects come before its waits, so it is not yet known which of them will matter. The
 * first ones are all kept until it is, and of the rest those that have stalls. If one that was
 * dropped does matter, that space is read once more, knowing what to keep.
 */
#include "client/cli/why/survey.h"

#include <string.h>

#include "client/cli/report/kinds.h"
#include "client/cli/report/report.h"
#include "client/cli/why/older.h"

/* How many objects and handles are kept unasked in one space. Each takes about 1 KiB. */
#define ALLOWANCE 2048

#define SPACES ".result.spaces"
#define OBJECTS SPACES ".objects"

struct sifting {
    struct survey *survey;
    struct list incomplete; /* the spaces to read again */

    /* Of the space that is being read. */
    uint64_t weight;
    bool dropped_held;
};

static bool is_held(const cJSON *object)
{
    AUTO_LIST struct list holders = object_holders(object);
    return holders.count;
}

static bool matters(const cJSON *object, const struct index *waits)
{
    return json_has(object, "stalls") || index_find(waits, json_number(object, "id")) ||
           is_held(object) || json_has(object, "elsewhere");
}

static void objects_trim(cJSON *space)
{
    AUTO_INDEX struct index waits = json_index(space, "waits", "object_id");
    cJSON *objects = cJSON_GetObjectItemCaseSensitive(space, "objects");

    for (cJSON *object = objects ? objects->child : NULL, *next; object; object = next) {
        next = object->next;
        if (!matters(object, &waits))
            cJSON_Delete(cJSON_DetachItemViaPointer(objects, object));
    }
}

static bool has_every_waited_object(const cJSON *space)
{
    AUTO_INDEX struct index objects = json_index(space, "objects", "id");
    const cJSON *waits = json_item(space, "waits");
    const cJSON *wait;

    cJSON_ArrayForEach(wait, waits) {
        if (!index_find(&objects, json_number(wait, "object_id")))
            return false;
    }
    return true;
}

static bool object_sift(struct sifting *sifting, const cJSON *object)
{
    const struct survey *survey = sifting->survey;

    if (survey->see_object)
        survey->see_object(survey->context, object);
    sifting->weight += 1 + json_number(object, "handles");
    if (sifting->weight <= ALLOWANCE || json_has(object, "stalls"))
        return true;
    sifting->dropped_held |= is_held(object) || json_has(object, "elsewhere");
    return false;
}

bool survey_keeps(const cJSON *space)
{
    return json_length(space, "waits") || space_longest_wait(space) || json_has(space, "fault");
}

static bool space_sift(struct sifting *sifting, cJSON *space)
{
    struct survey *survey = sifting->survey;
    bool waited_in = survey_keeps(space) || (survey->keeps_bridged && json_flag(space, "bridged"));

    survey->spaces++;
    if (survey->see_space)
        survey->see_space(survey->context, space);
    if (waited_in) {
        objects_trim(space);
        if (sifting->weight > ALLOWANCE &&
            (sifting->dropped_held || !has_every_waited_object(space)))
            list_add(&sifting->incomplete, space);
    }
    sifting->weight = 0;
    sifting->dropped_held = false;
    return waited_in;
}

static bool first_keeps(void *sifting, const char *path, cJSON *item)
{
    if (strcmp(path, OBJECTS) == 0)
        return object_sift(sifting, item);
    return strcmp(path, SPACES) != 0 || space_sift(sifting, item);
}

static bool second_keeps(void *waits, const char *path, cJSON *item)
{
    return strcmp(path, OBJECTS) != 0 || matters(item, waits);
}

static int status_sift(struct survey *survey, struct query *query, const cJSON *filters,
                       struct sieve sieve, cJSON **status)
{
    int result = query_sift(query, "status", filters, &sieve, status);
    survey->blur = MAX(survey->blur, query->took);
    return result;
}

/* Replaces the space's contents. If it has gone meanwhile, nobody waits in it. */
static int space_read_again(struct survey *survey, struct query *query, cJSON *space)
{
    AUTO_INDEX struct index waits = json_index(space, "waits", "object_id");
    AUTO_JSON cJSON *filters = cJSON_CreateObject();
    AUTO_JSON cJSON *status = NULL;

    json_add_text(filters, "space", json_text(space, "name"));
    json_add_copy(filters, space, "uid");
    json_add_copy(filters, space, "shared");
    int result = status_sift(survey, query, filters, (struct sieve){second_keeps, &waits}, &status);

    cJSON *again = cJSON_GetArrayItem(json_item(status, "spaces"), 0);
    if (again) {
        cJSON *first_reading = space->child;
        space->child = again->child;
        again->child = first_reading;
    } else {
        cJSON_DeleteItemFromObjectCaseSensitive(space, "waits");
        cJSON_DeleteItemFromObjectCaseSensitive(space, "members");
    }
    return result;
}

int survey_take(struct survey *survey, struct query *query, const struct arguments *arguments)
{
    AUTO_JSON cJSON *filters = query_filters(arguments);
    struct sifting sifting = {.survey = survey};

    int result =
        status_sift(survey, query, filters, (struct sieve){first_keeps, &sifting}, &survey->status);
    for (size_t i = 0; i < sifting.incomplete.count && result == 0; i++)
        result = space_read_again(survey, query, sifting.incomplete.items[i]);
    list_clear(&sifting.incomplete);

    const cJSON *spaces = json_item(survey->status, "spaces");
    cJSON *space;
    cJSON_ArrayForEach(space, spaces)
        older_status_complete(space);
    return result;
}
