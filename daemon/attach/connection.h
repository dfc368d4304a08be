/* A library's connection to attach.sock: receiving requests and sending replies. */
#pragma once

#include "daemon/life/access.h"

struct connection {
    struct source *source;
    struct caller caller;
    struct member *member;        /* NULL until HELLO or RESUME */
    TAILQ_ENTRY(connection) link; /* among the strangers, until then */
};

void connections_init(void);
void connection_accept(int fd, const struct ucred *peer);

/* Makes this the member's connection, dropping any earlier one. */
void connection_bind(struct connection *connection, struct member *member);

/* Closes a connection without consequences for its member. Accepts NULL. */
void connection_close(struct connection *connection);
