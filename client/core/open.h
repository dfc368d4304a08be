/* Opening, renewing and closing a handle of any kind. */
#pragma once

#include "client/core/handle.h"

#define HANDLE_ROLES (HANDLE_SIGNALER | HANDLE_ONLOOKER | HANDLE_KEEP_NEW | HANDLE_HINTS)

struct open_request {
    enum object_kind kind;
    const char *name;
    uint32_t flags; /* the caller's */
    uint32_t role;  /* any of HANDLE_ROLES */
    uint32_t size;
    uint32_t rank;
    uint64_t terms[TERM_COUNT];
    uint64_t object; /* 0, or what handle_mention() gave in this space: that object or none */
};

/* Allocates a zeroed struct of `struct_size` bytes. `out` points to the caller's pointer to it. */
int handle_open(shmsync_space *space, const struct open_request *open, size_t struct_size,
                void *out);

/* Returns 1 if it moved the handle of a frozen counter to the successor, and 0 if it is sound. */
int handle_renew(struct handle *handle);

/* Frees the handle. Accepts NULL. */
void handle_close(struct handle *handle);

/* To the peers it is then closed, but it keeps its record until handle_close(). */
void handle_retire(struct handle *handle);
