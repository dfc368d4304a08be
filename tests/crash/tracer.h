/*
 * Leading one thread of another process from stop to stop, with ptrace.
 *
 * Between calls the thread is stopped, and the other threads of its process run free. So its
 * breakpoints are debug registers, which are the thread's own, and no code is patched.
 */
#pragma once

#include "tests/support/test.h"

enum stop {
    STOP_ENTRY, /* to a system call, which a kill now prevents */
    STOP_EXIT,  /* from one */
    STOP_TRAP,  /* after a step, or at a breakpoint */
    STOP_CLONE,
    STOP_EXEC,
    STOP_END, /* it has exited, or it is idle and its work is finished */
};

struct tracee {
    pid_t tid; /* 0 once it is no longer traced */
    uintptr_t pc;
    uintptr_t sp;
    bool idle;     /* it is entering a poll */
    bool sleeping; /* it is entering a futex wait */

    /* For a thread that serves others, and so never returns. See tracer_finish(). */
    const _Atomic bool *finished;
};

/* Skips the test unless this machine lets it trace. Call it before starting any thread. */
void tracer_require(void);

/* Whether the code is optimised and has no sanitizer in it. Other code is too long to step. */
bool tracer_code_is_plain(void);

/* In a child of the tracer: sets the flag that a tracee's `finished` points to. */
void tracer_finish(_Atomic bool *finished);

void tracee_seize(struct tracee *tracee, pid_t tid);

/* Lets it run on untraced. */
void tracee_release(struct tracee *tracee);

/* Sends SIGKILL to `process`, which the tracee belongs to. The caller reaps that process. */
void tracee_kill(struct tracee *tracee, pid_t process);

/* Runs it to its next stop of any kind. */
enum stop tracee_run(struct tracee *tracee);

void tracee_run_until(struct tracee *tracee, enum stop stop);

/* Runs one instruction. */
void tracee_step(struct tracee *tracee);

/* Each replaces the breakpoints: with up to four, or with one, or none if that is 0. */
void tracee_break_at_all(struct tracee *tracee, const uintptr_t *addresses, size_t count);
void tracee_break_at(struct tracee *tracee, uintptr_t address);

/* Runs it to the start of the next thread that it creates, and traces that one in its place. */
void tracee_follow_clone(struct tracee *tracee);

/* These two hold at the first instruction of a function. */
uintptr_t tracee_return_address(const struct tracee *tracee);
uintptr_t tracee_first_argument(const struct tracee *tracee);

void tracee_read(const struct tracee *tracee, uintptr_t address, void *out, size_t size);
