/*
 * The bridge that goes with the command of `shmsync run`.
 *
 * It has a lifeline of its own, as the private daemon does, and holds the daemon's. So even if
 * `shmsync run` is killed, the bridge serves until the command has ended, and the daemon until the
 * bridge has left.
 */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/cli/wrap/private.h"

struct escort {
    const struct arguments *arguments; /* NULL if the job is a cluster of one host */
    const char *dir;
    int lifeline;
    int bridge_end;
    pid_t pid; /* 0 if none runs */
};

/* Whether the options ask for a bridge. It exits if they make no sense. */
bool escort_is_wanted(const struct arguments *arguments);

/* Starts the first bridge, and returns whether it has joined. One of `signals` gives that up. */
bool escort_start(struct escort *escort, const struct arguments *arguments, const char *dir,
                  const sigset_t *signals);

/* Starts another, and does not wait for it. */
void escort_restart(struct escort *escort);

/* Call it once the command has been started, so that no later helper holds the lifeline. */
void escort_keep_lifeline(const struct escort *escort);

/* Says how the command has ended. A failure before it has used the cluster ends that. */
void escort_report(const struct escort *escort, pid_t command, int status);

/* Has the host leave its cluster, starting a bridge for that if need be. */
void escort_finish(struct escort *escort);
