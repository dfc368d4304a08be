/*
 * The catalog region: a space's names, its members, and who has what open.
 *
 * Only the daemon writes it; members map it read-only. It is a header followed by records. A record
 * keeps its place, its type and its cell in the arena for as long as the region exists, and is
 * reused only for the same purpose. So a stale reference always finds the right type of thing, and
 * the record's serial number tells whether it is still the same one.
 */
#pragma once

#include "shm/text.h"

#define CATALOG_MAGIC UINT64_C(0x636e79736d6873) /* "shmsync" */
#define LAYOUT_VERSION 1

/* Both regions are mapped at their limit from the start, so growing them moves nothing. */
#define CATALOG_LIMIT (UINT32_C(256) << 20)
#define ARENA_LIMIT (UINT32_C(1) << 30)

/* A reference is a record's offset in units of RECORD_ALIGN. It fits REF_BITS, and 0 is none. */
#define RECORD_ALIGN 64
#define REF_BITS 24
#define REF_MASK ((UINT32_C(1) << REF_BITS) - 1)

enum record_type {
    RECORD_MEMBER = 1,
    RECORD_OBJECT,
    RECORD_HANDLE,
};

#define RECORD_FREE 0 /* the `state` of an unused record of any type */

struct record {
    uint32_t type;
    _Atomic uint32_t state;
    _Atomic uint32_t serial; /* changes before anything else does when the record is reused */
    uint32_t cell;           /* offset in the arena */
    uint32_t cell_size;
    uint32_t next_member; /* chains all member records, used or not */
};

enum member_state {
    MEMBER_EXPECTED = 1, /* a launcher announced it, and it has not attached */
    MEMBER_JOINING,      /* it has its slot, and may be arming its life word */
    MEMBER_LIVE,
    MEMBER_ENDED, /* it left or died, but its threads may still write to the arena */
    MEMBER_GONE,  /* kept only so that faults and events can name it */
};

enum member_fate {
    FATE_NONE, /* it is live, or it never joined */
    FATE_LEFT,
    FATE_DIED,
};

/* How a process ended: 0 if unknown, else one of these bits and a status or a signal number. */
#define ENDING_EXITED 0x100U
#define ENDING_KILLED 0x200U
#define ENDING_DECLARED 0x400U /* the member said so itself, ahead of its exit */
#define ENDING_NUMBER 0xffU

/* What tells a process from an earlier one with its pid. Either is 0 if it is unknown. */
struct birth {
    uint64_t pidfd_inode; /* unique from Linux 6.9 on */
    uint64_t ticks;       /* its start time */
};

/* In the flags of an expected child: it may attach under any label. */
#define MEMBER_ANY_LABEL 0x10000U

/* A bridge or, with SHMSYNC_OBSERVER, a command that asks one. It makes no member events. */
#define MEMBER_HIDDEN 0x20000U

/* It is gone from the start, and stands for a member on another host, or for that host. */
#define MEMBER_FOREIGN 0x40000U

struct member_record {
    _Alignas(RECORD_ALIGN) struct record record;
    uint32_t flags;
    int32_t pid;       /* as the member sees it */
    int32_t outer_pid; /* as the daemon sees it; 0 if it cannot */
    uint32_t life;     /* the value of its armed life word */
    _Atomic uint32_t epoch;
    _Atomic uint32_t fate;
    _Atomic uint32_t ending;
    _Atomic uint32_t request;        /* the last request that changed the catalog */
    _Atomic uint32_t request_result; /* the record that it made, if any */
    _Atomic uint64_t ended_at;
    uint64_t pid_namespace; /* the inode of the one that `pid` is in, or 0 */
    uint64_t nonce; /* in the name of its lock file, which others could otherwise take first */
    uint32_t uid;
    _Atomic uint32_t has_reason;
    char label[NAME_SIZE];
    char reason[NAME_SIZE]; /* its own word on why it failed, written before `has_reason` */
    struct birth birth;
};

/* Whether `member` is in the process of `other`. A message then adds THIS_PROCESS to its name. */
static inline bool member_is_in(const struct member_record *member,
                                const struct member_record *other)
{
    return member->pid == other->pid && member->pid_namespace == other->pid_namespace &&
           member->birth.pidfd_inode == other->birth.pidfd_inode;
}
#define THIS_PROCESS ", which is this process"

