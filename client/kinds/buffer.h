/* A buffer's handle. cuda/ makes a second kind of it, with memory of another type. */
#pragma once

#include "client/core/backup.h"
#include "client/kinds/attempt.h"
#include "client/kinds/kind.h"
#include "client/kinds/memory.h"

struct shmsync_buffer {
    struct shmsync_once once;
    struct backup backup;
    const struct memory_type *memory;

    pthread_mutex_t mutex; /* guards the rest until `ready`, after which it does not change */
    _Atomic bool ready;
    int draft_fd; /* the memory of this handle's attempt, until it is published */
    struct mapping mapping;
    shmsync_view view;
    _Alignas(max_align_t) char metadata[SHMSYNC_VALUE_MAX];
};

int buffer_open(shmsync_space *space, const struct open_request *open,
                const struct memory_type *memory, void *out);

/* The rest of a `struct kind_calls`. */
void buffer_close(struct handle *handle);
int buffer_start_begin(struct handle *handle, uint64_t target, shmsync_poller *poller,
                       uint64_t tag);
int buffer_start_value(struct handle *handle, uint64_t target, shmsync_poller *poller,
                       uint64_t tag);
