#include "daemon/model/member.h"

#include <stdio.h>
#include <string.h>

#include "daemon/base/loop.h"
#include "daemon/base/watch.h"
#include "daemon/config/quota.h"
#include "daemon/model/notice.h"
#include "daemon/model/recording.h"
#include "daemon/store/fence.h"
#include "daemon/store/history.h"
#include "shm/cluster.h"
#include "shm/life.h"
#include "shm/wake.h"

struct lock_part member_lock_part(const struct member *member)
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
           strcmp(part, member_lock_part(member).text) == 0;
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

void member_commit_with_event(struct member *member, unsigned change)
{
    struct store *store = &member->space->store;
    uint64_t count = store->catalog->event_count;

    if (member_is_hidden(member)) {
        store_commit(store);
        return;
    }
    STORE_STAGE(store, store->catalog->events[count % EVENT_CAPACITY],
                member_id(member) | mention_make(0, 0, change));
    STORE_STAGE(store, store->catalog->event_count, count + 1);
    store_commit(store);
    store_wake(store, &store->arena->membership);
    if (space_is_bridged(store->catalog, store->arena))
        bridge_ring(store->arena);
}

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

int member_hold_fence(struct member *member, struct failure *failure)
{
    if (!(member->record->flags & MEMBER_ANY_LABEL))
        return 0;
    int result = fence_hold(failure);
    member->fenced = result == 0;
    return result;
}

void member_release_process(struct member *member)
{
    if (member->fenced)
        fence_drop();
    member->fenced = false;
    if (member->charged)
        quota_refund(member->record->uid, QUOTA_CONNECTIONS, 1);
    member->charged = false;
    notice_of_member(NOTICE_MEMBER_RELEASED, member, NULL);
    watch_abandon(member->watch);
    source_close(member->exit_source);
    member->watch = NULL;
    member->exit_source = NULL;
    fd_close(&member->lock_fd);
    fd_close(&member->pidfd);
}

void member_free(struct member *member)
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
    space->deserted = false;
    space->attached_count += state == MEMBER_JOINING || state == MEMBER_LIVE;
    space->keeper_count += state == MEMBER_LIVE && member_is_keeper(member);
}

void member_remove_file(struct member *member)
{
    const struct store *store = &member->space->store;
    const struct member_record *record = member->record;
    AUTO_FREE struct span *spans = record->fate ? malloc(RECORDING_SPANS * sizeof(*spans)) : NULL;
    size_t count = spans ? recording_read_all(member, spans) : 0;

    tally_add_member(member);
    if (count || record->fate == FATE_DIED) {
        int code = record->fate == FATE_DIED ? SHMSYNC_EPEERDIED : SHMSYNC_ECLOSED;
        shmsync_fault end;
        catalog_read_blame(store->catalog, blame_make(member_id(member), code), &end);
        history_archive(store->catalog, record->record.serial, &end, spans, count);
    }
    shm_file_remove(store->id, member_lock_part(member).text);
}

void members_free(struct space *space, bool remove)
{
    struct member *member;
    if (remove) {
        TAILQ_FOREACH(member, &space->members, link)
            member_remove_file(member);
    }

    for (uint32_t ref = 0; ref < space->store.place_count; ref++) {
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
    member_free(member);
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