#define UUID_SIZE 16
#define UUID_TEXT_SIZE 41

/* As nvidia-smi shows it. */
void uuid_format(const uint8_t uuid[UUID_SIZE], char text[UUID_TEXT_SIZE]);

/* What the opens of a channel or a queue state beside its size. */
enum term {
    TERM_LIMIT,
    TERM_CAPACITY,                 /* a channel's */
    TERM_ATTEMPTS = TERM_CAPACITY, /* a queue's */
    TERM_COUNT,
};

enum object_state {
    OBJECT_NAMED = 1,
    OBJECT_UNLINKED, /* it works on for the handles that remain */
    OBJECT_EXPIRED,  /* the last member left; only observers' handles can remain */
};

struct object_record {
    _Alignas(RECORD_ALIGN) struct record record;
    uint32_t kind;            /* see kinds.h */
    _Atomic uint32_t flags;   /* SHMSYNC_PERSIST, SHMSYNC_TRANSIENT or neither */
    _Atomic uint32_t size;    /* in the kind's unit; 0 until an open has stated it */
    _Atomic uint32_t arrived; /* the signalers that have come so far */
    _Atomic uint64_t blame;   /* who broke or closed it; 0 while it is sound */
    _Atomic uint64_t blamed_at;
    _Atomic uint64_t bytes;     /* of a buffer or a spool */
    _Atomic uint64_t deposited; /* the generation that has those bytes */
    union {
        _Atomic uint64_t device[2]; /* the UUID of a GPU buffer's GPU */
        uint64_t terms[TERM_COUNT]; /* fixed before any wait can use them */
    };
    uint32_t creator;           /* the uid that is charged for it */
    _Atomic uint32_t depositor; /* and the one that is charged for a buffer's memory */
    char name[NAME_SIZE];
    _Atomic uint32_t tentative; /* nobody stated its lifetime, which a later open may change */
    _Atomic uint32_t overdue;   /* 0, or the state that it is to take once it has no owner */
};

enum handle_state {
    HANDLE_OPEN = 1,
    HANDLE_ENDED, /* it counts as closed, but its member may still touch the object's cell */
};

/* Beside the public flags. */
#define HANDLE_SIGNALER 0x10000U    /* or the writer of a channel, or a worker */
#define HANDLE_CREATOR 0x20000U     /* its open made the object */
#define HANDLE_ONLOOKER 0x40000U    /* its open takes no rank, end or duty */
#define HANDLE_KEEP_NEW 0x80000U    /* the object is persistent if this open creates it */
#define HANDLE_DISPOSABLE 0x100000U /* a lock is transient while all its opens have said this */
#define HANDLE_NEXT_SET 0x200000U   /* a barrier whose ranks have met and left is replaced */
#define HANDLE_WAKES_FEW 0x400000U  /* its library heeds a cell's line and subscriber */

/* An open does without these if the daemon lacks FEATURE_HINTS. */
#define HANDLE_HINTS (HANDLE_DISPOSABLE | HANDLE_NEXT_SET | HANDLE_WAKES_FEW)

struct handle_record {
    _Alignas(RECORD_ALIGN) struct record record;
    uint32_t member;
    uint32_t object;
    uint32_t flags;
    uint32_t rank;
    _Atomic uint64_t generation; /* of the buffer whose descriptor it holds, or 0 */
};

#define OWNER_SHARED UINT32_MAX /* the configuration says who may come */

#define JOURNAL_CAPACITY 16
#define EVENT_CAPACITY 4096

/* A permit, a once or an event can name its member until this many more have gone. */
#define DEPARTED_KEPT (EVENT_CAPACITY / 2)

struct journal_entry {
    uint32_t offset;
    uint32_t width; /* 4 or 8 bytes */
    uint64_t value;
};

/* Where the daemon's directory was, so that another daemon can tell whether it still is. */
struct home_address {
    uint64_t mount_namespace;
    uint64_t parent_device;
    uint64_t parent_inode;
    char dir[96];
    uint64_t inode;
};

/*
 * An epoch lasts from the first member's arrival until the last has left. A space has ended for a
 * member if `ended_epoch` has reached the epoch in which that member joined.
 */
