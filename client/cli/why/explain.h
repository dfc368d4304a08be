/* The three forms in which `why` prints a solved graph. */
#pragma once

#include "client/cli/why/sentence.h"

void explain_in_words(struct page *page, const struct graph *graph);

/* Appends the space to an array. */
void explain_in_json(cJSON *spaces, const struct graph *graph);

/* Prints the space as one cluster of a digraph, whose `number` no other may have. */
void explain_in_dot(FILE *file, const struct graph *graph, size_t number);
