/*
 * Which directory a process uses when it names none. All of one user's must come to the same.
 *
 * So the environment has no say in where a daemon is started on demand: that is /tmp/shmsync-UID,
 * which no logout removes and no container shares by accident. Among directories that exist, the
 * one that is in use wins.
 *
 * A directory can be removed under its daemon. A daemon in a default directory therefore also
 * listens on the user's beacon, an abstract socket that is named after the user and after /tmp's
 * inode. Whoever calls there has it restore its directory, and is told where that is.
 */
#pragma once

#include <sys/un.h>

#include "shm/paths.h"

#define SYSTEM_DIR "/run/shmsync"

enum dir_purpose {
    DIR_TO_FIND,
    DIR_TO_SERVE, /* where shmsyncd goes when it is started by hand */
    DIR_TO_SPAWN, /* the same as DIR_TO_FIND, or else one for a new daemon */
};

/* The directory that is named (paths.h), or else the default one. It is an absolute path. */
int paths_choose_dir(const char *given, enum dir_purpose purpose, char dir[DIR_SIZE],
                     struct failure *failure);

/* `runtime` stands for $XDG_RUNTIME_DIR here, and may be NULL. */
int default_dir_choose(const char *runtime, enum dir_purpose purpose, char dir[DIR_SIZE],
                       struct failure *failure);

/* Gives the default directory of that rank, which may be "", or returns false after the last. */
bool default_dir_at(size_t rank, const char *runtime, char dir[DIR_SIZE]);

/* Whether `dir` is a default directory of this user alone. */
bool default_dir_is_own(const char *dir, const char *runtime);

/* Makes /tmp/shmsync-UID, unless it exists. */
int default_dir_make(char dir[DIR_SIZE], struct failure *failure);

enum dir_use {
    DIR_ABSENT,
    DIR_IDLE,
    DIR_STORED, /* its daemon has left spaces, which have no members */
    DIR_IN_USE, /* a daemon listens, or members wait for one */
};

/* A daemon must not ask this of its own: closing the state file would drop its lock. */
enum dir_use dir_use(const char *dir);

/* Returns the size of the address. */
socklen_t beacon_address(struct sockaddr_un *address);

enum beacon_answer {
    BEACON_NONE,
    BEACON_SILENT, /* a daemon has it, but is stopped or still starting */
    BEACON_FOUND,
};

enum beacon_answer beacon_call(char dir[DIR_SIZE]);
