#include "shm/kinds.h"

#include "shm/wake.h"

#define ROW(NAME, name) [KIND_##NAME] = {#name, &name##_rules},
static const struct {
    const char *name;
    const struct kind_rules *rules;
} kinds[KIND_LIMIT] = {KINDS(ROW)};

const struct kind_rules *kind_rules(uint32_t kind)
{
    return kind < KIND_LIMIT ? kinds[kind].rules : NULL;
}

const char *kind_name(uint32_t kind)
{
    return kind < KIND_LIMIT ? kinds[kind].name : NULL;
}

bool kind_watches(uint32_t kind, uint32_t flags, uint32_t size)
{
    const struct kind_rules *rules = kind_rules(kind);
    return rules && rules->is_watched && rules->is_watched(flags, size);
}

bool kind_is_passive(uint32_t kind, uint32_t flags)
{
    const struct kind_rules *rules = kind_rules(kind);
    return rules && rules->is_passive && rules->is_passive(flags);
}

void kind_complete_open(struct wire_request *open)
{
    const struct kind_rules *rules = kind_rules(open->kind);

    open->size = open->size ?: rules->usual;
    for (size_t i = 0; i < TERM_COUNT; i++)
        open->terms[i] =
            open->size && rules->terms[i].name ? open->terms[i] ?: rules->terms[i].usual : 0;
}

void cell_wake(const struct catalog_header *catalog, struct arena_header *arena,
               const struct object_record *object)
{
    const struct kind_rules *rules = kind_rules(object->kind);
    void *cell = arena_at(arena, &object->record);

    wake_notify(catalog, arena, cell);
    if (rules && rules->wake)
        rules->wake(catalog, arena, cell, object->size);
}

uint32_t cell_size(enum object_kind kind, uint32_t size)
{
    return (uint32_t)ROUND_UP(kinds[kind].rules->cell_size(size), CELL_ALIGN);
}

size_t cell_size_of_array(uint32_t words)
{
    size_t size = CACHE_LINE;
    while (size < words * sizeof(uint64_t))
        size *= 2;
    return sizeof(struct object_cell) + size;
}

void cell_release(const struct catalog_header *catalog, struct arena_header *arena,
                  const struct object_record *object, uint32_t handle, uint64_t blame)
{
    const struct kind_rules *rules = kinds[object->kind].rules;
    void *cell = arena_at(arena, &object->record);

    if (rules->release && rules->release(cell, object->size, handle, blame))
        wake_notify(catalog, arena, cell);
}
