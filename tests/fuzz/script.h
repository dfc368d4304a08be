/*
 * An input as a list of moves by a few peers. A move names a peer, a handle or an object by a small
 * number, so that a mutation tends to make another move that means something.
 */
#pragma once

#include "tests/fuzz/fuzz.h"

enum action {
    ACTION_ATTACH,  /* HELLO, arming and JOIN. With `detail` 1 it stops before JOIN. */
    ACTION_REQUEST, /* of type `detail` */
    ACTION_RAW,     /* the same, with the next `size` bytes of input laid over it at `value` */
    ACTION_CUT,     /* the same, but only its first `size` bytes */
    ACTION_STORE,   /* `value` in word `size` of the cell of a record of type `detail` */
    ACTION_OWN,     /* as a store in the object's cell, with the handle from bit `detail` on */
    ACTION_HANG_UP,
    ACTION_END, /* with `value` in its life word */
    ACTION_RESTART,
    ACTION_STATUS,
    ACTION_COUNT,
};

enum attachment {
    ATTACHMENT_NONE,
    ATTACHMENT_SEALED_MEMORY,
    ATTACHMENT_LOOSE_MEMORY,
    ATTACHMENT_LIVE_PROCESS,
    ATTACHMENT_ENDED_PROCESS,
    ATTACHMENT_COUNT,
};

struct move {
    uint8_t action;
    uint8_t detail;
    uint8_t peer;
    uint8_t slot; /* of the handle that it means, or that it makes */
    uint8_t name;
    uint8_t kind;
    uint8_t attachment;
    uint8_t quirks; /* QUIRK_* */
    uint32_t flags;
    uint32_t size;
    uint64_t value; /* in a request: the rank, the generation and the bytes */
};

/* An open's terms are in `value`, above the rank. A queue's attempts take the capacity's place. */
#define CAPACITY_SHIFT 32
#define LIMIT_SHIFT 40
#define SMALL_TERMS (UINT64_C(16384) << LIMIT_SHIFT | UINT64_C(2) << CAPACITY_SHIFT)

#define QUIRK_REPEAT 1U   /* it has the number of the last request */
#define QUIRK_BY_ID 2U    /* an open names the object of the handle in `slot` */
#define QUIRK_ABANDONS 4U /* a resumption gives up the last request */

void script_play(const void *data, size_t size);

/* Ends the peers that a script has left. */
void script_finish(void);

/* A script that leaves two spaces, with members and objects of every kind and in many states. */
extern const struct move scene[];
extern const size_t scene_size;
