/* Faults on other hosts, which a bridge brings in. The daemon knows nothing else of those hosts. */
#pragma once

#include "daemon/model/member.h"

/* Serves WIRE_FOREIGN. */
int foreign_fault(const struct receipt *receipt, const struct wire_request *request, uint32_t *ref,
                  struct failure *failure);
