#include "client/cli/base/index.h"

struct index index_make(size_t capacity)
{
    return (struct index){.pairs = memory_allocate(MAX(capacity, 1) * sizeof(struct pair))};
}

void index_add(struct index *index, uint64_t id, const void *item)
{
    index->pairs[index->count++] = (struct pair){id, (void *)item};
}

static int pair_compare(const void *a, const void *b)
{
    return COMPARE(((const struct pair *)a)->id, ((const struct pair *)b)->id);
}

void index_sort(struct index *index)
{
    qsort(index->pairs, index->count, sizeof(struct pair), pair_compare);
}

void *index_find(const struct index *index, uint64_t id)
{
    const struct pair *pair = bsearch(&(struct pair){.id = id}, index->pairs, index->count,
                                      sizeof(struct pair), pair_compare);
    return pair ? pair->item : NULL;
}

void index_free(struct index *index)
{
    free(index->pairs);
}
