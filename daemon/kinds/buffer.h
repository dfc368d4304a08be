/*
 * The descriptors that keep buffers alive.
 *
 * They are the one thing that the regions cannot hold. The catalog notes which handles have a copy,
 * and their libraries send it again after a restart, as does systemd's store. A buffer is dropped,
 * and so made again, only when neither the daemon nor any open handle has it.
 */
#pragma once

#include "daemon/model/handle.h"

/* Takes `*fd` as a generation's memory. With -1, the handle says that it has none. */
int buffer_deposit(struct handle *handle, const struct wire_request *request, int *fd,
                   struct failure *failure);

/* Lends the descriptor of a generation. Fails with EAGAIN if the daemon does not have it. */
int buffer_fetch(struct handle *handle, const struct wire_request *request, int *fd,
                 struct failure *failure);

/* Frees memory that was never published, and drops a buffer that is lost. Ignores other kinds. */
void buffer_review(struct object *object);

/* Takes the descriptor that systemd has kept, if there is one. */
void buffer_adopt(struct object *object);

/* Drops the descriptor, if there is one. */
void buffer_let_go(struct object *object);
