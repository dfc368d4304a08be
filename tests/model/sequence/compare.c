/* Both sides are written as the same lines of text, which also serve to show a difference. */
#include "tests/model/sequence/compare.h"

#include "tests/model/sequence/model.h"
#include "tests/support/test.h"

#define PATIENCE (30 * SECOND)

/* What both sides know of an object that has a name. */
struct summary {
    const char *kind;
    const char *lifetime;
    size_t handles;
    uint64_t
        number; /* its value, its rounds, the permits that are held, its attempt or what was sent */
    uint64_t queued;
    uint64_t used;
    bool lacks_memory; /* a new daemon has yet to get it from those who have it open */
    struct fault fault;
};

struct picture {
    size_t members;
    size_t lock_files; /* which last until a member is wholly gone, and has passed on all it had */
    struct fault end;
    struct summary objects[NAMES];
};

static uint64_t model_number(const struct object *object)
{
    uint64_t held = 0;

    EACH(possession, object->possessions)
        held += possession->owner != NULL;
    return object->kind == LOCK      ? held
           : object->kind == ONCE    ? object->attempt
           : object->kind == BARRIER ? object->value / object->size
                                     : object->value;
}

static uint64_t jobs_count(const struct object *object, enum job_state state)
{
    uint64_t count = 0;
    EACH(job, object->queue.jobs)
        count += job->state == state;
    return count;
}

static struct picture model_picture(void)
{
    struct picture picture = {
        .members = model_member_count(), .lock_files = model_member_count(), .end = model.end};

    EACH(object, model.objects) {
        if (!object->named)
            continue;
        picture.objects[object->name] = (struct summary){
            .kind = kind_names[object->kind],
            .lifetime = object->lifetime == SHMSYNC_PERSIST ? "persistent"
                        : object->lifetime                  ? "transient"
                                                            : "space",
            .handles = object_handle_count(object),
            .number = model_number(object),
            .queued = jobs_count(object, WAITING),
            .used = QUEUE_SLOTS - jobs_count(object, VACANT),
            .fault = object->fault,
        };
    }
    return picture;
}

static const char *text_at(const cJSON *entry, const char *key)
{
    return cJSON_GetStringValue(cJSON_GetObjectItem(entry, key));
}

static uint64_t number_at(const cJSON *entry, const char *key)
{
    const cJSON *number = cJSON_GetObjectItem(entry, key);
    return number ? (uint64_t)cJSON_GetNumberValue(number) : 0;
}

static struct fault fault_of(const cJSON *entry)
{
    const cJSON *fault = cJSON_GetObjectItem(entry, "fault");
    if (!fault)
        return (struct fault){0};

    const char *cause = text_at(fault, "cause");
    return (struct fault){
        .code = strcmp(cause, "died") == 0     ? SHMSYNC_EPEERDIED
                : strcmp(cause, "closed") == 0 ? SHMSYNC_ECLOSED
                                               : SHMSYNC_EABORTED,
        .culprit = (uint32_t)strtoul(text_at(fault, "label"), NULL, 10),
    };
}

/* It points into `space`, which may be NULL. */
static struct picture real_picture(const cJSON *space)
{
    const cJSON *objects = cJSON_GetObjectItem(space, "objects");
    const cJSON *object;
    struct picture picture = {
        .members = (size_t)cJSON_GetArraySize(cJSON_GetObjectItem(space, "members")),
        .end = fault_of(space),
    };

    cJSON_ArrayForEach(object, objects) {
        if (cJSON_IsTrue(cJSON_GetObjectItem(object, "unlinked")))
            continue;
        picture.objects[text_at(object, "name")[0] - object_names[0][0]] = (struct summary){
            .kind = text_at(object, "kind"),
            .lifetime = text_at(object, "lifetime"),
            .handles = number_at(object, "handles"),
            .number = number_at(object, "value") + number_at(object, "rounds") +
                      number_at(object, "held") + number_at(object, "attempt") +
                      number_at(object, "sent") +
                      (bool)cJSON_IsTrue(cJSON_GetObjectItem(object, "set")),
            .queued = number_at(object, "queued"),
            .used = number_at(object, "used"),
            .lacks_memory =
                number_at(object, "handles") && cJSON_IsNull(cJSON_GetObjectItem(object, "memory")),
            .fault = fault_of(object),
        };
    }
    return picture;
}

/* The caller frees it. */
static char *picture_text(const struct picture *picture)
{
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);

    CHECK(file);
    fprintf(file, "  %zu members, %zu lock files, end %d by %u\n", picture->members,
            picture->lock_files, picture->end.code, picture->end.culprit);
    EACH(object, picture->objects) {
        if (object->kind)
            fprintf(
                file, "  '%s': %s %s, %zu handles, at %lu, %lu of %lu queued, fault %d by %u%s\n",
                object_names[object - picture->objects], object->lifetime, object->kind,
                object->handles, object->number, object->queued, object->used, object->fault.code,
                object->fault.culprit, object->lacks_memory ? ", no memory" : "");
    }
    fclose(file);
    return text;
}

static char *real_text(void)
{
    size_t lock_files = rig_regions("member*", NULL);
    cJSON *reply = cJSON_Parse(status_text());
    const cJSON *spaces = cJSON_GetObjectItem(cJSON_GetObjectItem(reply, "result"), "spaces");

    CHECK(cJSON_IsArray(spaces) && cJSON_GetArraySize(spaces) <= 1);
    struct picture picture = real_picture(spaces->child);
    picture.lock_files = lock_files;
    char *text = picture_text(&picture);
    cJSON_Delete(reply);
    return text;
}

bool compare_with_status(void)
{
    int64_t deadline = clock_now() + PATIENCE;
    struct picture picture = model_picture();
    AUTO_FREE char *expected = picture_text(&picture);

    for (;; sched_yield()) {
        AUTO_FREE char *actual = real_text();
        if (strcmp(actual, expected) == 0)
            return true;
        if (clock_now() > deadline) {
            fprintf(stderr, "The model has:\n%sThe daemon has:\n%s", expected, actual);
            return false;
        }
    }
}
