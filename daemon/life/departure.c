#include "daemon/life/departure.h"

#include "daemon/base/log.h"
#include "daemon/base/loop.h"
#include "daemon/base/process.h"
#include "daemon/base/watch.h"
#include "daemon/life/close.h"
#include "daemon/life/ending.h"
#include "daemon/life/inquest.h"
#include "daemon/model/notice.h"
#include "shm/life.h"
#include "shm/patrol.h"

/* After an exec the pidfd never becomes readable. */
#define GPU_EXIT_MILLISECONDS 5000
#define REWATCH_MILLISECONDS 100

static uv_timer_t rewatch_timer;

int member_watch(struct member *member, struct failure *failure)
{
    bool live = member->record->life && member_state(member) != MEMBER_ENDED;
    int error = watch_start(live ? &member_cell(member)->life : NULL, member->record->life,
                            member->record->outer_pid, &member->lock_fd, member, &member->watch);
    if (error)
        return failure_set_errno(failure, error, "the daemon cannot start a thread to watch '%s'",
                                 member->record->label);
    return 0;
}

/* Breaks what depended on a member that has ended. It is safe to repeat. */
static void member_repair(struct member *member)
{
    struct space *space = member->space;
    const struct member_record *record = member->record;

    if (record->fate && (record->flags & SHMSYNC_VITAL) &&
        record->epoch == space->store.catalog->epoch) {
        int code = record->fate == FATE_DIED ? SHMSYNC_EPEERDIED : SHMSYNC_ECLOSED;
        shmsync_fault fault;
        catalog_read_blame(space->store.catalog, blame_make(member_id(member), code), &fault);
        space_end(space, &fault, NULL);
    }

    struct handle *handle;
    LIST_FOREACH(handle, &member->handles, member_link)
        handle_end(handle);
}

static uint32_t member_ending(const struct member *member)
{
    uint32_t signal = atomic_load(&member_cell(member)->crash_signal) & ENDING_NUMBER;
    uint32_t status = atomic_load(&member_cell(member)->exit_status) & ENDING_NUMBER;

    if (signal)
        return ENDING_KILLED | signal;
    return status ? ENDING_EXITED | ENDING_DECLARED | status
                  : process_ending(member->pidfd, member->record->outer_pid);
}

static void member_announce_end(const struct member *member)
{
    shmsync_fault fault;

    if (member_is_hidden(member))
        return;
    if (member->record->fate == FATE_LEFT) {
        notice_of_member(NOTICE_MEMBER_LEFT, member, NULL);
        return;
    }
    catalog_read_blame(member->space->store.catalog,
                       blame_make(member_id(member), SHMSYNC_EPEERDIED), &fault);
    notice_of_member(NOTICE_MEMBER_DIED, member, &fault);
}

static void member_end(struct member *member, enum member_fate fate)
{
    struct space *space = member->space;
    struct store *store = &space->store;
    struct member_record *record = member->record;
    uint64_t blame = blame_make(member_id(member), SHMSYNC_EPEERDIED);

    if (fate == FATE_DIED && member_is_hidden(member))
        fate = FATE_LEFT;
    if (fate != FATE_NONE && member_is_bridge(member))
        atomic_store(&store->arena->bridge.present, false);
    space->attached_count--;
    space->keeper_count -= member_state(member) == MEMBER_LIVE && member_is_keeper(member);

    if (fate == FATE_DIED) {
        STORE_STAGE(store, record->ending, member_ending(member));
        STORE_STAGE(store, store->catalog->last_death, blame);
    }
    STORE_STAGE(store, record->ended_at, (uint64_t)clock_wall());
    STORE_STAGE(store, record->fate, fate);
    STORE_STAGE(store, record->record.state, MEMBER_ENDED);
    if (fate == FATE_NONE)
        store_commit(store);
    else
        member_commit_with_event(member,
                                 fate == FATE_DIED ? SHMSYNC_MEMBER_DIED : SHMSYNC_MEMBER_LEFT);

    if (fate != FATE_NONE)
        member_announce_end(member);
    member_repair(member);

    /* The waiters come before the log, whose reader may take this thread's core. */
    if (fate == FATE_DIED) {
        shmsync_fault fault;
        catalog_read_blame(store->catalog, blame, &fault);
        inquest_open(member, member->pidfd, &fault);
        log_fault(space_name(space), "", &fault);
    }
}

/* What a live member's life word shows; FATE_NONE for any other member. */
static enum member_fate member_fate(struct member *member)
{
    if (member_state(member) != MEMBER_LIVE)
        return FATE_NONE;
    enum member_fate fate = life_fate(member_cell(member), member->record->life);
    /* A word that was lost with its region says nothing about its member. */
    return space_check_damage(member->space) ? FATE_NONE : fate;
}

static void member_end_early(struct member *member, enum member_fate fate)
{
    member_end(member, fate);
    futex_wake(&member_cell(member)->life, FUTEX_EVERYONE); /* in case nothing woke its watch */
}

static void members_catch_up_deaths(struct space *space)
{
    struct member *member;
    TAILQ_FOREACH(member, &space->members, link) {
        if (member_fate(member) == FATE_DIED)
            member_end_early(member, FATE_DIED);
    }
}

