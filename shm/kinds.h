/*
 * The kinds of object.
 *
 * The list below makes the enum and three tables: the rules here, the daemon's in
 * daemon/kinds/kind.h and the library's in client/kinds/kind.h. Each table names a row for every
 * kind, so a kind that lacks one does not link. No fast path goes through a table.
 */
#pragma once

#include "shm/arena.h"
#include "shm/wire.h"

/* A kind's number is its place in the list, and is stored. So add only at the end. */
#define KINDS(X)                        \
    X(SEMAPHORE, semaphore)             \
    X(ONCE, once)                       \
    X(ATOMIC, atomic)                   \
    X(LOCK, lock)                       \
    X(BARRIER, barrier)                 \
    X(BUFFER, buffer)                   \
    X(GPU_BUFFER, gpu_buffer)           \
    X(EVENT, event)                     \
    X(CHANNEL, channel)                 \
    X(QUEUE, queue)                     \
    X(CLUSTER_BARRIER, cluster_barrier) \
    X(CLUSTER_ONCE, cluster_once)

#define KIND_NUMBER(NAME, name) KIND_##NAME,
enum object_kind {
    KIND_NONE,
    KINDS(KIND_NUMBER) KIND_LIMIT
};

struct term_rules {
    const char *name; /* with its article; NULL if the kind has no such term */
    uint64_t usual;   /* if the open that states the size leaves it out */
    uint64_t most;
};

/* What the daemon and the library must agree on. Only `cell_size` is required. */
struct kind_rules {
    uint32_t feature; /* that a daemon needs to have; 0 for the kinds of the first release */
    uint32_t flags;   /* that its opens take, beside those that every open does */
    const char *unit; /* what its size counts, such as "permit"; NULL if it has no size */
    uint32_t most;    /* if this is set, every open states a size from 1 to it */
    uint32_t usual;   /* the size if the creator leaves it out; 0 leaves it to a later open */
    struct term_rules terms[TERM_COUNT];

    /* The bytes that its cell needs. Cells are reused only at one size, so have few sizes. */
    size_t (*cell_size)(uint32_t size);

    /* Checks whatever else can be known from an open's request alone. */
    int (*check)(const struct wire_request *open, struct failure *failure);

    /* Whether the death of a member with such a handle breaks the object. */
    bool (*is_watched)(uint32_t flags, uint32_t size);

    /* Whether such a handle only ever waits, so that its end cannot be news to others. */
    bool (*is_passive)(uint32_t flags);

    /* What a member does as it closes a handle, so that its peers know without a daemon. Returns
     * whether that is news to them. */
    bool (*close)(void *cell, uint32_t size, const struct handle_record *handle, uint32_t ref,
                  uint64_t member);

    /* Wakes those who sleep elsewhere in the cell than at its first line. Async-signal-safe. */
    void (*wake)(const struct catalog_header *catalog, struct arena_header *arena, void *cell,
                 uint32_t size);

    /* Gives up what `handle` owns; see cell_release(). Returns whether there was anything. */
    bool (*release)(void *cell, uint32_t size, uint32_t handle, uint64_t blame);
};

#define KIND_RULES(NAME, name) extern const struct kind_rules name##_rules;
KINDS(KIND_RULES)

/* Both return NULL for a kind that this release does not know. */
const struct kind_rules *kind_rules(uint32_t kind);
const char *kind_name(uint32_t kind);

/* Those two rules, for any kind. */
bool kind_watches(uint32_t kind, uint32_t flags, uint32_t size);
bool kind_is_passive(uint32_t kind, uint32_t flags);

/* Fills in what an open leaves out, for an object that has no size yet. */
void kind_complete_open(struct wire_request *open);

/* As wake_notify(), for every wait on the object but those in its line. */
void cell_wake(const struct catalog_header *catalog, struct arena_header *arena,
               const struct object_record *object);

/* The room that an object takes in the arena. */
uint32_t cell_size(enum object_kind kind, uint32_t size);

/* As a rule's `cell_size`, for a first line that is followed by one word for each unit. */
size_t cell_size_of_array(uint32_t words);

/*
 * Gives up whatever `handle` owns in an object, and then wakes its waiters. This is the one path
 * for a close (`blame` 0, by the member) and for a death (by the daemon, once the member is gone).
 * Repeating it is harmless.
 */
void cell_release(const struct catalog_header *catalog, struct arena_header *arena,
                  const struct object_record *object, uint32_t handle, uint64_t blame);
