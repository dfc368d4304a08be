/*
 * A member's life word, through which the kernel reports its death.
 *
 * A thread of the member puts the word on its robust futex list. When that thread ends, by a kill,
 * an exit or an exec, the kernel marks the word and wakes the daemon. It does so before it frees
 * the process's memory, which is why this is so much sooner than a pidfd or a socket. A stop or a
 * forked child's exit leaves the word alone, and a mark stays for a daemon that was down.
 *
 *   0                        not armed yet
 *   thread id | WAITERS      alive. The catalog holds a copy of this value.
 *   LIFE_LEFT                it detached
 *   anything else            it died: the kernel's mark, a crash handler's LIFE_DIED, or garbage
 *
 * The mark says that the member is dying, not that its other threads have stopped. For that it
 * holds a POSIX record lock on a file of its own, which a fork does not inherit, and which the
 * kernel drops after the last thread. A member is gone when it is both marked and unlocked.
 * The lock belongs to the descriptor table, so a process that shares the table delays that too:
 * client/cli/wrap/warden.h relies on it.
 *
 * The word is disarmed before the lock is released. Otherwise the slot could pass to a member with
 * the same thread id in another PID namespace, and the kernel would mark that one.
 */
#pragma once

#include <fcntl.h>

#include "shm/arena.h"
#include "shm/futex.h"

#define LIFE_LEFT ((uint32_t)FUTEX_WAITERS)
#define LIFE_DIED ((uint32_t)FUTEX_OWNER_DIED)

/* The waiters bit is set from the start, so the daemon never has to write the word. */
static inline uint32_t life_armed(uint32_t thread_id)
{
    return thread_id | FUTEX_WAITERS;
}

struct life_list {
    struct robust_list_head head;
    struct robust_list entry;
};

/*
 * Has the kernel mark `word` when this thread ends. Returns the value to store there, or else 0.
 * The list replaces the C library's for the thread, which must take no robust mutex. It lies in
 * private memory and reaches the word by an offset, so the arena holds no pointers.
 */
static inline uint32_t life_enlist(struct life_list *list, _Atomic uint32_t *word)
{
    list->entry.next = &list->head.list;
    list->head = (struct robust_list_head){
        .list.next = &list->entry,
        .futex_offset = (long)((uintptr_t)word - (uintptr_t)&list->entry),
    };
    if (syscall(SYS_set_robust_list, &list->head, sizeof(list->head)) < 0)
        return 0;
    return life_armed((uint32_t)syscall(SYS_gettid));
}

static inline enum member_fate life_fate(struct member_cell *cell, uint32_t armed)
{
    uint32_t life = atomic_load(&cell->life);
    if (life == armed)
        return FATE_NONE;
    return life == LIFE_LEFT ? FATE_LEFT : FATE_DIED;
}

/*
 * Stores LIFE_LEFT or LIFE_DIED, if the member is still alive. The store and the wake must be one
 * step: the kernel would not wake the daemon for a word that no longer holds the thread's id.
 */
static inline void life_end(struct member_cell *cell, uint32_t armed, uint32_t end)
{
    if (atomic_load(&cell->life) == armed)
        futex_change_and_wake(&cell->life, FUTEX_OP_SET | FUTEX_OP_OPARG_SHIFT,
                              (uint32_t)__builtin_ctz(end));
}

/* Takes the record lock on a member's file with F_SETLK or F_SETLKW. Returns as fcntl does. */
static inline int life_lock(int fd, int command)
{
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return fcntl(fd, command, &whole);
}
