/* A daemon that a client starts: it goes to the background, and leaves when nobody needs it. */
#pragma once

#include "shm/failure.h"

/*
 * Goes on in a child that holds nothing of its starter's but standard error. The parent exits once
 * the child has called demand_serve() or has ended.
 */
int demand_detach(struct failure *failure);

/* Lets go of the starter, and stops the loop when there has been no space for `linger`. */
void demand_serve(int64_t linger);
