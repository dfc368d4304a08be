#include "daemon/store/store.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "daemon/config/quota.h"
#include "daemon/store/home.h"
#include "shm/features.h"

#define CREATE_TRIES 8
#define PIN_TRIES 100

union place {
    void *node;
    uintptr_t link; /* the next free reference * 2 + 1; a node's address is even */
};

static struct record *record_at(const struct store *store, size_t offset)
{
    return (struct record *)((char *)store->catalog + offset);
}

/* ---- The journal ---- */

void store_stage(struct store *store, const void *field, size_t width, uint64_t value)
{
    if (store->staged == JOURNAL_CAPACITY)
        abort(); /* nothing of the change is committed, so the next daemon finds a sound space */
    store->catalog->journal[store->staged++] = (struct journal_entry){
        .offset = (uint32_t)((const char *)field - (const char *)store->catalog),
        .width = (uint32_t)width,
        .value = value,
    };
}

/* Members see the stores in the order in which they were staged. */
static void journal_apply(struct catalog_header *catalog)
{
    for (uint32_t i = 0; i < catalog->journal_length; i++) {
        const struct journal_entry *entry = &catalog->journal[i];
        void *field = (char *)catalog + entry->offset;
        if (entry->width == sizeof(uint64_t))
            atomic_store((_Atomic uint64_t *)field, entry->value);
        else
            atomic_store((_Atomic uint32_t *)field, (uint32_t)entry->value);
    }
    atomic_store(&catalog->journal_length, 0);
}

void store_commit(struct store *store)
{
    atomic_store(&store->catalog->journal_length, store->staged);
    store->staged = 0;
    journal_apply(store->catalog);
}

static bool journal_is_valid(const struct store *store)
{
    if (store->catalog->journal_length > JOURNAL_CAPACITY)
        return false;

    for (uint32_t i = 0; i < store->catalog->journal_length; i++) {
        const struct journal_entry *entry = &store->catalog->journal[i];
        bool in_journal = entry->offset >= offsetof(struct catalog_header, last_serial) &&
                          entry->offset < offsetof(struct catalog_header, event_count);
        if ((entry->width != sizeof(uint32_t) && entry->width != sizeof(uint64_t)) ||
            entry->offset % entry->width || in_journal ||
            (size_t)entry->offset + entry->width > store->catalog_region.size)
            return false;
    }
    return true;
}

/* ---- Records ---- */

static bool places_reserve(struct store *store, size_t catalog_size)
{
    size_t count = catalog_size / RECORD_ALIGN;
    if (count <= store->place_count)
        return true;

    union place *places = realloc(store->places, count * sizeof(*places));
    if (!places)
        return false;
    memset(places + store->place_count, 0, (count - store->place_count) * sizeof(*places));
    store->places = places;
    store->place_count = count;
    return true;
}

void store_set_node(struct store *store, const struct record *record, void *node)
{
    store->places[store_ref(store, record)].node = node;
}

void *store_node(const struct store *store, uint32_t ref, enum record_type type)
{
    if (ref >= store->place_count || !store->places[ref].node || (store->places[ref].link & 1))
        return NULL;
    const struct record *record = catalog_at(store->catalog, ref);
    return record->type == type ? store->places[ref].node : NULL;
}

/* There are more pools than there are shapes of record, so only a damaged catalog runs out. */
static struct pool *pool_for(struct store *store, uint32_t type, uint32_t cell_size)
{
    for (struct pool *pool = store->pools; pool < store->pools + POOLS_MAX; pool++) {
        if (!pool->type)
            *pool = (struct pool){.type = type, .cell_size = cell_size};
        if (pool->type == type && pool->cell_size == cell_size)
            return pool;
    }
    return NULL;
}

void store_release(struct store *store, const struct record *record)
{
    struct pool *pool = pool_for(store, record->type, record->cell_size);
    uint32_t ref = store_ref(store, record);

    store->places[ref].link = (uintptr_t)(pool ? pool->first_free : 0) * 2 + 1;
    if (pool)
        pool->first_free = ref;
}

/* Adds a free record at the end of the catalog, with a cell at the end of the arena. */
static int record_append(struct store *store, enum record_type type, uint32_t cell_size,
                         struct record **out, struct failure *failure)
{
    struct catalog_header *catalog = store->catalog;
    uint32_t used = catalog->used + record_size(type);
    uint32_t arena_used = catalog->arena_used + cell_size;

