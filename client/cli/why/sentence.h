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

/* The same in a list of roots: "rank2 (pid 4711)", or "a deadlock of ...". */
void rival_describe(struct page *page, const void *item);

/* Lists items as "a, b and c", or as "a, b and 98 more". */
void series_describe(struct page *page, const struct list *items, const char *conjunction,
                     void (*describe)(struct page *page, const void *item));

/* Prints a phrase of wording.h's, which may be NULL, with its blanks filled. */
void phrase_fill(struct page *page, const struct stall *stall, const char *phrase);

/* Sets `opened[rank]` for each rank or reader that has come. Returns how many there are. */
size_t ranks_find_opened(const cJSON *object, bool opened[SHMSYNC_GROUP_MAX]);
