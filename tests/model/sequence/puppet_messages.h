/* A real member's calls on channels and queues. */
#pragma once

#include "tests/model/sequence/step.h"

struct queue_user {
    shmsync_queue *handle;
    shmsync_call calls[AT_ONCE];
    shmsync_job jobs[AT_ONCE];
};

int puppet_open_channel(shmsync_space *space, const struct step *step, shmsync_channel **channel);
int puppet_open_queue(shmsync_space *space, const struct step *step, shmsync_queue **queue);

/* These fill in all of `outcome` but the result, which they return, and the culprit. */
int puppet_use_channel(shmsync_channel *channel, const struct step *step, struct outcome *outcome);
int puppet_use_queue(struct queue_user *user, const struct step *step, struct outcome *outcome);
