/* One invocation of a script command: a member with one object open. */
#pragma once

#include "client/cli/base/arguments.h"
#include "client/internal.h"

struct script {
    const struct arguments *arguments;
    const char *name;
    int64_t deadline;
    shmsync_space *space;
    union {
        struct handle *handle;
        shmsync_sem *sem;
        shmsync_once *once;
        shmsync_lock *lock;
        shmsync_barrier *barrier;
    };
};

/* It fails as the library does, and leaves the message in shmsync_last_error(). */
int script_attach(struct script *script, const struct arguments *arguments);

/* How to open the object, as far as the options that all script commands share decide it. */
struct open_request script_request(const struct script *script, enum object_kind kind);

/* What is left of --timeout. */
int64_t script_timeout(const struct script *script);

/* Closes and detaches, however far the script came. */
void script_leave(struct script *script);

#define AUTO_SCRIPT __attribute__((cleanup(script_leave)))
