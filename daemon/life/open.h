/* Opening an object: joining it, creating it, or replacing a broken one with its successor. */
#pragma once

#include "daemon/model/member.h"

/* Sets `*ref` to the new handle. A refusal changes nothing. */
int open_object(const struct receipt *receipt, const struct wire_request *request, uint32_t *ref,
                struct failure *failure);
