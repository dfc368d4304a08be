/*
 * The daemon's table of kinds; see shm/kinds.h.
 *
 * Only `describe` is required. A kind without one of the other hooks has no such thing: no roles,
 * no owners, nothing to undo. None of them frees anything.
 */
#pragma once

#include "daemon/base/json.h"
#include "daemon/model/handle.h"

/* What a handle is to its object. */
enum role {
    ROLE_PARTICIPANT = 1, /* it may abort the object, and pass over a successor that has broken */
    ROLE_SOURCE = 2,      /* others wait for it, so it cannot join an object that has a blame */
    ROLE_WATCHED = 4,     /* its member's death breaks the object; shm/kinds.h says so */
    ROLE_RIVAL = 8,       /* what its open gets depends on who else has the object open */
};

#define CAUSE_NOT_WOKEN "not_woken" /* the wait is over, and its thread has not run since */

struct kind {
    /* ---- Opening ---- */

    uint32_t (*roles)(uint32_t flags, uint32_t size);

    /* A flag of the opens that know how long the object should last, if only some do. */
    uint32_t decides_lifetime;

    /* Whether SHMSYNC_EXISTING finds nothing, although the name is taken. */
    bool (*is_missing)(const struct object *object);

    /* Whether a closed object gives way to a successor, although the open does not ask for one. */
    bool (*has_served)(const struct object *object, const struct wire_request *open);

    /* Fails if there is no place for this open in an object of the right size. */
    int (*admit)(const struct member *member, const struct object *object,
                 const struct wire_request *open, struct failure *failure);

    /* Fails if the user cannot afford the size that this open gives `object`, or a new one. */
    int (*afford)(uid_t uid, const struct object *object, const struct wire_request *open,
                  struct failure *failure);

    /* Stages what an open changes in the object's record, and what undoes that. */
    void (*stage_open)(struct object *object, const struct wire_request *open);
    void (*undo_open)(struct handle *handle);

    /* The kind's part of handle_enter(). */
    bool (*enter)(struct handle *handle);

    /* ---- Ending. All of these are safe to repeat. ---- */

    /* Whether the clean close of a watched handle closes the object. */
    bool (*closes)(const struct handle *handle);

    /* Acts on what the kind's own fields in the handle's cell say. */
    void (*review)(struct handle *handle);

    /* The handle has ended, but its threads may still run. `death` is a blame, or 0 for a close. */
    void (*ended)(struct handle *handle, uint64_t death);

    /* Its member is gone, and had not finished closing it. cell_release() and a wake follow. */
    void (*gone)(struct handle *handle, uint64_t death);

    /* Brings the cell in line with who has the object open. */
    void (*reconcile)(struct object *object);

    /* Makes the cell show the catalog's blame, if there is one. A wake follows. */
    void (*show_blame)(struct object *object);

    /* ---- Owners; see life/lifetime.h ---- */

    bool (*owns)(const struct handle *handle);
    bool (*may_own)(const struct handle *handle); /* now or soon, without the daemon's knowing */
    bool (*can_be_taken)(const struct object *object);
    bool (*has_news)(const struct object *object); /* of a death, for its next owner */

    /* ---- Memory: WIRE_DEPOSIT takes `*fd`, and WIRE_FETCH sets it to one that is lent ---- */

    int (*deposit)(struct handle *handle, const struct wire_request *request, int *fd,
                   struct failure *failure);
    int (*fetch)(struct handle *handle, const struct wire_request *request, int *fd,
                 struct failure *failure);

    /* ---- Status; docs/control.md lists the fields. The arena may hold nonsense. ---- */

    void (*describe)(cJSON *entry, const struct object *object);

    /* The target to show for a handle's waits, if that is not simply the one in its note. */
    uint64_t (*target)(const struct handle *handle, uint32_t goal, uint64_t noted);

    /* What keeps a wait on a sound object from ending. */
    const char *(*cause)(const struct object *object, uint32_t goal, uint64_t target);

    /* The number of a job that the handle has taken, or 0. */
    uint64_t (*job)(const struct handle *handle);

    /* How often a job has gone back after its worker's death. */
    uint64_t (*retries)(const struct object *object);

    /* Calls stall_add() for each of those causes that members could remove. */
    void (*stalls)(cJSON *stalls, const struct object *object);
};

#define KIND_ROW(NAME, name) extern const struct kind name##_kind;
KINDS(KIND_ROW)

/* The kind is one that this daemon knows: requests and adoption let no other through. */
const struct kind *kind_numbered(enum object_kind number);

static inline const struct kind *kind_of(const struct object *object)
{
    return kind_numbered(object->record->kind);
}

/* These call an object's hook if it has one. Without it the answer is no. */
#define KIND_ASK(object, hook, ...) (kind_of(object)->hook && kind_of(object)->hook(__VA_ARGS__))
#define KIND_TELL(object, hook, ...) \
    (kind_of(object)->hook ? kind_of(object)->hook(__VA_ARGS__) : (void)0)

uint32_t open_roles(const struct wire_request *open);
uint32_t handle_roles(const struct handle *handle);

/* Counts what is new of the object in its space's tally. */
void object_tally(struct object *object);

/* Makes the cell show the catalog's blame, if there is one, and wakes the waiters. */
void object_wake(struct object *object);

/* The same, and its line too (shm/line.h): for what ends every wait. */
void object_wake_all(struct object *object);

/* For a `gone` hook: takes waits that will never end out of those that take turns at the cell. */
void handle_uncount_waits(const struct handle *handle);

/* Shows a new or adopted handle in its object's cell. False says that its record is damaged. */
bool handle_enter(struct handle *handle);
