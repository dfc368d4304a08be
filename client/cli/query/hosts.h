/* Asking the other hosts of a space's cluster, through its bridge. */
#pragma once

#include "client/cli/query/query.h"

#define BRIDGE_LABEL "shmsync-bridge" /* and the name of its queue */

/* It also starts the name of the doctor's space, which no bridge takes. */
#define DOCTOR_LABEL "shmsync-doctor"

/* How long the other hosts have to answer. */
#define HOSTS_PATIENCE (2 * SECOND)

int hosts_queue_open(shmsync_space *space, bool as_worker, shmsync_queue **queue);

/*
 * Returns an array with an entry for each host; docs/cluster.md has the fields. Without a `since`
 * the question is for a status. If the bridge does not answer, this sets `failure` and returns
 * NULL.
 */
cJSON *hosts_ask(const struct arguments *arguments, const char *space, const cJSON *question,
                 struct failure *failure);

/* Adds `hosts`, or else `hosts_error`, to each space of a status that is bridged. */
void hosts_add(const struct arguments *arguments, cJSON *status);
