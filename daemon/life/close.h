/*
 * What follows when a handle is closed, or its member ends.
 *
 * A handle goes in two steps. It ends when it is closed or its member is marked: what depends on it
 * breaks or closes at once. It is freed when its member can no longer write through it: only then
 * does what it owns pass to others, and only then can its object's cell be reused.
 */
#pragma once

#include "daemon/model/handle.h"

/* Ends the handle, if it is still open, and wakes its object's waiters. */
void handle_end(struct handle *handle);

/* Ends the handle if it or its member has, although the daemon has not been told yet. */
void handle_catch_up(struct handle *handle);

/* Ends and frees the handle, and perhaps its object. */
void handle_free(struct handle *handle);

/* Frees a handle that its member never learned of, as if it had not been opened. */
void handle_free_unseen(struct handle *handle);

/* Breaks a participant's object, unless it has a blame already. */
void handle_abort(struct handle *handle, const char *reason);

/* Acts on what the member has said in the handle's cell. */
void handle_review_or_free(struct handle *handle);

/* The same for all of a member's handles. */
void handles_review(struct member *member);
