/* Members' records and nodes. life/ takes them through `enum member_state`. */
#pragma once

#include "daemon/model/space.h"
#include "shm/wire.h"

struct member {
    struct space *space;
    struct member_record *record;
    TAILQ_ENTRY(member) link; /* in the space's list for its state */
    LIST_HEAD(, handle) handles;
    struct connection *connection;
    struct watch *watch;
    struct inquest *inquest;
    struct source *exit_source; /* watches the pidfd of an expected child or of a GPU's user */
    int lock_fd;                /* until the watch takes it */
    int pidfd;
    bool charged;
    bool fenced;
    struct tally tallied; /* its part of its space's tally */
    size_t blames;        /* objects that name it, and so keep its record */
};

/* Keeps what its recording says, and removes its lock file. */
void member_remove_file(struct member *member);

/* Frees a space's members and, with `remove`, their lock files. */
void members_free(struct space *space, bool remove);

/* Makes a node with a new record, which is still free. */
int member_allocate(struct space *space, const struct wire_request *request, struct member **out,
                    struct failure *failure);

/* Undoes member_allocate(). */
void member_free(struct member *member);

/* Makes the node of a record, or returns NULL without memory. */
struct member *member_new(struct space *space, struct member_record *record);

/*
 * Holds the fence for a child that is expected under any label, until its node is freed. The first
 * release would wait for the recorded label, and end the space when the child exits.
 */
int member_hold_fence(struct member *member, struct failure *failure);

/* Enters a member in the space's lists and counts, according to its state. */
void member_index(struct member *member);

/* Commits what is staged together with a SHMSYNC_MEMBER_* event, and tells those who watch. */
void member_commit_with_event(struct member *member, unsigned change);

/* Lets go of all that ties the node to a process. */
void member_release_process(struct member *member);

/* The end of its lock file's name. */
struct lock_part {
    char text[48];
};
struct lock_part member_lock_part(const struct member *member);

/* Whether `part` names the lock file of a member that is not gone. */
bool member_owns_file(const struct space *space, const char *part);

/* Frees the record and the node, which is in no list. */
void member_free_record(struct member *member);

/* Keeps the record of a member that is gone, for as long as something may name it. */
void member_forget(struct member *member);

/* Records why the member failed, unless it has said so before. Commits what is staged. */
void member_set_reason(struct member *member, const char *reason);

/*
 * A blame can name only a member record. This stages one that is gone from the start, and has a
 * live member's identity and a reason of its own. Returns NULL if there is no room.
 */
struct member *member_stage_double(struct member *member, const char *reason);

/* Counts an object that blames the member, or ceases to. */
void member_blame(struct space *space, uint64_t blame);
void member_unblame(struct space *space, uint64_t blame);

/* The member with this id or mention, or NULL. */
struct member *member_find(const struct space *space, uint64_t mention);

/* Stages a request's number and its result. Accepts NULL. */
void receipt_stage(const struct receipt *receipt, uint32_t ref);

static inline enum member_state member_state(const struct member *member)
{
    return member->record->record.state;
}

static inline uint32_t member_ref(const struct member *member)
{
    return store_ref(&member->space->store, &member->record->record);
}

static inline uint64_t member_id(const struct member *member)
{
    return mention_make(member_ref(member), member->record->record.serial, 0);
}

static inline struct member_cell *member_cell(const struct member *member)
{
    return arena_at(member->space->store.arena, &member->record->record);
}

static inline bool member_is_keeper(const struct member *member)
{
    return !(member->record->flags & SHMSYNC_OBSERVER);
}

static inline bool member_is_hidden(const struct member *member)
{
    return member->record->flags & MEMBER_HIDDEN;
}

static inline bool member_is_bridge(const struct member *member)
{
    return member_is_hidden(member) && member_is_keeper(member);
}
