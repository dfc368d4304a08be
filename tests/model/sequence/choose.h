/* Drawing the steps. */
#pragma once

#include "tests/model/sequence/step.h"

/* The same seed gives the same steps. */
void choose_seed(uint64_t seed);

/* One that can be taken in the model's present state, although it may well fail. */
struct step choose_step(void);
