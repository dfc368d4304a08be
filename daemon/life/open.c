#include "daemon/life/open.h"

#include "daemon/config/quota.h"
#include "daemon/kinds/kind.h"
#include "daemon/life/close.h"
#include "daemon/life/lifetime.h"
#include "daemon/model/notice.h"

/* An object that has lost its name can still be asked for by those who were handed it. */
static struct object *find(struct space *space, const struct wire_request *request)
{
    if (!request->object)
        return object_find(space, request->name);

    struct object *object = store_node(&space->store, mention_ref(request->object), RECORD_OBJECT);
    return object && object->record->record.serial == (uint32_t)request->object &&
                   object->record->record.state != OBJECT_EXPIRED && !lifetime_is_over(object)
               ? object
               : NULL;
}

/*
 * Finds the name's holder. A caller may know of a close or a death before the daemon has heard of
 * it, so this first catches up with whichever of those could change the answer.
 */
static struct object *find_caught_up(struct space *space, const struct wire_request *request)
{
    struct object *object = find(space, request);
    if (object && object->record->overdue) {
        lifetime_apply_or_free(object);
        object = find(space, request);
    }
    if (!object)
        return NULL;

    bool every_handle =
        request->ref || (request->flags & SHMSYNC_RENEW) || (open_roles(request) & ROLE_RIVAL);
    if (!every_handle && !(object->record->flags & SHMSYNC_TRANSIENT))
        return object;

    struct handle *handle;
    LIST_FOREACH(handle, &object->handles, object_link) {
        handle_catch_up(handle);
        if (!every_handle && handle_is_open(handle) && member_is_keeper(handle->member))
            break;
    }
    return object_is_named(object) || request->object ? object : NULL;
}

static bool asks_for_successor(const struct member *member, const struct object *object,
                               const struct wire_request *request)
{
    if (!object->record->blame || request->object)
        return false;
    if (open_roles(request) & ROLE_PARTICIPANT)
        return request->ref || (request->flags & SHMSYNC_RENEW) ||
               KIND_ASK(object, has_served, object, request);

    /* A plain waiter must not skip the signals of a successor that has broken in its turn. */
    const struct handle *old = handle_find(member, request->ref);
    return old && old->object == object;
}

static void size_describe(uint32_t kind, uint32_t size, char *out, size_t capacity)
{
    const char *unit = kind_rules(kind)->unit;

    out[0] = '\0';
    if (size == SHMSYNC_ANYONE)
        text_append(out, capacity, "SHMSYNC_ANYONE as its signalers");
    else
        text_append(out, capacity, "%u %s%s", size, unit, size == 1 ? "" : "s");
}

static int check_size(const struct object *object, const struct wire_request *request,
                      struct failure *failure)
{
    char has[48];
    char wanted[48];

    if (!request->size || !object->record->size || request->size == object->record->size)
        return 0;
    size_describe(request->kind, object->record->size, has, sizeof(has));
    size_describe(request->kind, request->size, wanted, sizeof(wanted));
    return failure_set(failure, SHMSYNC_EMISMATCH,
                       "%s '%s' has %s, not %s; use the same number everywhere, or unlink it",
                       kind_name(request->kind), object->name, has, wanted);
}

static int check_terms(const struct object *object, const struct wire_request *request,
                       struct failure *failure)
{
    for (size_t i = 0; i < TERM_COUNT && object->record->size; i++) {
        const char *term = kind_rules(request->kind)->terms[i].name;
        if (term && request->terms[i] && request->terms[i] != object->record->terms[i])
            return failure_set(
                failure, SHMSYNC_EMISMATCH,
                "%s '%s' has %s of %lu, not %lu; use the same number everywhere, or unlink it",
                kind_name(request->kind), object->name, term, object->record->terms[i],
                request->terms[i]);
    }
    return 0;
}

