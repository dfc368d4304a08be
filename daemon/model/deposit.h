/*
 * The descriptor of an object's memory, which is the one thing that the regions cannot hold.
 *
 * The object's record has that memory's size, generation and depositor. A copy goes to systemd's
 * store, if there is one, and so outlasts the daemon.
 */
#pragma once

#include "daemon/model/handle.h"

/* Takes `fd` as the memory that the record describes. The object has no deposit. */
void deposit_keep(struct object *object, int fd);

/* Takes the descriptor that systemd has kept, if there is one. */
void deposit_adopt(struct object *object);

/* Closes the descriptor, if there is one. */
void deposit_drop(struct object *object);

/* Commits, with whatever else is staged, the generation of which the handle has a backup, or 0. */
void deposit_note_backup(struct handle *handle, uint64_t generation);

/* Whether an open handle has one, which its library will send. */
bool deposit_has_backup(const struct object *object, uint64_t generation);

/* The generation whose memory the daemon has, or 0. */
static inline uint64_t deposit_generation(const struct object *object)
{
    return object->deposit_fd < 0 ? 0 : object->record->deposited;
}
