#include "client/kinds/spool.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "client/kinds/memory.h"
#include "shm/futex.h"

#define WORTH_ASKING ((size_t)256 << 10)

int spool_fetch(struct spool *spool, struct handle *handle)
{
    shmsync_space *space = handle->space;
    int64_t deadline = deadline_after(clock_now(), MAX(space->link.timeout, SECOND));
    struct exchange fetch;
    uint32_t connection;
    int result;

    /* After a restart the daemon lacks it until a member that has it has reconnected. */
    for (int64_t pause = 0;; futex_wait(&space->link.stopped, false, FUTEX_EVERYONE,
                                        clock_now() + (pause = link_backoff(pause)))) {
        exchange_init(&fetch, WIRE_FETCH);
        fetch.request.ref = handle->ref;
        fetch.request.serial = handle->serial;
        fetch.fds_wanted = 1;
        connection = atomic_load(&space->link.connections);
        result = space_call(space, &fetch);
        if (result != SHMSYNC_EAGAIN || clock_now() >= deadline)
            break;
    }
    if (result < 0)
        return result == SHMSYNC_EAGAIN ? SHMSYNC_ENODAEMON : result;

    const struct handle_record *record = catalog_at(space->catalog, handle->ref);
    spool->backup = (struct backup){.ref = handle->ref,
                                    .serial = handle->serial,
                                    .cell = handle->cell,
                                    .fd = fetch.fds[0],
                                    .generation = atomic_load(&record->generation),
                                    .connection = connection};
    backup_add(space, &spool->backup);
    return 0;
}

int spool_map(struct spool *spool, const struct handle *handle, struct spool_plan plan,
              bool writable)
{
    char *data = mmap(NULL, spool_size(&plan), PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED,
                      spool->backup.fd, 0);
    if (data == MAP_FAILED)
        return FAIL_ERRNO(errno, "cannot map the %lu bytes that %s '%s' may take under its limit",
                          spool_size(&plan), handle_kind(handle), handle_name(handle));

    madvise(data, spool_size(&plan), MADV_DONTDUMP);
    spool->plan = plan;
    atomic_store(&spool->data, data);
    return 0;
}

void spool_close(struct spool *spool, const struct handle *handle)
{
    if (spool->data)
        munmap(spool->data, spool_size(&spool->plan));
    if (spool->backup.cell)
        backup_remove(handle->space, &spool->backup);
    memset(spool, 0, sizeof(*spool));
}

/* ---- Reserving ---- */

static uint64_t meminfo_read(const char *text, const char *field)
{
    const char *line = strstr(text, field);
    return line ? strtoull(line + strlen(field), NULL, 10) << 10 : UINT64_MAX / 2;
}

/* The kernel would not refuse memory that it lacks, but call in the OOM killer. */
static int memory_check(const struct handle *handle, size_t size)
{
    char text[2048] = "";
    AUTO_CLOSE int fd = size < WORTH_ASKING ? -1 : open("/proc/meminfo", O_RDONLY | O_CLOEXEC);

    if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0 ||
        size < meminfo_read(text, "MemAvailable:") + meminfo_read(text, "SwapFree:"))
        return 0;
    return FAIL(SHMSYNC_ENOMEM, "%s '%s' needs %zu more bytes, and this machine does not have them",
                handle_kind(handle), handle_name(handle), size);
}

static int range_reserve(const struct spool *spool, const struct handle *handle, size_t from,
                         size_t to)
{
    int error = memory_reserve(spool->backup.fd, spool->data, from, to);
    return error ? FAIL_ERRNO(error, "cannot reserve memory for %s '%s'", handle_kind(handle),
                              handle_name(handle))
                 : 0;
}

int spool_reserve(const struct spool *spool, const struct handle *handle, size_t from, size_t to)
{
    return memory_check(handle, to - from) ?: range_reserve(spool, handle, from, to);
}

/* Goes through the chunks that a message has taken. It adds up what they lack, or else gets it. */
static int chunks_reserve(const struct spool *spool, const struct handle *handle,
                          _Atomic uint64_t *chunk, size_t at, size_t size, size_t *lacking)
{
    for (size_t end = at + size; at < end; at += spool->plan.chunk_size, chunk++) {
        size_t has = (atomic_load(chunk) & CHUNK_PAGES) * SPOOL_PAGE;
        size_t needs = ROUND_UP(MIN(end - at, spool->plan.chunk_size), SPOOL_PAGE);
        if (has >= needs)
            continue;

        if (lacking) {
            *lacking += needs - has;
            continue;
        }
        int result = range_reserve(spool, handle, at + has, at + needs);
        if (result < 0)
            return result;
        atomic_fetch_add(chunk, (needs - has) / SPOOL_PAGE);
    }
    return 0;
}

int spool_take(const struct spool *spool, struct handle *handle, struct heap *heaps,
               uint32_t number, size_t size, uint64_t owner, uint32_t *chunk)
{
    struct heap *heap = &heaps[number];
    uint32_t count = spool_chunks_for(&spool->plan, size);
    size_t lacking = 0;

    /* A try that fails has held chunks for a moment, and others may have found no room. */
    while ((*chunk = heap_find(heap, &spool->plan, count)) != NO_CHUNK &&
           !heap_take(heap, *chunk, count, owner)) {
        if (count > 1)
            cell_wake(handle->space->catalog, handle->arena, handle->object);
    }
    if (*chunk == NO_CHUNK)
        return 0;

    size_t at = spool_chunk_at(&spool->plan, number, *chunk);
    chunks_reserve(spool, handle, &heap->chunks[*chunk], at, size, &lacking);
    int result = lacking ? memory_check(handle, lacking) : 0;
    if (lacking && result == 0)
        result = chunks_reserve(spool, handle, &heap->chunks[*chunk], at, size, NULL);
    if (result == 0)
        return 1;

    heap_free(heap, *chunk, count, owner);
    cell_wake(handle->space->catalog, handle->arena, handle->object);
    spool_ask_trim(handle, heaps);
    return result;
}

/* ---- Errors ---- */

int spool_fail_too_large(const struct spool *spool, const struct handle *handle, size_t size)
{
    return FAIL(SHMSYNC_ERANGE,
                "the message has %zu bytes, and the limit of %s '%s' is %lu; create it with a "
                "higher limit, or use a buffer",
                size, handle_kind(handle), handle_name(handle), spool->plan.limit);
}

int spool_fail_damaged(const struct handle *handle)
{
    return FAIL(SHMSYNC_EABORTED, "%s '%s' is damaged: a member has written over its memory",
                handle_kind(handle), handle_name(handle));
}

int spool_fail_capacity(const struct handle *handle, size_t size, size_t capacity)
{
    return FAIL(SHMSYNC_ERANGE, "the message from %s '%s' needs %zu bytes, and the buffer has %zu",
                handle_kind(handle), handle_name(handle), size, capacity);
}
