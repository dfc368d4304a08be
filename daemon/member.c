#include "daemon/member.h"

#include <stdio.h>
#include <string.h>

#include "daemon/connection.h"
#include "daemon/ending.h"
#include "daemon/events.h"
#include "daemon/expect.h"
#include "daemon/handle.h"
#include "daemon/history.h"
#include "daemon/home.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "daemon/quota.h"
#include "daemon/watch.h"
#include "shm/life.h"
#include "shm/wake.h"

/* A permit, a once or an event can name its member until this many more have gone. */
#define DEPARTED_KEPT (EVENT_CAPACITY / 2)

/* After an exec the pidfd never becomes readable. */
#define GPU_EXIT_MILLISECONDS 5000

struct lock_part {
    char text[48];
};

static struct lock_part lock_part(const struct member *member)
{
    struct lock_part part;
    snprintf(part.text, sizeof(part.text), "member%lu-%lx", member_id(member),
             member->record->nonce);
    return part;
}

bool member_owns_file(const struct space *space, const char *part)
{
    uint64_t id = strtoull(part + strcspn(part, "0123456789"), NULL, 10);
    const struct member *member = member_find(space, id);
    return member && member_state(member) != MEMBER_GONE &&
           strcmp(part, lock_part(member).text) == 0;
}

struct member *member_find(const struct space *space, uint64_t mention)
{
    struct member *member = store_node(&space->store, mention_ref(mention), RECORD_MEMBER);
    return member && member_id(member) == mention_member(mention) ? member : NULL;
}

void receipt_stage(const struct receipt *receipt, uint32_t ref)
{
    if (!receipt)
        return;
    struct store *store = &receipt->member->space->store;
    STORE_STAGE(store, receipt->member->record->request, receipt->number);
    STORE_STAGE(store, receipt->member->record->request_result, ref);
}

/* Commits what is staged together with an event, and tells those who watch the members. */
static void commit_with_event(struct member *member, unsigned change)
{
    struct store *store = &member->space->store;
    uint64_t count = store->catalog->event_count;

    STORE_STAGE(store, store->catalog->events[count % EVENT_CAPACITY],
                member_id(member) | mention_make(0, 0, change));
    STORE_STAGE(store, store->catalog->event_count, count + 1);
    store_commit(store);
    wake_notify(store->arena, &store->arena->membership);
}

/* ---- Nodes ---- */

struct member *member_new(struct space *space, struct member_record *record)
{
    struct member *member = malloc(sizeof(*member));
    if (!member)
        return NULL;
    *member = (struct member){.space = space, .record = record, .lock_fd = -1, .pidfd = -1};
    store_set_node(&space->store, &record->record, member);
    return member;
}

int member_allocate(struct space *space, const struct wire_request *request, struct member **out,
                    struct failure *failure)
{
    struct record *record;
    int result = store_allocate(&space->store, RECORD_MEMBER, CELL_ALIGN, &record, failure);
    if (result < 0)
        return result;

    *out = member_new(space, (struct member_record *)record);
    if (!*out) {
        store_release(&space->store, record);
        return failure_set_errno(failure, ENOMEM, "the daemon cannot add '%s'", request->label);
    }
    (*out)->record->pid = request->pid;
    text_clean((*out)->record->label, NAME_SIZE, request->label);
    return 0;
}

/* Lets go of all that ties the node to a process. */
static void member_release_process(struct member *member)
{
    if (member->charged)
        quota_refund(member->record->uid, QUOTA_CONNECTIONS, 1);
    member->charged = false;
    connection_drop(member->connection);
    watch_abandon(member->watch);
    source_close(member->exit_source);
    member->watch = NULL;
    member->exit_source = NULL;
    fd_close(&member->lock_fd);
    fd_close(&member->pidfd);
}

void member_discard(struct member *member)
{
    member_release_process(member);
    store_release(&member->space->store, &member->record->record);
    free(member);
}

void member_index(struct member *member)
{
    struct space *space = member->space;
    enum member_state state = member_state(member);

    if (state == MEMBER_EXPECTED)
        TAILQ_INSERT_TAIL(&space->expected, member, link);
    else if (state != MEMBER_GONE)
        TAILQ_INSERT_TAIL(&space->members, member, link);

    member->charged = state != MEMBER_GONE;
    if (member->charged)
        quota_charge(member->record->uid, QUOTA_CONNECTIONS, 1);
    space->attached_count += state == MEMBER_JOINING || state == MEMBER_LIVE;
    space->keeper_count += state == MEMBER_LIVE && member_is_keeper(member);
}

void members_free(struct space *space, bool remove)
{
    struct member *member;
    if (remove) {
        TAILQ_FOREACH(member, &space->members, link)
            shm_file_remove(space->store.id, lock_part(member).text);
    }

    for (uint32_t ref = 0; ref < space->store.slot_count; ref++) {
        member = store_node(&space->store, ref, RECORD_MEMBER);
        if (!member)
            continue;
        if (member->watch)
            futex_wake(&member_cell(member)->life, FUTEX_EVERYONE);
        member_release_process(member);
        free(member);
    }
}

