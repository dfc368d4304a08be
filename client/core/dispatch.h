/*
 * Which of a member's pollable waits a wake is for. All of it is under the space's poll mutex.
 *
 * One poller's waits of one type on one handle form a group, ordered by target and then by age. If
 * the first is pending then so are the rest, so a wake steps only that one. A group is filed under
 * its bed's bit at the door, or else under the member's tone (shm/wake.h). A solitary wait is a
 * group by itself.
 */
#pragma once

#include "client/core/wait.h"

struct task {
    uint64_t tag;
    uint64_t number; /* rises with each task of its poller */
    uint32_t cancels;
    struct wait wait;       /* has no type if the task watches the members */
    uint64_t next_event;    /* of such a task */
    bool awaits_end;        /* of the space, in place of those events */
    struct group *group;    /* NULL once its handle has gone */
    size_t place;           /* in the group's heap */
    struct task_list *list; /* its poller's list that it is on, or NULL */
    TAILQ_ENTRY(task) link;
};

struct group {
    shmsync_poller *poller;
    struct handle *handle; /* NULL for a watch of the members, which is a group by itself */
    const struct wait_type *type;
    struct object_cell *bed;
    bool subscribed; /* of a solitary wait, which never shares its subscription */
    bool hears_door; /* it was last armed by a subscription */
    struct task **heap;
    size_t count;
    size_t capacity;
    const struct task *offered; /* see binding_poller_open() */
    LIST_ENTRY(group) handle_link;
    LIST_ENTRY(group) link; /* where it is filed */
};

LIST_HEAD(group_list, group);

struct dispatch {
    LIST_HEAD(, shmsync_poller) pollers;
    struct group_list by_bit[DOOR_BITS];
    struct group_list by_tone;
    uint32_t rings; /* the member's tone's and the space's counts, when they were last heeded */
    uint32_t stirs;
};

/* Puts the task in its group. Returns false without memory. */
bool group_add(shmsync_space *space, shmsync_poller *poller, struct task *task);

/* Takes the task out of its group. Returns that group's first task, or NULL if it is no more. */
struct task *group_remove(struct task *task);

/* Makes sure that the next change to the group's object is heard of. True says: on the bell. */
bool group_arm(shmsync_space *space, struct group *group);

/* Whether it has been armed all along, which a wake does not undo for a subscriber. */
bool group_stays_armed(const struct group *group);

/* Calls `due` for each task that a wake since the last call may be for. */
void dispatch_collect(shmsync_space *space, void (*due)(struct task *task));
