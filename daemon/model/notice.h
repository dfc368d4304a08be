/* What has happened to a space, told to the layers above without naming them. */
#pragma once

#include <sys/queue.h>

#include "shm/failure.h"

enum notice_what {
    NOTICE_SPACE_CREATED,
    NOTICE_SPACE_ENDED,
    NOTICE_SPACE_REMOVED,
    NOTICE_MEMBER_JOINED,
    NOTICE_MEMBER_LEFT,
    NOTICE_MEMBER_DIED,
    NOTICE_OBJECT_CREATED,
    NOTICE_OBJECT_UNLINKED,
    NOTICE_OBJECT_BROKEN,
    NOTICE_OBJECT_CLOSED,
    NOTICE_JOBS_DROPPED,
    NOTICE_MEMBER_RELEASED, /* its node is about to lose all that ties it to a process */
    NOTICE_LIMIT,
};

struct notice {
    enum notice_what what;
    const struct space *space;
    const struct member *member; /* each of these three may be NULL */
    const struct object *object;
    const shmsync_fault *fault;
};

/* A listener must not change the space: the sender may be in the middle of its lists. */
struct notice_listener {
    void (*hear)(const struct notice *notice);
    STAILQ_ENTRY(notice_listener) link;
};

/* Listeners hear in the order in which they came. */
void notice_listen(struct notice_listener *listener);

void notice_of_space(enum notice_what what, const struct space *space, const shmsync_fault *fault);
void notice_of_member(enum notice_what what, const struct member *member,
                      const shmsync_fault *fault);
void notice_of_object(enum notice_what what, const struct object *object,
                      const shmsync_fault *fault);
