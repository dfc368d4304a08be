#include "daemon/store/region.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/base/loop.h"
#include "daemon/store/home.h"

#define PREFIX "shmsync."
#define ID_DIGITS 16
#define GROWTH_MIN ((size_t)16 << 10)
#define GROWTH_MAX ((size_t)1 << 20)
#define REPAIRS_MAX 16
#define SLOW_TO_FREE ((size_t)4 << 20)

struct shm_name {
    char text[NAME_MAX + 2];
};

static LIST_HEAD(, region) regions;
static void (*fault_handler)(void);

static struct shm_name shm_name(const struct shm_file *file)
{
    struct shm_name name;
    snprintf(name.text, sizeof(name.text), "/" PREFIX "%016" PRIx64 ".%016" PRIx64 ".%s",
             file->daemon, file->space, file->part);
    return name;
}

int shm_open_of(const struct shm_file *file, int flags)
{
    return shm_open(shm_name(file).text, flags, 0600);
}

void shm_remove_of(const struct shm_file *file)
{
    shm_unlink(shm_name(file).text);
}

int shm_file_open(uint64_t space, const char *part, int flags)
{
    return shm_open_of(&(struct shm_file){home_id(), space, part}, flags);
}

void shm_file_remove(uint64_t space, const char *part)
{
    shm_remove_of(&(struct shm_file){home_id(), space, part});
}

int shm_fail(struct failure *failure, int error, const char *problem)
{
    int code = failure_set_errno(failure, error, "%s in the daemon's " SHM_DIR, problem);

    if (error == EROFS || error == EACCES || error == ENOENT)
        text_append(failure->message, MESSAGE_SIZE,
                    "; mount a tmpfs there that the daemon can write to");
    return code;
}

static bool id_parse(const char **text, uint64_t *id)
{
    if (strspn(*text, "0123456789abcdef") != ID_DIGITS || (*text)[ID_DIGITS] != '.')
        return false;
    *id = strtoull(*text, NULL, 16);
    *text += ID_DIGITS + 1;
    return true;
}

static bool name_parse(const char *name, struct shm_file *file)
{
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return false;
    file->part = name + strlen(PREFIX);
    return id_parse(&file->part, &file->daemon) && id_parse(&file->part, &file->space);
}

static bool is_own_file(DIR *dir, const char *name)
{
    struct stat status;
    return fstatat(dirfd(dir), name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
           S_ISREG(status.st_mode) && status.st_uid == geteuid();
}

int shm_files_visit(bool own, int (*visit)(const struct shm_file *file, struct failure *failure),
                    struct failure *failure)
{
    DIR *dir = opendir(SHM_DIR);
    if (!dir)
        return shm_fail(failure, errno, "cannot list the spaces");

    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(dir));) {
        struct shm_file file;
        if (name_parse(entry->d_name, &file) && (file.daemon == home_id()) == own &&
            is_own_file(dir, entry->d_name))
            result = visit(&file, failure);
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
