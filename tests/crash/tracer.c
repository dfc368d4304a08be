#include "tests/crash/tracer.h"

#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "shm/futex.h"

#define OPTIONS (PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC)
#define SYSCALL_TRAP (SIGTRAP | 0x80)

#ifdef __x86_64__
#define SUPPORTED true
#define DEBUG_REGISTER(n) (offsetof(struct user, u_debugreg) + (n) * sizeof(long))
#define FIRST_ARGUMENT offsetof(struct user, regs.rdi)
#define IS_POLL(call) ((call) == SYS_poll || (call) == SYS_epoll_wait || (call) == SYS_epoll_pwait)
#else
/* On aarch64 a step clears the exclusive monitor, so a compare-exchange loop may never end. */
#define SUPPORTED false
#define DEBUG_REGISTER(n) 0
#define FIRST_ARGUMENT 0
#define IS_POLL(call) false
#endif

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

/* The raw call, since most of the arguments that the C library takes as pointers are numbers. */
static long trace(int request, pid_t tid, uintptr_t address, uintptr_t data)
{
    return syscall(SYS_ptrace, request, tid, address, data);
}

static sigset_t child_signal(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    return set;
}

void tracer_require(void)
{
    sigset_t set = child_signal();
    pid_t pid;

    if (!SUPPORTED)
        test_skip("the tracer knows only x86-64");
    CHILD(pid)
        child_park();
    bool allowed = trace(PTRACE_SEIZE, pid, 0, 0) == 0 && trace(PTRACE_INTERRUPT, pid, 0, 0) == 0 &&
                   waitpid(pid, NULL, 0) == pid &&
                   trace(PTRACE_POKEUSER, pid, DEBUG_REGISTER(0), (uintptr_t)child_park) == 0;
    child_kill(pid);
    if (!allowed)
        test_skip("ptrace, or its debug registers, may not be used here");

    /* It stays pending, so that status_await() cannot miss it. */
    OK(sigprocmask(SIG_BLOCK, &set, NULL));
}

bool tracer_code_is_plain(void)
{
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer) || !defined(__OPTIMIZE__)
    return false;
#else
    return true;
#endif
}

void tracer_finish(_Atomic bool *finished)
{
    atomic_store(finished, true);
    OK(kill(getppid(), SIGCHLD));
}

static int status_take(pid_t tid)
{
    int status;
    CHECK_EQ(TEMP_FAILURE_RETRY(waitpid(tid, &status, __WALL)), tid);
    return status;
}

/* Returns false if the tracee stays idle, and nobody is going to give it more work. */
static bool status_await(const struct tracee *tracee, int *status)
{
    sigset_t set = child_signal();

    if (!tracee->finished || !tracee->idle) {
        *status = status_take(tracee->tid);
        return true;
    }
    while (waitpid(tracee->tid, status, __WALL | WNOHANG) != tracee->tid) {
        if (atomic_load(tracee->finished))
            return false;
        sigwaitinfo(&set, NULL);
    }
    return true;
}

static enum stop tracee_inspect(struct tracee *tracee, int status)
{
    struct __ptrace_syscall_info info;

    if (!WIFSTOPPED(status)) {
        tracee->tid = 0;
        return STOP_END;
    }
    CHECK(trace(PTRACE_GET_SYSCALL_INFO, tracee->tid, sizeof(info), (uintptr_t)&info) > 0);
    bool entry = info.op == PTRACE_SYSCALL_INFO_ENTRY;
    tracee->pc = info.instruction_pointer;
    tracee->sp = info.stack_pointer;
    tracee->idle = entry && IS_POLL(info.entry.nr);
    tracee->sleeping =
        entry && info.entry.nr == SYS_futex && info.entry.args[1] == FUTEX_WAIT_BITSET;

    if (WSTOPSIG(status) == SYSCALL_TRAP)
        return entry ? STOP_ENTRY : STOP_EXIT;
    if (status >> 16 == PTRACE_EVENT_CLONE)
        return STOP_CLONE;
    return status >> 16 == PTRACE_EVENT_EXEC ? STOP_EXEC : STOP_TRAP;
}

