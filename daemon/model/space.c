#include "daemon/model/space.h"

#include <malloc.h>
#include <string.h>

#include "daemon/config/quota.h"
#include "daemon/model/handle.h"
#include "daemon/model/notice.h"

#define WORTH_TRIMMING ((size_t)256 << 10) /* a catalog whose index is worth giving back */

struct space_list spaces;

struct space *space_find(uint32_t owner, const char *name)
{
    struct space *space;
    LIST_FOREACH(space, &spaces, link) {
        if (space->store.catalog->owner == owner && strcmp(space_name(space), name) == 0)
            break;
    }
    return space;
}

struct space *space_find_by_id(uint64_t id)
{
    struct space *space;
    LIST_FOREACH(space, &spaces, link) {
        if (space->store.id == id)
            break;
    }
    return space;
}

struct space *space_new(void)
{
    struct space *space = calloc(1, sizeof(*space));
    if (!space)
        return NULL;

    TAILQ_INIT(&space->members);
    TAILQ_INIT(&space->expected);
    TAILQ_INIT(&space->departed);
    LIST_INSERT_HEAD(&spaces, space, link);
    return space;
}

void space_charge(struct space *space)
{
    quota_charge(space->store.catalog->creator, QUOTA_SPACES, 1);
    quota_charge(space->store.catalog->creator, QUOTA_SHM_BYTES, store_bytes(&space->store));
    space->charged = true;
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
    if (result < 0) {
        space_free(space, true);
        return result;
    }
    space_charge(space);
    notice_of_space(NOTICE_SPACE_CREATED, space, NULL);
    *out = space;
    return 0;
}

void space_free(struct space *space, bool remove)
{
    if (space->charged) {
        quota_refund(space->store.catalog->creator, QUOTA_SPACES, 1);
        quota_refund(space->store.catalog->creator, QUOTA_SHM_BYTES, store_bytes(&space->store));
        notice_of_space(NOTICE_SPACE_REMOVED, space, NULL);
    }
    objects_free(space);
    members_free(space, remove);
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