void member_free_record(struct member *member)
{
    STORE_STAGE(&member->space->store, member->record->record.state, RECORD_FREE);
    store_commit(&member->space->store);
    member_discard(member);
}

void member_forget(struct member *member)
{
    struct space *space = member->space;

    if (!member->blames) {
        TAILQ_INSERT_TAIL(&space->departed, member, link);
        if (++space->departed_count > DEPARTED_KEPT) {
            struct member *oldest = TAILQ_FIRST(&space->departed);
            TAILQ_REMOVE(&space->departed, oldest, link);
            space->departed_count--;
            member_free_record(oldest);
        }
    }
}

static void reason_stage(struct member *member, const char *reason)
{
    text_clean(member->record->reason, NAME_SIZE, reason);
    STORE_STAGE(&member->space->store, member->record->has_reason, true);
}

void member_set_reason(struct member *member, const char *reason)
{
    if (!member->record->has_reason)
        reason_stage(member, reason);
    store_commit(&member->space->store);
}

struct member *member_stage_double(struct member *member, const char *reason)
{
    struct wire_request identity = {.pid = member->record->pid};
    struct member *twin = NULL;
    struct failure failure;

    memcpy(identity.label, member->record->label, NAME_SIZE);
    if (member_allocate(member->space, &identity, &twin, &failure) < 0 || !twin)
        return NULL;
    reason_stage(twin, reason);
    STORE_STAGE(&member->space->store, twin->record->record.state, MEMBER_GONE);
    return twin;
}

void member_blame(struct space *space, uint64_t blame)
{
    struct member *member = member_find(space, blame);
    if (member)
        member->blames++;
}

void member_unblame(struct space *space, uint64_t blame)
{
    struct member *member = member_find(space, blame);
    if (member && --member->blames == 0 && member_state(member) == MEMBER_GONE)
        member_forget(member);
}

/* ---- Joining ---- */

int member_check_admission(struct space *space, uint32_t owner, const char *name, uint32_t flags,
                           struct failure *failure)
{
    const shmsync_fault *fault = space ? space_fault(space) : NULL;
    if (fault)
        return failure_set_fault(failure, fault,
                                 "space '%s' admits nobody until its last member has left, because "
                                 "it has ended",
                                 name);
    if (!(flags & SHMSYNC_JOIN) || (space && space->keeper_count))
        return 0;

    fault = history_last(owner, name);
    if (fault)
        return failure_set_fault(failure, fault, "space '%s' has no member left to join", name);
    return failure_set(failure, SHMSYNC_ENOENT,
                       "space '%s' has no member to join; start it by attaching without "
                       "SHMSYNC_JOIN",
                       name);
}

int member_reserve(struct space *space, const struct wire_request *request,
                   const struct ucred *peer, struct member **out, struct failure *failure)
{
    struct member *member;
    int result = member_allocate(space, request, &member, failure);
    if (result < 0)
        return result;

    if (random_id(&member->record->nonce, failure) == 0)
        member->lock_fd =
            shm_file_open(space->store.id, lock_part(member).text, O_RDWR | O_CREAT | O_EXCL);
    if (member->lock_fd < 0) {
        result = failure_set_errno(failure, errno, "the daemon cannot add '%s'", request->label);
        member_discard(member);
        return result;
    }

    member->record->flags = request->flags;
    member->record->host_pid = peer->pid;
    member->record->uid = peer->uid;
    member->record->pid_namespace = request->pid_namespace;
    STORE_STAGE(&space->store, member->record->record.state, MEMBER_JOINING);
    store_commit(&space->store);
    member_index(member);
    *out = member;
    return 0;
}

static int member_watch(struct member *member, struct failure *failure)
{
    bool live = member->record->life && member_state(member) != MEMBER_ENDED;
    int error = watch_start(live ? &member_cell(member)->life : NULL, member->record->life,
                            member->record->host_pid, &member->lock_fd, member, &member->watch);
    if (error)
        return failure_set_errno(failure, error, "the daemon cannot start a thread to watch '%s'",
                                 member->record->label);
    return 0;
}

