/*
 * Children that a launcher expects. Each is a member record that waits for its label to attach, and
 * a pidfd. The pidfd is lost with the daemon, and the launcher's library then sends it again.
 */
#pragma once

#include "daemon/model/member.h"

/* Sets `*ref` to the expectation's record, or to 0 if the child has attached. Takes `*pidfd`. */
int expectation_add(const struct receipt *receipt, const struct wire_request *request, int *pidfd,
                    uint32_t *ref, struct failure *failure);

/* Watches an expected child, unless it is watched already. Takes `*pidfd` if so. */
int expectation_watch(struct member *child, int *pidfd, struct failure *failure);

/* The expectation that a joining member fulfils, or NULL. */
struct member *expectation_met_by(const struct member *member);

/* Frees an expectation. */
void expectation_free(struct member *child);
