#include "daemon/store/sweep.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "daemon/base/log.h"
#include "daemon/store/home.h"
#include "daemon/store/region.h"
#include "shm/features.h"

/* It is read and not mapped, so that nothing in it can raise SIGBUS. In doubt, it has some. */
static bool has_persistent_objects(int fd, const struct catalog_header *catalog)
{
    struct object_record object;

    if (catalog->journal_length)
        return true;
    for (size_t offset = sizeof(*catalog); offset < catalog->used;
         offset += record_size(object.record.type)) {
        if (pread(fd, &object, sizeof(object), (off_t)offset) < (ssize_t)sizeof(object.record) ||
            !record_size(object.record.type))
            return true;
        if (object.record.type == RECORD_OBJECT && object.record.state == OBJECT_NAMED &&
            (object.flags & SHMSYNC_PERSIST))
            return true;
    }
    return false;
}

static bool is_needed(const struct shm_file *file)
{
    struct catalog_header catalog;

    AUTO_CLOSE int fd = shm_open_of(file, O_RDONLY);
    if (fd < 0)
        return errno != ENOENT;
    memset(&catalog, 0, sizeof(catalog));
    if (read(fd, &catalog, sizeof(catalog)) < 0)
        return true;
    if (catalog.magic != CATALOG_MAGIC)
        return false; /* it was never finished */
    return catalog.version != LAYOUT_VERSION || (catalog.features & ~(uint64_t)FEATURES_KNOWN) ||
           (!home_is_gone(&catalog.home, file->daemon) && has_persistent_objects(fd, &catalog));
}

static int remove_space_if_unneeded(const struct shm_file *arena, struct failure *failure)
{
    struct shm_file catalog = {arena->daemon, arena->space, PART_CATALOG};

    (void)failure;
    AUTO_CLOSE int fd = strcmp(arena->part, PART_ARENA) == 0 ? shm_open_of(arena, O_RDONLY) : -1;
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && !is_needed(&catalog)) {
        log_line(LOG_INFO, "removing a space that a dead daemon left in /dev/shm");
        shm_remove_of(&catalog);
        shm_remove_of(arena);
    }
    return 0;
}

/* The arena is a space's first file, so without it the others are of no use to anyone. */
static int remove_if_without_arena(const struct shm_file *file, struct failure *failure)
{
    (void)failure;
    AUTO_CLOSE int fd =
        shm_open_of(&(struct shm_file){file->daemon, file->space, PART_ARENA}, O_RDONLY);
    if (fd < 0 && errno == ENOENT)
        shm_remove_of(file);
    return 0;
}

void sweep_leftovers(void)
{
    struct failure failure;

    if (shm_files_visit(false, remove_space_if_unneeded, &failure) < 0 ||
        shm_files_visit(false, remove_if_without_arena, &failure) < 0)
        log_line(LOG_ERR, "%s", failure.message);
}