    if (used > CATALOG_LIMIT || arena_used > ARENA_LIMIT)
        return failure_set(failure, SHMSYNC_ENOSPC,
                           "space '%s' has reached its size limit; unlink objects or close handles",
                           catalog->name);
    int result =
        quota_check(catalog->creator, QUOTA_SHM_BYTES, record_size(type) + cell_size, failure);
    if (result < 0)
        return result;

    int error = region_reserve(&store->catalog_region, used);
    if (!error)
        error = region_reserve(&store->arena_region, arena_used);
    if (!error && !places_reserve(store, store->catalog_region.size))
        error = ENOMEM;
    if (error)
        return failure_set_errno(failure, error, "cannot grow space '%s'", catalog->name);

    struct record *record = record_at(store, catalog->used);
    *record = (struct record){.type = type, .cell = catalog->arena_used, .cell_size = cell_size};
    STORE_STAGE(store, catalog->used, used);
    STORE_STAGE(store, catalog->arena_used, arena_used);
    if (type == RECORD_MEMBER) {
        record->next_member = catalog->first_member;
        STORE_STAGE(store, catalog->first_member, store_ref(store, record));
    }
    store_commit(store);
    quota_charge(catalog->creator, QUOTA_SHM_BYTES, record_size(type) + cell_size);
    *out = record;
    return 0;
}

int store_allocate(struct store *store, enum record_type type, uint32_t cell_size,
                   struct record **out, struct failure *failure)
{
    struct pool *pool = pool_for(store, type, cell_size);
    struct record *record = NULL;

    if (store->staged)
        abort(); /* growing the catalog would commit half of that change */
    if (pool && pool->first_free) {
        record = record_at(store, (size_t)pool->first_free * RECORD_ALIGN);
        pool->first_free = (uint32_t)(store->places[pool->first_free].link / 2);
    } else {
        int result = record_append(store, type, cell_size, &record, failure);
        if (!record)
            return result;
    }

    /* The fence keeps the new serial ahead of the new fields; see catalog_read_member(). */
    atomic_store(&record->serial, ++store->catalog->last_serial);
    atomic_thread_fence(memory_order_release);
    memset(record + 1, 0, record_size(type) - sizeof(*record));
    memset(arena_at(store->arena, record), 0, cell_size);
    store_set_node(store, record, NULL);
    *out = record;
    return 0;
}

/* ---- Opening and closing ---- */

bool store_pin(struct store *store)
{
    return flock(store->arena_region.fd, LOCK_SH | LOCK_NB) == 0;
}

/*
 * Until it is pinned, another daemon's sweep may lock the arena and remove it, as it will a new
 * one. A member can hold that lock for ever, and must not keep the daemon from starting: each
 * attach pins it again.
 */
static int arena_open(struct store *store, int flags)
{
    struct timespec pause = timespec_of(MILLISECOND);
    struct stat status;

    int error = region_open(&store->arena_region, store->id, PART_ARENA, flags, ARENA_LIMIT);
    for (int tries = 0; !error && !store_pin(store) && tries < PIN_TRIES; tries++) {
        if (flags & O_CREAT) {
            shm_file_remove(store->id, PART_ARENA);
            break;
        }
        nanosleep(&pause, NULL);
    }
    if (!error && fstat(store->arena_region.fd, &status) == 0 && !status.st_nlink) {
        region_close(&store->arena_region);
        return ENOENT;
    }
    return error;
}

static int store_open(struct store *store, int flags)
{
    int error = arena_open(store, flags);
    for (int tries = 1; error == ENOENT && (flags & O_CREAT) && tries < CREATE_TRIES; tries++) {
        store->id++;
        error = arena_open(store, flags);
    }
    if (!error)
        error = region_open(&store->catalog_region, store->id, PART_CATALOG, flags, CATALOG_LIMIT);
    if (error)
        return error;

    store->catalog = store->catalog_region.base;
    store->arena = store->arena_region.base;
    store->catalog_for_members = shm_file_open(store->id, PART_CATALOG, O_RDONLY);
    return store->catalog_for_members < 0 ? errno : 0;
}

int store_create(struct store *store, uint32_t owner, uint32_t creator, const char *name,
                 struct failure *failure)
{
    *store = (struct store){.catalog_for_members = -1};
    int result = random_id(&store->id, failure);
    if (result < 0)
        return result;