static int check_join(const struct member *member, const struct object *object,
                      const struct wire_request *request, struct failure *failure)
{
    const struct object_record *record = object->record;

    if (record->blame && (open_roles(request) & ROLE_SOURCE)) {
        shmsync_fault fault;
        catalog_read_break(object->space->store.catalog, record, record->blame, &fault);
        return failure_set_fault(failure, &fault, "%s '%s' needs SHMSYNC_RENEW, because it is %s",
                                 kind_name(record->kind), object->name,
                                 fault.code == SHMSYNC_ECLOSED ? "closed" : "broken");
    }
    if (!record->tentative && ((record->flags | request->flags) & LIFETIME_FLAGS) == LIFETIME_FLAGS)
        return failure_set(failure, SHMSYNC_EMISMATCH,
                           "%s '%s' is %s, not %s; use the same flag everywhere, or unlink it",
                           kind_name(record->kind), object->name,
                           object_persists(object) ? "SHMSYNC_PERSIST" : "SHMSYNC_TRANSIENT",
                           object_persists(object) ? "SHMSYNC_TRANSIENT" : "SHMSYNC_PERSIST");

    int result = check_size(object, request, failure) ?: check_terms(object, request, failure);
    if (result < 0 || !kind_of(object)->admit)
        return result;
    return kind_of(object)->admit(member, object, request, failure);
}

struct lifetime {
    uint32_t flags;
    bool tentative;
};

/*
 * The first opener to state a lifetime sets it. A waiter that made a semaphore persistent could not
 * know who would signal: a script, whose count must stay, or a server, whose count must not reach
 * its next run. So that lasts only until the first signaler shows which it is.
 */
static struct lifetime lifetime_joined(const struct object_record *record,
                                       const struct wire_request *request)
{
    uint32_t stated = request->flags & LIFETIME_FLAGS;

    if (stated && (!record->flags || record->tentative))
        return (struct lifetime){.flags = stated};
    if (record->tentative && record->flags == SHMSYNC_TRANSIENT &&
        !(request->flags & HANDLE_DISPOSABLE))
        return (struct lifetime){0};
    if (record->tentative && (request->flags & kind_numbered(record->kind)->decides_lifetime))
        return (struct lifetime){.flags = request->flags & HANDLE_KEEP_NEW ? SHMSYNC_PERSIST : 0};
    return (struct lifetime){record->flags, record->tentative};
}

static struct lifetime lifetime_created(const struct object *predecessor,
                                        const struct wire_request *request)
{
    if (request->flags & LIFETIME_FLAGS)
        return (struct lifetime){.flags = request->flags & LIFETIME_FLAGS};
    if (predecessor)
        return lifetime_joined(predecessor->record, request);
    if (request->flags & HANDLE_DISPOSABLE)
        return (struct lifetime){SHMSYNC_TRANSIENT, true};
    if (!(request->flags & HANDLE_KEEP_NEW))
        return (struct lifetime){0};

    return (struct lifetime){SHMSYNC_PERSIST,
                             kind_numbered(request->kind)->decides_lifetime & ~request->flags};
}

/* Stages a new object under the name, which `predecessor` (may be NULL) gives up. */
static int stage_create(const struct member *member, struct object *predecessor,
                        const struct wire_request *request, struct object **out,
                        struct failure *failure)
{
    struct space *space = member->space;
    int result = object_allocate(space, request, member->record->uid, out, failure);
    if (result < 0)
        return result;

    struct object_record *record = (*out)->record;
    struct lifetime lifetime = lifetime_created(predecessor, request);
    record->flags = lifetime.flags;
    record->tentative = lifetime.tentative;
    if (!object_index_name(*out)) {
        object_free(*out);
        return failure_set_errno(failure, ENOMEM, "the daemon cannot add '%s'", request->name);
    }

    if (predecessor)
        STORE_STAGE(&space->store, predecessor->record->record.state, OBJECT_UNLINKED);
    STORE_STAGE(&space->store, record->record.state, OBJECT_NAMED);
    return 0;
}

/* The first opener to state a size sets it. */
static void stage_join(struct object *object, const struct wire_request *request)
{
    struct space *space = object->space;
    struct lifetime lifetime = lifetime_joined(object->record, request);

    if (object->record->overdue)
        STORE_STAGE(&space->store, object->record->overdue, 0);
    if (lifetime.flags != object->record->flags)
        STORE_STAGE(&space->store, object->record->flags, lifetime.flags);
    if (lifetime.tentative != object->record->tentative)
        STORE_STAGE(&space->store, object->record->tentative, lifetime.tentative);
    if (object->record->size || !request->size)
        return;
    STORE_STAGE(&space->store, object->record->size, request->size);
    for (size_t i = 0; i < TERM_COUNT; i++)
        STORE_STAGE(&space->store, object->record->terms[i], request->terms[i]);
}

