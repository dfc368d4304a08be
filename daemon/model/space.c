#include "daemon/model/space.h"

#include <malloc.h>
#include <search.h>
#include <string.h>

#include "daemon/config/quota.h"
#include "daemon/model/handle.h"
#include "daemon/model/notice.h"

#define WORTH_TRIMMING ((size_t)256 << 10) /* a catalog whose index is worth giving back */

struct space_list spaces;

/* tsearch() trees */
static void *spaces_by_name;
static void *spaces_by_id;

static int name_compare(const void *left, const void *right)
{
    const struct space_key *a = left;
    const struct space_key *b = right;
    return a->owner == b->owner ? strcmp(a->name, b->name) : COMPARE(a->owner, b->owner);
}

static int id_compare(const void *left, const void *right)
{
    return COMPARE(((const struct space_key *)left)->id, ((const struct space_key *)right)->id);
}

struct space *space_find(uint32_t owner, const char *name)
{
    struct space **found =
        tfind(&(struct space_key){.owner = owner, .name = name}, &spaces_by_name, name_compare);
    return found ? *found : NULL;
}

struct space *space_find_by_id(uint64_t id)
{
    struct space **found = tfind(&(struct space_key){.id = id}, &spaces_by_id, id_compare);
    return found ? *found : NULL;
}

struct space *space_after(uint64_t id, uint64_t number)
{
    struct space *space = number ? space_find_by_id(id) : NULL;

    /* Only between two parts can the last one have gone. */
    space = space ? LIST_NEXT(space, link) : LIST_FIRST(&spaces);
    while (space && number && space->number >= number)
        space = LIST_NEXT(space, link);
    return space;
}

static void space_unindex(struct space *space)
{
    tdelete(space, &spaces_by_id, id_compare);
    if (space_find(space->key.owner, space->key.name) == space)
        tdelete(space, &spaces_by_name, name_compare);
}

struct space *space_new(void)
{
    static uint64_t last_number;
    struct space *space = calloc(1, sizeof(*space));
    if (!space)
        return NULL;

    space->number = ++last_number;
    TAILQ_INIT(&space->members);
    TAILQ_INIT(&space->expected);
    TAILQ_INIT(&space->departed);
    LIST_INSERT_HEAD(&spaces, space, link);
    return space;
}

int space_index(struct space *space, struct failure *failure)
{
    space->key =
        (struct space_key){space->store.id, space->store.catalog->owner, space_name(space)};
    if (!tsearch(space, &spaces_by_id, id_compare) ||
        !tsearch(space, &spaces_by_name, name_compare)) {
        space_unindex(space);
        return failure_set_errno(failure, ENOMEM, "cannot add space '%s'", space_name(space));
    }
    quota_charge(space->store.catalog->creator, QUOTA_SPACES, 1);
    quota_charge(space->store.catalog->creator, QUOTA_SHM_BYTES, store_bytes(&space->store));
    tally_resume(&space->tally, space->store.catalog);
    space->indexed = true;
    return 0;
}

int space_create(uint32_t owner, uint32_t creator, const char *name, struct space **out,
                 struct failure *failure)
{
    int result = quota_check(creator, QUOTA_SPACES, 1, failure);
    if (result < 0)
        return result;
    struct space *space = space_new();
    if (!space)
        return failure_set_errno(failure, ENOMEM, "cannot create space '%s'", name);

    result = store_create(&space->store, owner, creator, name, failure);
    if (result == 0)
        result = space_index(space, failure);
    if (result < 0) {
        space_free(space, true);
        return result;
    }
    notice_of_space(NOTICE_SPACE_CREATED, space, NULL);
    *out = space;
    return 0;
}

void space_free(struct space *space, bool remove)
{
    if (space->indexed) {
        space_unindex(space);
        quota_refund(space->store.catalog->creator, QUOTA_SPACES, 1);
        quota_refund(space->store.catalog->creator, QUOTA_SHM_BYTES, store_bytes(&space->store));
        notice_of_space(NOTICE_SPACE_REMOVED, space, NULL);
    }
    objects_free(space);
    members_free(space, remove);
    if (space->indexed)
        tally_put_aside(&space->tally, space->store.catalog);
    bool large = space->store.catalog_region.size >= WORTH_TRIMMING;
    store_close(&space->store, remove);
    LIST_REMOVE(space, link);
    free(space);
    if (large)
        malloc_trim(0);
}

const shmsync_fault *space_fault(const struct space *space)
{
    const struct catalog_header *catalog = space->store.catalog;
    return catalog->ended_epoch == catalog->epoch ? &catalog->ends[catalog->epoch % 2] : NULL;
}
