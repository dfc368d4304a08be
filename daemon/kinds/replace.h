/*
 * Replacing a once's value.
 *
 * There is room for one value, so a writer that died half-way would leave none, and the next caller
 * would initialise it afresh. The daemon therefore writes it, as an attempt of the caller's handle:
 * the caller's death cannot cut that short, and after the daemon's the request is sent again.
 */
#pragma once

#include "daemon/model/member.h"

/* `fd` holds the value, and is lent. Sets `*ref` if it was replaced. It is safe to repeat. */
int replace_value(const struct receipt *receipt, const struct wire_request *request, int fd,
                  uint32_t *ref, struct failure *failure);

/*
 * Ends a replacement that a killed daemon began, and that its caller will not ask for again. Unless
 * it was committed its value may be half written, and the once is left empty.
 */
void replace_abandon(const struct member *member, bool committed);
