/*
 * docs/concepts.md and docs/messages.md as plain data: one space, in which each step happens whole
 * and at once.
 *
 * It shares no code with shmsync and knows of no daemon, so a restart has to change nothing, but
 * for losing the messages of an object that nobody has open. model.c has the space and its members,
 * model_handle.c names and lifetimes, and the other files what each kind of object does.
 */
#pragma once

#include "tests/model/sequence/step.h"

#define LIFETIMES (SHMSYNC_PERSIST | SHMSYNC_TRANSIENT)

/* Each has a name or a handle, but for the one that is being made. */
#define OBJECTS (NAMES + MEMBERS * SLOTS + 1)

/* A code of 0 means that there is none. */
struct fault {
    int code;
    uint32_t culprit;
};

enum phase {
    EMPTY,
    RUNNING,
    READY,
    FAILED,
};

/* A permit, or a once's attempt or bound value. */
struct possession {
    const struct handle *owner;
    uint32_t died; /* the label of a dead owner whose heir has yet to be told */
};

enum overdue {
    NOT_OVERDUE,
    UNLINKING,
    EXPIRING,
};

struct channel {
    struct end {
        enum {
            UNOPENED,
            OPENED,
            LEFT
        } state;
        uint64_t read;
    } ends[LARGEST + 1];
    struct message messages[CAPACITY / 64]; /* the latest */
    uint32_t last_closer;
    bool lost;
};

#define PARTS 4 /* of one reply: too few to hold its worker back, unless they are large */

struct job {
    enum job_state {
        VACANT,
        WAITING,
        TAKEN,
        REPLIED,
        FINISHED,
        REFUSED,
        LOST
    } state;
    uint64_t id;
    struct message request;
    const struct handle *caller;
    const struct handle *worker;
    bool cancelled;
    uint32_t attempt;
    uint32_t died; /* the label of the last worker that died with it */
    struct fault loss;
    struct message parts[PARTS];
    uint32_t written;
    uint32_t read;
    uint32_t returned; /* the parts that have been read, and are no longer lent */
};

struct queue {
    struct job jobs[QUEUE_SLOTS];
    struct fault vacancy;
};

struct object {
    enum kind kind;
    uint32_t name;
    bool named;
    bool expired;
    enum overdue overdue;
    uint32_t lifetime;
    uint32_t size;
    uint32_t come; /* signalers */
    struct fault fault;
    uint64_t value; /* what has been sent, signalled, added, set or published; or arrivals */
    enum phase phase;
    uint64_t attempt;
    struct possession possessions[LARGEST];
    struct channel channel;
    struct queue queue;
};

struct handle {
    struct object *object; /* NULL in an empty slot */
    struct member *member;
    struct step opening;
    uint64_t cursor; /* signals taken, or rounds completed */
    bool arrived;
    struct job *calls[AT_ONCE];
    struct job *jobs[AT_ONCE];
};

struct member {
    uint32_t label; /* 0 unless it is attached */
    uint32_t flags;
    struct fault end; /* of the space, for as long as this member stays */
};

struct model {
    struct member members[MEMBERS];
    struct handle handles[MEMBERS * SLOTS];
    struct object objects[OBJECTS];
    bool occupied; /* by others than observers, since it last started afresh */
    struct fault end;
    struct fault last_death;
    struct fault last_fault; /* what SHMSYNC_JOIN is told */
};

extern struct model model;

#define EACH(item, array) \
    for (__typeof__ (&(array)[0])(item) = (array); (item) < (array) + COUNT_OF(array); (item)++)

struct outcome model_take(const struct step *step);
size_t model_member_count(void);

struct object *object_named(uint32_t name);
size_t object_handle_count(const struct object *object);

/* Its lifetime is over. It keeps its name while an observer may own something in it. */
void object_outlive(struct object *object, enum overdue overdue);

void object_break(struct object *object, int code, const struct member *culprit);

struct outcome handle_open(struct handle *handle, const struct step *step);
struct outcome handle_renew(struct handle *handle);
struct outcome handle_abort(struct handle *handle);
void handle_end(struct handle *handle, bool died);
struct outcome handle_use(struct handle *handle, const struct step *step);

/* The result of a call that can go no further. The space's end is the cause, so it comes first. */
struct outcome blocked(const struct handle *handle);

struct outcome channel_admit(struct object *object, const struct step *opening);
struct outcome channel_enter(struct handle *handle);
void channel_leave(struct object *object, const struct handle *handle, bool died);
struct outcome channel_use(struct handle *handle, const struct step *step);

void queue_enter(struct handle *handle);
void queue_leave(struct object *object, const struct handle *handle, bool died);
struct outcome queue_use(struct handle *handle, const struct step *step);

static inline uint32_t chunked_size(uint32_t bytes)
{
    return ROUND_UP(bytes, 4096U);
}

static inline struct handle *handle_at(uint32_t member, uint32_t slot)
{
    return &model.handles[member * SLOTS + slot];
}

static inline bool is_keeper(const struct member *member)
{
    return member->label && !(member->flags & SHMSYNC_OBSERVER);
}

static inline bool is_signaler(const struct step *opening)
{
    return opening->kind == SEMAPHORE && opening->size;
}

static inline struct outcome outcome_of(int result)
{
    return (struct outcome){.result = result};
}

static inline struct outcome outcome_of_fault(struct fault fault)
{
    return (struct outcome){.result = fault.code, .culprit = fault.culprit};
}
