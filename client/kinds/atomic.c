#include "client/kinds/kind.h"

struct shmsync_atomic {
    struct handle handle;
};

static struct handle *handle_of(shmsync_atomic *atomic)
{
    return (struct handle *)atomic;
}

static _Atomic uint64_t *word_of(shmsync_atomic *atomic)
{
    struct object_cell *cell = atomic->handle.cell;
    return &cell->state;
}

static void report(uint64_t *previous, uint64_t value)
{
    if (previous)
        *previous = value;
}

static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    return handle_open(space, open, sizeof(shmsync_atomic), out);
}

int shmsync_atomic_open(shmsync_space *space, const char *name, uint32_t flags,
                        shmsync_atomic **out)
{
    struct open_request open = {.kind = KIND_ATOMIC, .name = name, .flags = flags};
    return open_as(space, &open, out);
}

void shmsync_atomic_close(shmsync_atomic *atomic)
{
    handle_close(handle_of(atomic));
}

int shmsync_atomic_load(shmsync_atomic *atomic, uint64_t *value)
{
    int result = value ? handle_check(handle_of(atomic)) : fail_null("the place for the value");
    if (result == 0)
        *value = atomic_load(word_of(atomic));
    return result;
}

int shmsync_atomic_store(shmsync_atomic *atomic, uint64_t value)
{
    return shmsync_atomic_exchange(atomic, value, NULL);
}

int shmsync_atomic_add(shmsync_atomic *atomic, uint64_t n, uint64_t *previous)
{
    int result = handle_check(handle_of(atomic));
    if (result == 0)
        report(previous, atomic_fetch_add(word_of(atomic), n));
    return result;
}

int shmsync_atomic_exchange(shmsync_atomic *atomic, uint64_t value, uint64_t *previous)
{
    int result = handle_check(handle_of(atomic));
    if (result == 0)
        report(previous, atomic_exchange(word_of(atomic), value));
    return result;
}

int shmsync_atomic_compare_exchange(shmsync_atomic *atomic, uint64_t *expected, uint64_t desired)
{
    int result = expected ? handle_check(handle_of(atomic)) : fail_null("the expected value");
    return result < 0 ? result : atomic_compare_exchange_strong(word_of(atomic), expected, desired);
}

const struct kind_calls atomic_calls = {.open = open_as, .close = handle_close};