    int error = store_open(store, O_CREAT | O_EXCL);
    if (!error)
        error = region_reserve(&store->catalog_region, sizeof(*store->catalog));
    if (!error)
        error = region_reserve(&store->arena_region, sizeof(*store->arena));
    if (error)
        return shm_fail(failure, error, "cannot create the space");

    struct catalog_header *catalog = store->catalog;
    catalog->version = LAYOUT_VERSION;
    catalog->owner = owner;
    catalog->creator = creator;
    catalog->id = store->id;
    catalog->used = sizeof(*catalog);
    catalog->arena_used = sizeof(*store->arena);
    catalog->epoch = 1;
    catalog->home = *home_address();
    text_clean(catalog->name, NAME_SIZE, name);
    atomic_store(&catalog->magic, CATALOG_MAGIC);
    return 0;
}

int store_check_version(uint64_t id, struct failure *failure)
{
    AUTO_CLOSE int fd = shm_file_open(id, PART_CATALOG, O_RDONLY);
    struct {
        uint64_t magic;
        uint32_t version;
    } head;

    if (read(fd, &head, sizeof(head)) != sizeof(head) || head.magic != CATALOG_MAGIC ||
        head.version == LAYOUT_VERSION)
        return 0;
    return failure_set(failure, SHMSYNC_EPROTO,
                       "a space in /dev/shm has layout version %u, and this shmsyncd knows only "
                       "version %d; run the shmsyncd that made it, or choose another --dir",
                       head.version, LAYOUT_VERSION);
}

/*
 * Records tile the catalog and their cells tile the arena, both in the order they were made. The
 * members' chain runs the other way.
 */
static bool records_are_valid(const struct store *store)
{
    const struct catalog_header *catalog = store->catalog;
    size_t offset = sizeof(*catalog);
    size_t cell = sizeof(*store->arena);
    uint32_t last_member = 0;

    if (catalog->used > store->catalog_region.size || catalog->arena_used > ARENA_LIMIT)
        return false;
    while (offset + sizeof(struct record) <= catalog->used) {
        const struct record *record = record_at(store, offset);
        if (!record_size(record->type) || record->cell != cell || !record->cell_size ||
            record->cell_size % CELL_ALIGN)
            return false;
        if (record->type == RECORD_MEMBER) {
            if (record->next_member != last_member)
                return false;
            last_member = store_ref(store, record);
        }
        offset += record_size(record->type);
        cell += record->cell_size;
    }
    return offset == catalog->used && cell == catalog->arena_used &&
           last_member == catalog->first_member;
}

int store_adopt(struct store *store, uint64_t id, struct failure *failure)
{
    *store = (struct store){.id = id, .catalog_for_members = -1};
    int error = store_open(store, 0);
    if (!error && !places_reserve(store, store->catalog_region.size))
        error = ENOMEM;
    if (error == ENOENT)
        return failure_set(failure, SHMSYNC_ENOENT, "one of its regions is missing");
    if (error)
        return failure_set_errno(failure, error, "cannot adopt a space");

    struct catalog_header *catalog = store->catalog;
    if (store->catalog_region.size < sizeof(*catalog) || catalog->magic != CATALOG_MAGIC)
        return failure_set(failure, SHMSYNC_ENOENT, "it was never finished");
    if (catalog->features & ~(uint64_t)FEATURES_KNOWN)
        return SHMSYNC_EPROTO;
    if (!journal_is_valid(store))
        return failure_set(failure, SHMSYNC_ENOENT, "its journal is damaged");
    journal_apply(catalog);
    if (catalog->id != id || name_flaw(catalog->name) || !records_are_valid(store))
        return failure_set(failure, SHMSYNC_ENOENT, "its catalog is damaged");
    if (catalog->arena_used > store->arena_region.size)
        return failure_set(failure, SHMSYNC_ENOENT, "its arena was truncated");
    catalog->home = *home_address();
    return 0;
}

void store_close(struct store *store, bool remove)
{
    /* The catalog goes first: without it, the next daemon sweeps up whatever is left. */
    if (remove) {
        shm_file_remove(store->id, PART_CATALOG);
        shm_file_remove(store->id, PART_ARENA);
    }
    fd_close(&store->catalog_for_members);
    region_close(&store->catalog_region);
    region_close(&store->arena_region);
    free(store->places);
}
