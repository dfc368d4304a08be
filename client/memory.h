/* The sealed memfd behind a host buffer. */
#pragma once

#include "shm/base.h"

struct mapping {
    void *data; /* NULL if nothing is mapped */
    size_t size;
};

/* Reserves zeroed memory, and maps it for filling. A forked child gets no such mapping. */
int memory_create(const char *name, size_t size, int *fd, struct mapping *mapping);

/* Seals filled memory, and leaves it mapped at the same address as memory_map() would. */
int memory_seal(int fd, bool writable, const struct mapping *mapping);

/* Maps sealed memory. `name` is for messages. */
int memory_map(const char *name, int fd, bool writable, struct mapping *mapping);

void memory_unmap(struct mapping *mapping);
