/* What a member held, waited for and was doing when it died. */
#pragma once

#include "daemon/model/member.h"
#include "daemon/store/history.h"

/* Call it before anything of the member's is handed over. */
struct circumstances circumstances_of(const struct member *member);
