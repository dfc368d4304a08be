#include "client/kinds/kind.h"
#include "shmsync_tally.h"

struct shmsync_tally {
    struct handle handle;
};

static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    return handle_open(space, open, sizeof(shmsync_tally), out);
}

int shmsync_tally_open(shmsync_space *space, const char *name, uint32_t flags, shmsync_tally **out)
{
    struct open_request open = {.kind = KIND_TALLY, .name = name, .flags = flags};
    return open_as(space, &open, out);
}

void shmsync_tally_close(shmsync_tally *tally)
{
    handle_close((struct handle *)tally);
}

int shmsync_tally_mark(shmsync_tally *tally)
{
    struct object_cell *cell = tally->handle.cell;
    int result = handle_check(&tally->handle);
    return result < 0 ? result : (int)atomic_fetch_add(&cell->state, 1) + 1;
}

const struct kind_calls tally_calls = {.open = open_as, .close = handle_close};
