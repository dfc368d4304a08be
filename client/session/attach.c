/*
 * Attaching takes two requests. HELLO gives the process a slot. It then takes its lock and arms its
 * life word, and only after that does JOIN make it a member: the daemon never has a member whose
 * death it would not hear of.
 */
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "client/session/life_thread.h"
#include "shm/life.h"

#define START_OVER 1     /* the daemon went away in the middle */
#define ATTEMPTS_MAX 100 /* each of which needs a daemon to have answered, and then gone */
#define PROCESS_NAME_SIZE 16

static int options_check(const shmsync_options *options)
{
    for (size_t i = 0; i < COUNT_OF(options->reserved); i++) {
        if (options->reserved[i])
            return FAIL(SHMSYNC_EINVAL, "shmsync_options.reserved is not zero; zero the whole "
                                        "struct first, or use a newer libshmsync");
    }
    if (options->connect_timeout_ns < SHMSYNC_NONE)
        return FAIL(SHMSYNC_EINVAL,
                    "the connect timeout is %ld; use SHMSYNC_NONE, 0 or nanoseconds",
                    options->connect_timeout_ns);
    return spin_check(options->spin_ns);
}

static int hello_build(struct exchange *hello, const char *name, const shmsync_options *options)
{
    exchange_init(hello, WIRE_HELLO);
    hello->request.flags = options->flags;
    hello->request.pid = getpid();
    hello->fds_wanted = WIRE_FDS_MAX;

    struct stat pid_namespace;
    if (stat("/proc/self/ns/pid", &pid_namespace) == 0)
        hello->request.pid_namespace = pid_namespace.st_ino;

    if (!name)
        name = environment_get("SHMSYNC_SPACE");
    int result = request_set_name(hello->request.name, "the space's name", name ? name : "default");
    if (result < 0)
        return result;
    if (options->label)
        return request_set_name(hello->request.label, "the label", options->label);

    char process[PROCESS_NAME_SIZE] = "";
    prctl(PR_GET_NAME, process);
    AUTO_CLOSE int comm = open("/proc/self/comm", O_RDONLY | O_CLOEXEC);
    ssize_t size = comm < 0 ? -1 : read(comm, process, sizeof(process));
    if (size > 0)
        process[size - 1] = '\0'; /* the process's name is better than this thread's */
    text_clean(hello->request.label, NAME_SIZE, process[0] ? process : "unnamed");
    return 0;
}

static void *region_map(int fd, size_t limit, int protection)
{
    void *base = mmap(NULL, limit, protection, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED)
        return NULL;
    madvise(base, limit, MADV_DONTFORK);
    madvise(base, limit, MADV_DONTDUMP);
    return base;
}

static int regions_map(shmsync_space *space, const struct exchange *hello)
{
    AUTO_CLOSE int catalog_fd = hello->fds[WIRE_FD_CATALOG];
    AUTO_CLOSE int arena_fd = hello->fds[WIRE_FD_ARENA];

    space->catalog = region_map(catalog_fd, CATALOG_LIMIT, PROT_READ);
    space->arena = region_map(arena_fd, MAPPED_SIZE, PROT_READ | PROT_WRITE);
    if (!space->catalog || !space->arena || !recorder_start(space->arena, space->lock_fd))
        return FAIL_ERRNO(errno, "cannot map space '%s' into this process's address space",
                          space->name);

    if (space->catalog->magic != CATALOG_MAGIC || space->catalog->version != LAYOUT_VERSION)
        return FAIL(SHMSYNC_EPROTO,
                    "space '%s' has layout version %u, and libshmsync " SHMSYNC_VERSION
                    " knows version %d; upgrade the library",
                    space->name, space->catalog->version, LAYOUT_VERSION);
    return 0;
}

/* A daemon that has given up on this attach holds the lock, or has unlinked the file. */
static int slot_lock(const shmsync_space *space)
{
    struct stat status;

    if (life_lock(space->lock_fd, F_SETLK) == 0 && fstat(space->lock_fd, &status) == 0)
        return status.st_nlink ? 0 : START_OVER;
    return errno == EAGAIN || errno == EACCES ? START_OVER
                                              : FAIL_ERRNO(errno, "cannot lock the member's file");
}

static int space_join(shmsync_space *space, struct exchange *hello)
{
    AUTO_CLOSE int pidfd = pidfd_of(getpid()); /* only to tell how it died: it may be -1 */
    hello->fd = pidfd;
    int result = link_call(&space->link, hello);
    if (result < 0)
        return result;

    space->lock_fd = hello->fds[WIRE_FD_LOCK];
    result = regions_map(space, hello);
    if (result == 0)
        result = slot_lock(space);
    if (result != 0)
        return result;

    const struct member_record *record = catalog_at(space->catalog, hello->reply.ref);
    space->cell = arena_at(space->arena, &record->record);
    space->member = mention_make(hello->reply.ref, hello->reply.serial, 0);
    space->tone = member_tone(space->member);
    space->link.space = space->catalog->id;
    space->link.member = space->member;
    result = life_thread_start(space);
    if (result < 0)
        return result;

    struct exchange join;
    exchange_init(&join, WIRE_JOIN);
    join.request.life = atomic_load(&space->life_thread.life);
    result = link_call(&space->link, &join);
    if (result < 0)
        return atomic_load(&space->link.rejected) ? START_OVER : result;

    space->epoch = atomic_load(&record->epoch);
    atomic_store(&space->life_thread.joined, true);
    link_alert(&space->link);
    return 0;
}

static int attach_once(const struct binding *binding, const char *dir, struct exchange *hello,
                       const shmsync_options *options, shmsync_space **out)
{
    shmsync_space *space = malloc(sizeof(*space));
    if (!space)
        return FAIL_ERRNO(ENOMEM, "cannot attach");
    *space = (shmsync_space){
        .flags = options->flags,
        .spin = options->spin_ns,
        .references = 1,
        .lock_fd = -1,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .transfer_mutex = PTHREAD_MUTEX_INITIALIZER,
        .poll_mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    memcpy(space->name, hello->request.name, NAME_SIZE);

    int result = link_open(&space->link, binding, dir, !paths_named_dir(options->dir),
                           options->connect_timeout_ns);
    if (result == 0)
        result = gate_create(&space->gate);
    if (result == 0)
        result = space_join(space, hello);
    if (result == 0) {
        *out = space;
        return 0;
    }
    life_thread_stop(space, LIFE_LEFT);
    space_release_or_free(space);
    return result;
}

int binding_attach(const struct binding *binding, const char *space, const shmsync_options *options,
                   shmsync_space **out)
{
    static const shmsync_options defaults;
    struct exchange hello;
    char dir[DIR_SIZE];

    if (!out)
        return fail_null("the place for the result");
    *out = NULL;
    if (!options)
        options = &defaults;

    int result = options_check(options);
    if (result == 0)
        result = hello_build(&hello, space, options);
    if (result == 0)
        result = paths_choose_dir(options->dir, binding->daemon ? DIR_TO_SPAWN : DIR_TO_FIND, dir,
                                  last_failure());
    if (result < 0)
        return result;

    for (int attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
        result = attach_once(binding, dir, &hello, options, out);
        if (result != START_OVER)
            return result;
    }
    return FAIL(SHMSYNC_ENODAEMON, "the daemon in %s keeps restarting; see shmsyncd's log", dir);
}

int shmsync_attach(const char *space, const shmsync_options *options, shmsync_space **out)
{
    return binding_attach(&(struct binding){0}, space, options, out);
}