static void tracee_interrupt(struct tracee *tracee)
{
    trace(PTRACE_INTERRUPT, tracee->tid, 0, 0); /* it fails if the thread has just exited */
    tracee_inspect(tracee, status_take(tracee->tid));
}

static enum stop tracee_resume(struct tracee *tracee, int request)
{
    for (int signal = 0, status;; signal = WSTOPSIG(status)) {
        OK(trace(request, tracee->tid, 0, (uintptr_t)signal));
        if (!status_await(tracee, &status)) {
            tracee_interrupt(tracee);
            return STOP_END;
        }
        /* Any other signal is the program's own, and is passed on. */
        if (!WIFSTOPPED(status) || (WSTOPSIG(status) | 0x80) == SYSCALL_TRAP)
            return tracee_inspect(tracee, status);
    }
}

void tracee_seize(struct tracee *tracee, pid_t tid)
{
    *tracee = (struct tracee){.tid = tid};
    OK(trace(PTRACE_SEIZE, tid, 0, OPTIONS));
    tracee_interrupt(tracee);
}

void tracee_release(struct tracee *tracee)
{
    if (!tracee->tid)
        return;
    tracee_break_at(tracee, 0);
    OK(trace(PTRACE_DETACH, tracee->tid, 0, 0));
    tracee->tid = 0;
}

void tracee_kill(struct tracee *tracee, pid_t process)
{
    OK(kill(process, SIGKILL));
    /* A process cannot be reaped while a thread of it waits for its tracer. */
    if (tracee->tid && tracee->tid != process)
        CHECK_EQ(status_take(tracee->tid), SIGKILL);
    tracee->tid = 0;
}

enum stop tracee_run(struct tracee *tracee)
{
    return tracee_resume(tracee, PTRACE_SYSCALL);
}

void tracee_run_until(struct tracee *tracee, enum stop stop)
{
    for (enum stop found; (found = tracee_resume(tracee, PTRACE_CONT)) != stop;)
        CHECK(found != STOP_END);
}

void tracee_step(struct tracee *tracee)
{
    CHECK_EQ(tracee_resume(tracee, PTRACE_SINGLESTEP), STOP_TRAP);
}

/* Registers 0 to 3 hold addresses, and the even bits of register 7 enable them. */
void tracee_break_at_all(struct tracee *tracee, const uintptr_t *addresses, size_t count)
{
    uintptr_t enabled = 0;

    for (size_t i = 0; i < count; i++) {
        OK(trace(PTRACE_POKEUSER, tracee->tid, DEBUG_REGISTER(i), addresses[i]));
        enabled |= 1U << 2 * i;
    }
    OK(trace(PTRACE_POKEUSER, tracee->tid, DEBUG_REGISTER(7), enabled));
}

void tracee_break_at(struct tracee *tracee, uintptr_t address)
{
    tracee_break_at_all(tracee, &address, address != 0);
}

void tracee_follow_clone(struct tracee *tracee)
{
    unsigned long tid;

    OK(trace(PTRACE_SETOPTIONS, tracee->tid, 0, OPTIONS | PTRACE_O_TRACECLONE));
    tracee_run_until(tracee, STOP_CLONE);
    OK(trace(PTRACE_GETEVENTMSG, tracee->tid, 0, (uintptr_t)&tid));
    tracee_release(tracee);
    tracee->tid = (pid_t)tid;
    tracee_inspect(tracee, status_take(tracee->tid));
}

uintptr_t tracee_return_address(const struct tracee *tracee)
{
    uintptr_t address;
    tracee_read(tracee, tracee->sp, &address, sizeof(address));
    return address;
}

uintptr_t tracee_first_argument(const struct tracee *tracee)
{
    uintptr_t value;
    OK(trace(PTRACE_PEEKUSER, tracee->tid, FIRST_ARGUMENT, (uintptr_t)&value));
    return value;
}

void tracee_read(const struct tracee *tracee, uintptr_t address, void *out, size_t size)
{
    struct iovec here = {out, size};
    struct iovec there = {(void *)address, size}; /* NOLINT(performance-no-int-to-ptr) */
    CHECK_EQ(process_vm_readv(tracee->tid, &here, 1, &there, 1, 0), size);
}
