/* The parts of a solved graph, in words. None of these ends its line. */
#pragma once

#include "client/cli/base/page.h"
#include "client/cli/why/graph.h"

/* "rank2 (pid 4711, stopped)" */
void member_describe(struct page *page, const void *item);

/* "rank0 and rank1 have waited 42 s at barrier step for rank2 (pid 4711, stopped), which ..." */
void stall_describe(struct page *page, const struct stall *stall);

/* "rank2 (pid 4711) is stopped." */
void root_describe(struct page *page, const struct root *root);

/* Lists items as "a, b and c", or as "a, b and 98 more". */
void series_describe(struct page *page, const struct list *items, const char *conjunction,
                     void (*describe)(struct page *page, const void *item));

/* Sets `opened[rank]` for each rank of a barrier that somebody has open. Returns how many exist. */
size_t barrier_find_opened(const cJSON *barrier, bool opened[SHMSYNC_GROUP_MAX]);
