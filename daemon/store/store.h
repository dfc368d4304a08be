/*
 * A space's two regions, as records that can be allocated and changed safely.
 *
 * Guarantee: wherever the daemon is killed, a change is either whole or absent. A free record is
 * invisible, so it is filled in directly. Every other write is staged in the catalog's journal, and
 * one final store of the journal's length commits them all. They are then applied, and a daemon
 * that finds a committed journal applies it again.
 */
#pragma once

#include "daemon/store/region.h"
#include "shm/wake.h"

#define POOLS_MAX 32 /* one for each size of cell of each type of record */

struct store {
    uint64_t id;
    struct catalog_header *catalog;
    struct arena_header *arena;
    struct region catalog_region;
    struct region arena_region;
    int catalog_for_members; /* a read-only descriptor */
    uint32_t staged;

    /* By reference: the daemon's node for a record, or the link of a free list. */
    union place *places;
    size_t place_count;
    struct pool {
        uint32_t type;
        uint32_t cell_size;
        uint32_t first_free;
    } pools[POOLS_MAX];
};

int store_create(struct store *store, uint32_t owner, uint32_t creator, const char *name,
                 struct failure *failure);

/*
 * Opens what an earlier daemon left. Fails with ENOENT if that is unfinished or damaged. If it
 * needs a feature that this daemon lacks, it is left open and unchanged, and the result is EPROTO.
 */
int store_adopt(struct store *store, uint64_t id, struct failure *failure);

/* Takes the lock that keeps the regions from being swept up (sweep.h), if it can. */
bool store_pin(struct store *store);

/* Fails with EPROTO if the catalog was written in a layout that this daemon does not know. */
int store_check_version(uint64_t id, struct failure *failure);

/* Copes with a store that failed to open. With `remove` it also deletes the regions. */
void store_close(struct store *store, bool remove);

/* Returns a zeroed free record with a new serial and a zeroed cell. Nothing may be staged. */
int store_allocate(struct store *store, enum record_type type, uint32_t cell_size,
                   struct record **out, struct failure *failure);

/* Makes a record whose state is RECORD_FREE available again. */
void store_release(struct store *store, const struct record *record);

static inline uint64_t store_bytes(const struct store *store)
{
    return (uint64_t)store->catalog->used + store->catalog->arena_used;
}

static inline struct record *store_next(const struct store *store, const struct record *record)
{
    return (struct record *)catalog_next(store->catalog, record);
}

static inline uint32_t store_ref(const struct store *store, const struct record *record)
{
    return catalog_ref(store->catalog, record);
}

static inline void store_wake(const struct store *store, struct object_cell *cell)
{
    wake_notify(store->catalog, store->arena, cell);
}

void store_set_node(struct store *store, const struct record *record, void *node);

/* The node of a record of `type`, or NULL. `ref` may come from a client. */
void *store_node(const struct store *store, uint32_t ref, enum record_type type);

/* Stages `field = value` for a field in the catalog. It keeps its old value until the commit. */
#define STORE_STAGE(store, field, value) store_stage(store, &(field), sizeof(field), value)
void store_stage(struct store *store, const void *field, size_t width, uint64_t value);
void store_commit(struct store *store);
