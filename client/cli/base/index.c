#include "client/cli/base/index.h"

struct index index_make(size_t capacity)
{
    return (struct index){.slots = memory_allocate(MAX(capacity, 1) * sizeof(struct slot))};
}

void index_add(struct index *index, uint64_t id, const void *item)
{
    index->slots[index->count++] = (struct slot){id, (void *)item};
}

static int slot_compare(const void *a, const void *b)
{
    return COMPARE(((const struct slot *)a)->id, ((const struct slot *)b)->id);
}

void index_sort(struct index *index)
{
    qsort(index->slots, index->count, sizeof(struct slot), slot_compare);
}

void *index_find(const struct index *index, uint64_t id)
{
    const struct slot *slot = bsearch(&(struct slot){.id = id}, index->slots, index->count,
                                      sizeof(struct slot), slot_compare);
    return slot ? slot->item : NULL;
}

void index_free(struct index *index)
{
    free(index->slots);
}