/* Commits a handle on `holder`, or on a new object that takes its name, all in one step. */
static int commit_open(const struct receipt *receipt, const struct wire_request *request,
                       struct object *holder, bool create, uint32_t *ref, struct failure *failure)
{
    struct space *space = receipt->member->space;
    struct store *store = &space->store;

    AUTO_FREE struct handle *handle = malloc(sizeof(*handle));
    if (!handle)
        return failure_set_errno(failure, ENOMEM, "the daemon cannot open '%s'", request->name);

    struct record *record;
    int result = store_allocate(store, RECORD_HANDLE, CELL_ALIGN, &record, failure);
    if (result < 0)
        return result;

    struct object *object = holder;
    if (create)
        result = stage_create(receipt->member, holder, request, &object, failure);
    else
        stage_join(object, request);
    if (result < 0) {
        store_release(store, record);
        return result;
    }

    *handle = (struct handle){
        .record = (struct handle_record *)record, .member = receipt->member, .object = object};
    handle->record->member = member_ref(receipt->member);
    handle->record->object = object_ref(object);
    handle->record->flags = request->flags | (create ? HANDLE_CREATOR : 0);
    handle->record->rank = request->rank;

    *ref = handle_ref(handle);
    KIND_TELL(object, stage_open, object, request);
    STORE_STAGE(store, record->state, HANDLE_OPEN);
    receipt_stage(receipt, *ref);
    store_commit(store);

    handle_index(handle);
    handle_enter(handle);
    handle = NULL;
    if (create && holder) {
        notice_of_object(NOTICE_OBJECT_UNLINKED, holder, NULL);
        object_free_if_unused(holder);
    }
    if (create)
        notice_of_object(NOTICE_OBJECT_CREATED, object, NULL);
    return 0;
}

int open_object(const struct receipt *receipt, const struct wire_request *request, uint32_t *ref,
                struct failure *failure)
{
    struct member *member = receipt->member;
    struct object *holder = find_caught_up(member->space, request);
    struct wire_request by_name;

    if (holder && request->object && KIND_ASK(holder, has_served, holder, request)) {
        by_name = *request;
        by_name.object = 0;
        request = &by_name;
        holder = find_caught_up(member->space, request);
    }
    if (member_state(member) != MEMBER_LIVE)
        return failure_set(failure, SHMSYNC_ECLOSED, "'%s' has ended", member->record->label);
    if (!holder && request->object)
        return failure_set(failure, SHMSYNC_ECLOSED,
                           "the %s '%s' that this process was handed is no more; open it anew",
                           kind_name(request->kind), request->name);
    if (holder && holder->record->kind != request->kind)
        return failure_set(failure, SHMSYNC_EMISMATCH,
                           "'%s' is of kind %s, not %s; use another name, or unlink it",
                           holder->name, kind_name(holder->record->kind), kind_name(request->kind));

    bool create = !holder || asks_for_successor(member, holder, request);
    if ((request->flags & SHMSYNC_EXISTING) && (!holder || KIND_ASK(holder, is_missing, holder)))
        return failure_set(failure, SHMSYNC_ENOENT, "space '%s' has no %s '%s'",
                           space_name(member->space), kind_name(request->kind), request->name);
    int result = create ? quota_check(member->record->uid, QUOTA_OBJECTS, 1, failure)
                        : check_join(member, holder, request, failure);
    if (result == 0)
        result = quota_check(member->record->uid, QUOTA_HANDLES, 1, failure);

    struct wire_request whole = *request;
    const struct kind *kind = kind_numbered(request->kind);
    kind_complete_open(&whole);
    if (result == 0 && kind->afford && whole.size && (create || !holder->record->size))
        result = kind->afford(member->record->uid, create ? NULL : holder, &whole, failure);
    return result < 0 ? result : commit_open(receipt, &whole, holder, create, ref, failure);
}
