/* Holding the daemon's `status` against the model. */
#pragma once

#include "tests/model/sequence/step.h"

/*
 * Returns true when the daemon has caught up with the model. If it does not, this prints how they
 * differ.
 */
bool compare_with_status(void);
