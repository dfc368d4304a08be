#include "daemon/region.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/home.h"
#include "daemon/loop.h"

#define SHM_DIR "/dev/shm"
#define ID_DIGITS 16
#define GROWTH_MIN ((size_t)16 << 10)
#define GROWTH_MAX ((size_t)1 << 20)
#define REPAIRS_MAX 16
#define SLOW_TO_FREE ((size_t)4 << 20)

struct shm_name {
    char text[80];
};

static LIST_HEAD(, region) regions;
static void (*fault_handler)(void);

static struct shm_name shm_name(uint64_t space, const char *part)
{
    struct shm_name name;
    snprintf(name.text, sizeof(name.text), "/shmsync.%016" PRIx64 ".%016" PRIx64 ".%s", home_id(),
             space, part);
    return name;
}

int shm_file_open(uint64_t space, const char *part, int flags)
{
    return shm_open(shm_name(space, part).text, flags, 0600);
}

void shm_file_remove(uint64_t space, const char *part)
{
    shm_unlink(shm_name(space, part).text);
}

static bool is_own_file(DIR *dir, const char *name)
{
    struct stat status;
    return fstatat(dirfd(dir), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(status.st_mode) && status.st_uid == geteuid();
}

int shm_files_visit(int (*visit)(uint64_t space, const char *part, struct failure *failure),
                    struct failure *failure)
{
    char prefix[32];
    size_t length = (size_t)snprintf(prefix, sizeof(prefix), "shmsync.%016" PRIx64 ".", home_id());

    DIR *dir = opendir(SHM_DIR);
    if (!dir)
        return failure_set_errno(failure, errno, "cannot list " SHM_DIR);

    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(dir));) {
        if (strncmp(entry->d_name, prefix, length) != 0 || !is_own_file(dir, entry->d_name))
            continue;
        char *end;
        uint64_t space = strtoull(entry->d_name + length, &end, 16);
        if (end == entry->d_name + length + ID_DIGITS && *end == '.')
            result = visit(space, end + 1, failure);
    }
    closedir(dir);
    return result;
}

/*
 * Restoring the size keeps the mapping shared, so sleepers can still be woken. If that fails, or
 * someone keeps truncating, private memory takes the region's place.
 */
static bool region_repair(struct region *region)
{
    if (++region->faults <= REPAIRS_MAX && fallocate(region->fd, 0, 0, (off_t)region->size) == 0)
        return true;
    return mmap(region->base, region->limit, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED;
}

/* Only the loop's thread touches regions, and never while it changes the list. */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    struct region *region;

    (void)context;
    LIST_FOREACH(region, &regions, link) {
        if ((uintptr_t)info->si_addr - (uintptr_t)region->base < region->limit)
            break;
    }
    if (region && region_repair(region))
        fault_handler();
    else
        signal(number, SIG_DFL);
    errno = saved;
}

void region_guard(void (*on_fault)(void))
{
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    fault_handler = on_fault;
    sigaction(SIGBUS, &action, NULL);
}

int region_open(struct region *region, uint64_t space, const char *part, int flags, size_t limit)
{
    AUTO_CLOSE int fd = shm_file_open(space, part, O_RDWR | flags);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno;

    void *base = mmap(NULL, limit, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED)
        return errno;
    madvise(base, limit, MADV_DONTDUMP);

    *region = (struct region){
        .base = base,
        .fd = fd_take(&fd),
        .size = MIN((size_t)status.st_size, limit),
        .limit = limit,
    };
    LIST_INSERT_HEAD(&regions, region, link);
    return 0;
}

static int region_grow(struct region *region, size_t size)
{
    int error;
    do
        error = posix_fallocate(region->fd, (off_t)region->size, (off_t)(size - region->size));
    while (error == EINTR);

    if (!error)
        region->size = size;
    return error;
}

int region_reserve(struct region *region, size_t size)
{
    if (size <= region->size)
        return 0;

    /* Take a quarter more, so that growing is rare; but the last of /dev/shm is usable too. */
    size_t generous = ROUND_UP(size + MIN(size / 4, GROWTH_MAX), GROWTH_MIN);
    if (region_grow(region, MIN(generous, region->limit)) == 0)
        return 0;
    return region_grow(region, size);
}

void region_close(struct region *region)
{
    if (!region->base)
        return;

    LIST_REMOVE(region, link);
    munmap(region->base, region->limit);
    region->base = NULL;
    if (region->size >= SLOW_TO_FREE)
        fd_close_later(&region->fd);
    fd_close(&region->fd);
}
