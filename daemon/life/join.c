#include "daemon/life/join.h"

#include "daemon/life/departure.h"
#include "daemon/life/expect.h"
#include "daemon/model/notice.h"
#include "daemon/store/history.h"
#include "daemon/store/home.h"
#include "shm/life.h"

bool is_one_host;

static bool space_has_bridge(const struct space *space)
{
    const struct member *member;

    TAILQ_FOREACH(member, &space->members, link) {
        if (member_is_bridge(member) && member_state(member) == MEMBER_LIVE)
            return true;
    }
    return false;
}

int member_check_admission(struct space *space, uint32_t owner, const char *name, uint32_t flags,
                           struct failure *failure)
{
    const shmsync_fault *fault = space ? space_fault(space) : NULL;
    if (flags == MEMBER_HIDDEN && space && space_has_bridge(space))
        return failure_set(failure, SHMSYNC_EBUSY, "space '%s' has a bridge already", name);
    if (fault && !(flags & MEMBER_HIDDEN))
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
        member->lock_fd = shm_file_open(space->store.id, member_lock_part(member).text,
                                        O_RDWR | O_CREAT | O_EXCL);
    if (member->lock_fd < 0) {
        result = failure_set_errno(failure, errno, "the daemon cannot add '%s'", request->label);
        member_free(member);
        return result;
    }

    member->record->flags = request->flags;
    member->record->outer_pid = peer->pid;
    member->record->uid = peer->uid;
    member->record->pid_namespace = request->pid_namespace;
    STORE_STAGE(&space->store, member->record->record.state, MEMBER_JOINING);
    store_commit(&space->store);
    member_index(member);
    *out = member;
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
    atomic_store(&store->arena->bridge.one_host, is_one_host);
    if (member_is_bridge(member))
        atomic_store(&store->arena->bridge.present, true);
    member_commit_with_event(member, SHMSYNC_MEMBER_JOINED);
    if (!member_is_hidden(member))
        notice_of_member(NOTICE_MEMBER_JOINED, member, NULL);

    space->keeper_count += member_is_keeper(member);
    if (expectation)
        expectation_free(expectation);
    return 0;
}
