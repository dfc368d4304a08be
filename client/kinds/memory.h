/* The memory behind a buffer: a sealed memfd, or an exported GPU allocation. */
#pragma once

#include "client/core/space.h"

struct mapping {
    void *data; /* NULL if nothing is mapped */
    size_t size;
    uint8_t device[UUID_SIZE];
    struct gpu_mapping *gpu;
};

#define MEMORY_LOST 1

/* `name` is for messages. */
struct memory_type {
    bool survives_fork; /* once it is sealed */

    /* Reserves zeroed memory, and maps it for filling. A forked child gets no such mapping. */
    int (*create)(shmsync_space *space, const char *name, size_t size, int *fd,
                  struct mapping *mapping);

    /* Seals filled memory, and leaves it at the same address as `map` would. Safe to repeat. */
    int (*seal)(int fd, bool writable, const struct mapping *mapping);

    /* Maps sealed memory of the mapping's size and device. MEMORY_LOST says that it is no more. */
    int (*map)(shmsync_space *space, const char *name, int fd, bool writable,
               struct mapping *mapping);

    /* Accepts a mapping with no data. That of a GPU is only retired; see cuda/mapping.h. */
    void (*unmap)(struct mapping *mapping);
};

extern const struct memory_type host_memory;

/* Makes sure that bytes `from` up to `to` of a mapped memfd can be written. Returns an errno. */
int memory_reserve(int fd, char *mapped, size_t from, size_t to);
