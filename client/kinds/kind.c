#include "client/kinds/kind.h"

#define ROW(NAME, name) [KIND_##NAME] = &name##_calls,
static const struct kind_calls *const kinds[KIND_LIMIT] = {KINDS(ROW)};

int kind_open(shmsync_space *space, const struct open_request *open, void *out)
{
    if (!kind_name(open->kind))
        return FAIL(SHMSYNC_EINVAL, "there is no kind %u", open->kind);
    return kinds[open->kind]->open(space, open, out);
}

int kind_start(struct handle *handle, uint32_t goal, uint64_t target, shmsync_poller *poller,
               uint64_t tag)
{
    int result = handle_check(handle);
    if (result < 0)
        return result;
    if (goal >= GOAL_LIMIT || !kinds[handle->kind]->start[goal])
        return FAIL(SHMSYNC_EINVAL, "%s '%s' has no such wait", handle_kind(handle),
                    handle_name(handle));
    return kinds[handle->kind]->start[goal](handle, target, poller, tag);
}

void kind_close(void *handle)
{
    if (handle)
        kinds[((struct handle *)handle)->kind]->close(handle);
}
