/*
 * A space, and the daemon's index of it.
 *
 * Nothing on the heap is state: life/adopt.c rebuilds all of it from the catalog. Changes go to the
 * catalog first and to the arena second, and what they do to the arena is safe to repeat.
 */
#pragma once

#include "daemon/model/tally.h"
#include "daemon/store/store.h"

struct space_key {
    uint64_t id;
    uint32_t owner;
    const char *name;
};

struct space {
    struct space_key key; /* first, so that the trees' keys can be pointers to these */
    struct store store;
    LIST_ENTRY(space) link;        /* the newest first */
    uint64_t number;               /* rises with each space that this daemon meets */
    TAILQ_HEAD(, member) members;  /* joining, live or ended, oldest first */
    TAILQ_HEAD(, member) expected; /* children that have not attached */
    TAILQ_HEAD(, member) departed; /* gone, and named by no object; oldest first */
    size_t departed_count;
    size_t attached_count; /* joining or live */
    size_t keeper_count;   /* live, and not observers */
    LIST_HEAD(, object) objects;
    void *names; /* a tsearch() tree of the named objects */
    struct tally tally;
    bool damage_handled;
    bool indexed;
    bool deserted; /* it had nobody attached, and so had ended its epoch, when last tidied */
};

/* The request on whose behalf a change is made. It is committed together with that change. */
struct receipt {
    struct member *member;
    uint32_t number;
};

LIST_HEAD(space_list, space);
extern struct space_list spaces;

struct space *space_find(uint32_t owner, const char *name);
struct space *space_find_by_id(uint64_t id);

/* For a walk in parts: the space after the one with this id and number, or with 0 the first. */
struct space *space_after(uint64_t id, uint64_t number);

/* An index with a store that is not open yet, or NULL without memory. */
struct space *space_new(void);
int space_create(uint32_t owner, uint32_t creator, const char *name, struct space **out,
                 struct failure *failure);

/* Lets an open space be found, and counts it against its creator's quota. */
int space_index(struct space *space, struct failure *failure);

/* Frees the index and, with `remove`, deletes the space's files. */
void space_free(struct space *space, bool remove);

/* The fault that ended the current epoch, or NULL. */
const shmsync_fault *space_fault(const struct space *space);

static inline const char *space_name(const struct space *space)
{
    return space->store.catalog->name;
}
