/*
 * A member's side of the wire, without the library, so that it can say and do what the library
 * never would. Every reply must be well-formed.
 */
#pragma once

#include "shm/wire.h"

#define PEER_HANDLES 11

/* All zeros is one that has no connection and is no member. */
struct peer {
    uid_t uid;
    bool connected;
    int socket;
    uint32_t number; /* of its last request */

    /* From the reply to its HELLO. */
    const struct catalog_header *catalog;
    struct arena_header *arena;
    int lock_fd;
    uint64_t member;

    struct wire_reply replies[PEER_HANDLES]; /* the latest that gave it a record */
};

#define PEER_LIFE (FUTEX_WAITERS | 42U)

/* Sends `size` bytes of a request, with `fd` unless that is -1. Without a reply it gives zeros. */
struct wire_reply peer_call(struct peer *peer, const struct wire_request *request, size_t size,
                            int fd);

/* Takes its lock and arms its life word with PEER_LIFE. */
void peer_arm(struct peer *peer);

/* The cell of the record in use at `ref` and its size, or NULL. */
void *peer_cell(const struct peer *peer, uint32_t ref, enum record_type type, size_t *size);

void peer_hang_up(struct peer *peer);

/* Stores `life` in its word and lets go of everything, so that the daemon will find it gone. */
void peer_end(struct peer *peer, uint32_t life);
