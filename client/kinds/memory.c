#include "client/kinds/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#include "client/base/error.h"

#define HUGE_PAGE ((size_t)2 << 20)
#define RESERVE_STEP ((size_t)64 << 20)
#define MEMFD_NAME_SIZE 250

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

static void *map_at(void *address, size_t size, int fd, bool writable)
{
    void *data = mmap(address, size, PROT_READ | (writable ? PROT_WRITE : 0),
                      MAP_SHARED | (address ? MAP_FIXED : 0), fd, 0);
    if (data != MAP_FAILED) {
        madvise(data, size, MADV_DONTDUMP);
        madvise(data, size, MADV_HUGEPAGE);
    }
    return data;
}

/* Huge pages need an aligned address, which mmap gives only under some of the kernel's settings. */
static void *map_aligned(size_t size, int fd, bool writable)
{
    if (size < HUGE_PAGE)
        return map_at(NULL, size, fd, writable);

    size_t pages = ROUND_UP(size, (size_t)getpagesize());
    char *room = mmap(NULL, pages + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return MAP_FAILED;

    size_t before = -(uintptr_t)room % HUGE_PAGE;
    void *data = map_at(room + before, size, fd, writable);
    int error = errno;
    if (data == MAP_FAILED)
        munmap(room + before, pages);
    if (before)
        munmap(room, before);
    munmap(room + before + pages, HUGE_PAGE - before);
    errno = error;
    return data;
}

/* Asking for more than the machine has would call in the OOM killer instead of failing. */
static bool could_fit(size_t size)
{
    struct sysinfo machine;
    return sysinfo(&machine) < 0 || size / machine.mem_unit < machine.totalram + machine.totalswap;
}

/*
 * Faulting the pages in is what makes them huge, where the kernel wants advice for that. fallocate
 * is the guarantee, and all there is before Linux 5.14. It works in steps, because an old kernel
 * undoes the whole call at any signal.
 */
int memory_reserve(int fd, char *mapped, size_t from, size_t to)
{
    for (size_t done = from - from % (size_t)getpagesize(); done < to; done += RESERVE_STEP) {
        size_t step = MIN(RESERVE_STEP, to - done);
        if (madvise(mapped + done, step, MADV_POPULATE_WRITE) == 0)
            continue;
        while (fallocate(fd, 0, (off_t)done, (off_t)step) < 0) {
            if (errno != EINTR)
                return errno == ENOSPC ? ENOMEM : errno;
        }
    }
    return 0;
}

static void memory_unmap(struct mapping *mapping)
{
    if (mapping->data)
        munmap(mapping->data, mapping->size);
    mapping->data = NULL;
}

static int memory_create(shmsync_space *space, const char *name, size_t size, int *fd,
                         struct mapping *mapping)
{
    char label[MEMFD_NAME_SIZE] = "";

    (void)space;
    if (!could_fit(size))
        return FAIL(SHMSYNC_ENOMEM, "buffer '%s' needs %zu bytes, more than this machine has", name,
                    size);

    struct rlimit limit; /* going past it would raise SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur)
        return FAIL(SHMSYNC_ENOMEM, "buffer '%s' needs %zu bytes; raise the limit with ulimit -f",
                    name, size);

    text_append(label, sizeof(label), "shmsync:%s", name);
    AUTO_CLOSE int memfd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memfd < 0 || ftruncate(memfd, (off_t)size) < 0 ||
        fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) < 0)
        return FAIL_ERRNO(errno, "cannot create buffer '%s'", name);

    void *data = map_aligned(size, memfd, true);
    if (data == MAP_FAILED)
        return FAIL_ERRNO(errno, "cannot map %zu bytes for buffer '%s'", size, name);
    *mapping = (struct mapping){.data = data, .size = size};

    /* A child's copy of this mapping would stay writable after the seal. */
    int error =
        madvise(data, size, MADV_DONTFORK) < 0 ? errno : memory_reserve(memfd, data, 0, size);
    if (error) {
        memory_unmap(mapping);
        return FAIL_ERRNO(error, "cannot reserve %zu bytes for buffer '%s'", size, name);
    }
    *fd = fd_take(&memfd);
    return 0;
}

static int memory_seal(int fd, bool writable, const struct mapping *mapping)
{
    bool sealed = fcntl(fd, F_GET_SEALS) & F_SEAL_SEAL;

    if (!sealed && fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | (writable ? 0 : F_SEAL_FUTURE_WRITE)) < 0)
        return FAIL_ERRNO(errno, "cannot seal the buffer");
    if (writable ? madvise(mapping->data, mapping->size, MADV_DOFORK) < 0
                 : map_at(mapping->data, mapping->size, fd, false) == MAP_FAILED)
        return FAIL_ERRNO(errno, "cannot map the sealed buffer");
    return 0;
}

static int memory_map(shmsync_space *space, const char *name, int fd, bool writable,
                      struct mapping *mapping)
{
    (void)space;
    if (writable && (fcntl(fd, F_GET_SEALS) & F_SEAL_FUTURE_WRITE))
        return FAIL(SHMSYNC_EMISMATCH,
                    "buffer '%s' was published read-only, not writable; open it without "
                    "SHMSYNC_WRITABLE, or give its publisher that flag",
                    name);

    void *data = map_aligned(mapping->size, fd, writable);
    if (data == MAP_FAILED)
        return FAIL_ERRNO(errno, "cannot map buffer '%s'", name);
    mapping->data = data;
    return 0;
}

const struct memory_type host_memory = {true, memory_create, memory_seal, memory_map, memory_unmap};