void member_catch_up(struct member *member)
{
    enum member_fate fate = member_fate(member);

    /* It may have left because of a death, which is then the fault that should end the space. */
    if (fate == FATE_LEFT && (member->record->flags & SHMSYNC_VITAL) && !space_fault(member->space))
        members_catch_up_deaths(member->space);
    if (fate != FATE_NONE)
        member_end_early(member, fate);
}

void members_heed_patrol(struct space *space)
{
    const struct store *store = &space->store;
    struct member *member =
        member_find(space, patrol_find_end(store->catalog, store->arena, store->catalog->epoch));
    enum member_fate fate = member ? member_fate(member) : FATE_NONE;

    if (fate != FATE_NONE)
        member_end(member, fate);
}

/* A shortage of threads fails a join, and then also the watch that would clear up after it. */
static void on_rewatch(uv_timer_t *timer)
{
    struct failure failure;
    struct space *space;
    struct member *member;

    LIST_FOREACH(space, &spaces, link) {
        TAILQ_FOREACH(member, &space->members, link) {
            if (member_state(member) == MEMBER_ENDED && !member->watch && !member->exit_source &&
                member_watch(member, &failure) < 0)
                return;
        }
    }
    uv_timer_stop(timer);
}

void member_disconnected(struct member *member)
{
    struct failure failure;

    if (member_state(member) != MEMBER_JOINING) {
        member_catch_up(member);
        return;
    }
    /* It may still be about to arm its word, so its slot too is free only when its lock is. */
    member_end(member, FATE_NONE);
    if (member_watch(member, &failure) == 0 || uv_is_active((uv_handle_t *)&rewatch_timer))
        return;
    log_line(LOG_ERR, "%s", failure.message);
    uv_timer_start(&rewatch_timer, on_rewatch, REWATCH_MILLISECONDS, REWATCH_MILLISECONDS);
}

int member_resume_watch(struct member *member, struct failure *failure)
{
    member->lock_fd = shm_file_open(member->space->store.id, member_lock_part(member).text, O_RDWR);
    if (member->lock_fd < 0 && errno != ENOENT)
        return failure_set_errno(failure, errno, "cannot adopt '%s'", member->record->label);

    if (member_state(member) == MEMBER_JOINING)
        member_end(member, FATE_NONE);
    else if (member_state(member) == MEMBER_ENDED)
        member_repair(member);
    if (member->record->fate == FATE_DIED)
        member_announce_end(member);
    return member_watch(member, failure);
}

static void on_marked(void *context)
{
    struct member *member = context;
    struct space *space = member->space;

    member_catch_up(member);
    /* The word was seen to change. Changing it back revives nobody. */
    if (member_state(member) == MEMBER_LIVE && !space_check_damage(space))
        member_end(member, FATE_DIED);
    space_tidy_or_free(space);
}

static void member_set_gone(struct member *member)
{
    struct space *space = member->space;
    struct store *store = &space->store;
    struct member_record *record = member->record;
    bool died = record->fate == FATE_DIED;

    inquest_conclude(member);
    LIST_EACH_SAFE(handle, &member->handles, member_link)
        handle_free(handle);

    /* The file goes while the daemon holds the lock. A process that takes the lock later, having
     * been stopped in its attach, finds the file unlinked and leaves the slot alone. */
    member_remove_file(member);
    STORE_STAGE(store, record->record.state, MEMBER_GONE);
    if (died)
        member_commit_with_event(member, SHMSYNC_MEMBER_GONE);
    else
        store_commit(store);

    member_release_process(member);
    TAILQ_REMOVE(&space->members, member, link);
    member_forget(member);
}

static void on_exited(void *context, int pidfd)
{
    struct member *member = context;
    struct space *space = member->space;

    (void)pidfd;
    member_set_gone(member);
    space_tidy_or_free(space);
}

/* A GPU may go on working for a process until the driver has let go of it, which comes last. */
static void member_unlocked(struct member *member)
{
    watch_abandon(member->watch);
    member->watch = NULL;
    if (member->record->fate == FATE_DIED && member->pidfd >= 0 &&
        atomic_load(&member_cell(member)->used_gpu) && !process_has_exited(member->pidfd)) {
        AUTO_CLOSE int pidfd = fcntl(member->pidfd, F_DUPFD_CLOEXEC, 0);
        member->exit_source = pidfd < 0 ? NULL : source_open(pidfd, on_exited, member);
        if (member->exit_source) {
            fd_take(&pidfd);
            source_set_deadline(member->exit_source, GPU_EXIT_MILLISECONDS);
            return;
        }
    }
    member_set_gone(member);
}

static void on_unlocked(void *context)
{
    struct member *member = context;
    struct space *space = member->space;

    member_unlocked(member);
    space_tidy_or_free(space);
}

void members_free_gone(struct space *space)
{
    for (struct member *member = TAILQ_FIRST(&space->members), *next; member; member = next) {
        next = TAILQ_NEXT(member, link);
        if (member_state(member) == MEMBER_ENDED && !LIST_EMPTY(&member->handles) &&
            member->watch && watch_is_unlocked(member->watch))
            member_unlocked(member);
    }
}

void members_init(void)
{
    watches_init(on_marked, on_unlocked);
    uv_timer_init(uv_default_loop(), &rewatch_timer);
}
