/* The stacks of the roots, from py-spy or eu-stack. */
#pragma once

#include "client/cli/why/graph.h"

/* Gives the members of the likeliest roots a `stack`, which may instead say why there is none. */
void stacks_add(const struct graph *graph);
