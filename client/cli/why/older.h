/* Reading the status of shmsyncd 0.1, which has neither causes nor stalls. */
#pragma once

#include "client/cli/base/json.h"

/*
 * Works out the `cause` of each wait, and the `stalls` of its object, where they are missing. Later
 * daemons leave out stalls too, for a wait that began after they had written its object.
 */
void older_status_complete(cJSON *space);