struct catalog_header {
    _Alignas(RECORD_ALIGN) _Atomic uint64_t magic; /* stored last when the region is made */
    uint32_t version;
    uint32_t owner; /* a uid, or OWNER_SHARED */
    uint64_t id;
    uint32_t creator;      /* the uid that is charged for it */
    _Atomic uint32_t used; /* bytes of header and records */
    _Atomic uint32_t arena_used;
    _Atomic uint32_t first_member;
    _Atomic uint32_t epoch;
    _Atomic uint32_t occupied; /* a member other than an observer joined in this epoch */
    _Atomic uint32_t ended_epoch;
    _Atomic uint64_t last_death; /* a blame; 0 if nobody has died in this epoch */
    char name[NAME_SIZE];
    shmsync_fault ends[2]; /* why it ended, by the epoch's parity */
    struct home_address home;
    _Atomic uint64_t features; /* a daemon that lacks one of these must leave the space alone */

    _Alignas(RECORD_ALIGN) uint32_t last_serial;
    _Atomic uint32_t journal_length; /* nonzero while a committed change is being applied */
    struct journal_entry journal[JOURNAL_CAPACITY];

    _Atomic uint64_t event_count;
    _Atomic uint64_t events[EVENT_CAPACITY]; /* mentions, tagged with SHMSYNC_MEMBER_* */
};

static inline const void *catalog_at(const struct catalog_header *catalog, uint32_t ref)
{
    return (const char *)catalog + (size_t)ref * RECORD_ALIGN;
}

static inline uint32_t catalog_ref(const struct catalog_header *catalog,
                                   const struct record *record)
{
    return (uint32_t)(((const char *)record - (const char *)catalog) / RECORD_ALIGN);
}

/* The size of a type's records, or 0 if there is no such type. */
uint32_t record_size(uint32_t type);

/* The record after `record`, the first if that is NULL, or NULL at the end. */
const struct record *catalog_next(const struct catalog_header *catalog,
                                  const struct record *record);

/* The record in use at `ref`, which may be nonsense, if it is of this type; otherwise NULL. */
const void *catalog_find(const struct catalog_header *catalog, uint32_t ref, enum record_type type);

/*
 * A mention names a member in one word: its serial (32 bits), its reference (24) and, on top, a
 * tag (8). A blame is a mention whose tag is the negated SHMSYNC_E* code, so it is never 0.
 * Two tags give SHMSYNC_EABORTED: that code itself for GPU work, and BLAME_ABORT for a call.
 */
#define BLAME_ABORT SHMSYNC_EFAILED

static inline uint64_t mention_make(uint32_t ref, uint32_t serial, unsigned tag)
{
    return (uint64_t)tag << 56 | (uint64_t)ref << 32 | serial;
}

static inline unsigned mention_tag(uint64_t mention)
{
    return (unsigned)(mention >> 56);
}

static inline uint32_t mention_ref(uint64_t mention)
{
    return (uint32_t)(mention >> 32) & REF_MASK;
}

/* The member that `mention` names, as its id. */
static inline uint64_t mention_member(uint64_t mention)
{
    return mention_make(mention_ref(mention), (uint32_t)mention, 0);
}

/* The bell tone on which a member listens. */
#define BELL_TONES 31

static inline unsigned member_tone(uint64_t member)
{
    return (uint32_t)member % BELL_TONES;
}

static inline uint64_t blame_make(uint64_t member, int code)
{
    return member | mention_make(0, 0, (unsigned)-code);
}

/*
 * Copies the member that `mention` names, which may come from the arena and so be nonsense. Returns
 * false if there is none, or if its record has been reused. Async-signal-safe, as are the next two.
 */
bool catalog_read_member(const struct catalog_header *catalog, uint64_t mention,
                         struct member_record *out);

/* Fills in the signal or the exit status. */
void fault_set_ending(shmsync_fault *fault, uint32_t ending);

/* Turns a blame into a fault, with what is still known of the member. */
void catalog_read_blame(const struct catalog_header *catalog, uint64_t blame, shmsync_fault *out);

/* The fault of an object that `blame` broke or closed. */
void catalog_read_break(const struct catalog_header *catalog, const struct object_record *object,
                        uint64_t blame, shmsync_fault *out);
