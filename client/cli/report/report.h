/* The result of the `status` method, as tables. */
#pragma once

#include "client/cli/base/json.h"
#include "client/cli/base/page.h"

void report_print(struct page *page, const cJSON *status);

/* For one screen: the last few faults, and then the spaces by their longest wait. */
void report_print_trouble_first(struct page *page, const cJSON *status);

/* Orders spaces by name, and those of one name by owner. */
int space_compare(const void *a, const void *b);

/* Orders members, and mentions of them, by label. */
int member_compare(const void *a, const void *b);

/* "Space job (uid 1000)", and how it ended if it has. */
void space_print_title(struct page *page, const cJSON *space);

/* Of its waits that are not idle, and of its `doing` spans that name peers; or 0. */
uint64_t space_longest_wait(const cJSON *space);

/* A fault's message, with what the dead member was doing and held. The caller frees it. */
char *fault_story(const cJSON *fault);