static bool is_armed_and_locked(const struct member *member, uint32_t life)
{
    struct flock lock = {.l_type = F_WRLCK};
    return (life & FUTEX_TID_MASK) && life == life_armed(life & FUTEX_TID_MASK) &&
           life_fate(member_cell(member), life) == FATE_NONE &&
           fcntl(member->lock_fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

int member_join(struct member *member, const struct wire_request *request, struct failure *failure)
{
    struct space *space = member->space;
    struct store *store = &space->store;
    struct member_record *record = member->record;

    int result = member_check_admission(space, store->catalog->owner, space_name(space),
                                        record->flags, failure);
    if (result < 0)
        return result;
    if (!is_armed_and_locked(member, request->life))
        return failure_set(failure, SHMSYNC_EPROTO,
                           "'%s' has not armed its life word and taken its lock", record->label);

    record->life = request->life;
    result = member_watch(member, failure);
    if (result < 0) {
        record->life = 0;
        return result;
    }

    STORE_STAGE(store, record->epoch, store->catalog->epoch);
    STORE_STAGE(store, record->record.state, MEMBER_LIVE);
    if (member_is_keeper(member))
        STORE_STAGE(store, store->catalog->occupied, true);
    struct member *expectation = expectation_met_by(member);
    if (expectation)
        STORE_STAGE(store, expectation->record->record.state, RECORD_FREE);
    receipt_stage(&(struct receipt){member, request->head.number}, 0);
    commit_with_event(member, SHMSYNC_MEMBER_JOINED);
    event_of_member("member_joined", member, NULL);

    space->keeper_count += member_is_keeper(member);
    if (expectation)
        expectation_drop(expectation);
    return 0;
}

/* ---- Ending ---- */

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
    return signal ? ENDING_KILLED | signal
                  : process_ending(member->pidfd, member->record->host_pid);
}

static void member_announce_end(const struct member *member)
{
    shmsync_fault fault;

    if (member->record->fate == FATE_LEFT) {
        event_of_member("member_left", member, NULL);
        return;
    }
    catalog_read_blame(member->space->store.catalog,
                       blame_make(member_id(member), SHMSYNC_EPEERDIED), &fault);
    event_of_member("member_died", member, &fault);
    history_add(member->space, HISTORY_MEMBER, NULL, &fault);
}

static void member_end(struct member *member, enum member_fate fate)
{
    struct space *space = member->space;
    struct store *store = &space->store;
    struct member_record *record = member->record;
    uint64_t blame = blame_make(member_id(member), SHMSYNC_EPEERDIED);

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
        commit_with_event(member, fate == FATE_DIED ? SHMSYNC_MEMBER_DIED : SHMSYNC_MEMBER_LEFT);

    if (fate != FATE_NONE)
        member_announce_end(member);
    member_repair(member);

    /* The waiters come before the log, whose reader may take this thread's core. */
    if (fate == FATE_DIED) {
        shmsync_fault fault;
        catalog_read_blame(store->catalog, blame, &fault);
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

static void members_settle_deaths(struct space *space)
{
    struct member *member;
    TAILQ_FOREACH(member, &space->members, link) {
        if (member_fate(member) == FATE_DIED)
            member_end_early(member, FATE_DIED);
    }
}

void member_settle(struct member *member)
{
    enum member_fate fate = member_fate(member);

    /* It may have left because of a death, which is then the fault that should end the space. */
    if (fate == FATE_LEFT && (member->record->flags & SHMSYNC_VITAL) && !space_fault(member->space))
        members_settle_deaths(member->space);
    if (fate != FATE_NONE)
        member_end_early(member, fate);
}

void member_disconnected(struct member *member)
{
    struct failure failure;

    if (member_state(member) != MEMBER_JOINING) {
        member_settle(member);
        return;
    }
    /* It may still be about to arm its word, so its slot too is free only when its lock is. */
    member_end(member, FATE_NONE);
    if (member_watch(member, &failure) < 0)
        log_line(LOG_ERR, "%s", failure.message);
}

int member_resume_watch(struct member *member, struct failure *failure)
{
    member->lock_fd = shm_file_open(member->space->store.id, lock_part(member).text, O_RDWR);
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

    member_settle(member);
    /* The word was seen to change. Changing it back revives nobody. */
    if (member_state(member) == MEMBER_LIVE && !space_check_damage(space))
        member_end(member, FATE_DIED);
    space_tidy(space);
}

static void member_set_gone(struct member *member)
{
    struct space *space = member->space;
    struct store *store = &space->store;
    struct member_record *record = member->record;
    bool died = record->fate == FATE_DIED;

    if (died && !record->ending) {
        STORE_STAGE(store, record->ending, member_ending(member));
        store_commit(store);
    }
    LIST_EACH_SAFE(handle, &member->handles, member_link)
        handle_free(handle);

    /* The file goes while the daemon holds the lock. A process that takes the lock later, having
     * been stopped in its attach, finds the file unlinked and leaves the slot alone. */
    shm_file_remove(store->id, lock_part(member).text);
    STORE_STAGE(store, record->record.state, MEMBER_GONE);
    if (died)
        commit_with_event(member, SHMSYNC_MEMBER_GONE);
    else
        store_commit(store);

    member_release_process(member);
    TAILQ_REMOVE(&space->members, member, link);
    member_forget(member);
    space_tidy(space);
}

static void on_exited(void *context, int pidfd)
{
    (void)pidfd;
    member_set_gone(context);
}

/* A GPU may go on working for a process until the driver has let go of it, which comes last. */
static void on_unlocked(void *context)
{
    struct member *member = context;

    member->watch = NULL;
    if (member->record->fate == FATE_DIED && member->pidfd >= 0 &&
        atomic_load(&member_cell(member)->used_gpu)) {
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

void members_init(void)
{
    watches_init(on_marked, on_unlocked);
}
