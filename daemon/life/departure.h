/* A member's end, in two steps: what depends on it breaks, and later what it owned passes on. */
#pragma once

#include "daemon/model/member.h"

void members_init(void);

/* Starts to watch for its end. */
int member_watch(struct member *member, struct failure *failure);

/* Takes up an adopted member: watches it again, and finishes a repair that was cut short. */
int member_resume_watch(struct member *member, struct failure *failure);

/* Call it first: ends the vital member whose end the others have been told of, if there is one. */
void members_heed_patrol(struct space *space);

/* Ends the member if its life word says so. This frees nothing. */
void member_catch_up(struct member *member);

/* Hands over what ended members owned, if they are gone. This may free members and objects. */
void members_free_gone(struct space *space);

/* Its connection closed, which ends it only if it had not joined. */
void member_disconnected(struct member *member);
