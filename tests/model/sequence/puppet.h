/* Real members, each a process that takes one step at a time when told to. */
#pragma once

#include "tests/model/sequence/step.h"

/*
 * Takes the step in the space of that name. A member's process starts with its attach, and has been
 * reaped when its last step returns.
 */
struct outcome puppets_take(const char *name, const struct step *step);
