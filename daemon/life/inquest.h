/*
 * Completing the fault of a death whose signal or status the kernel could not tell at the mark.
 *
 * It tells when the process has exited or, to a daemon that may not inspect it, when it has been
 * reaped. By then the space may be gone, so an inquest stands apart from it.
 */
#pragma once

#include "daemon/model/member.h"

/* Opens one if `fault`, which is the member's death, needs it. `pidfd` is lent, and may be -1. */
void inquest_open(struct member *member, int pidfd, const shmsync_fault *fault);

/* The member is gone. Its inquest, if it has one, ends now if it can. */
void inquest_conclude(struct member *member);
