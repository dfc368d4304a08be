/* The wrapper has the library's thread, so its clones keep to calls that are async-signal-safe. */
#include "client/cli/wrap/warden.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "client/cli/base/exit.h"
#include "client/cli/base/page.h"
#include "client/cli/base/process.h"
#include "client/cli/wrap/child.h"
#include "shm/futex.h"

#define SWEEP_PAUSE (100 * MILLISECOND)
#define INNER_WARDEN_GRACE (30 * SECOND) /* limited, since any process can take the name */

/* In memory that all three share. */
struct charge {
    char **argv;
    sigset_t mask; /* the program's */
    sigset_t signals;
    pid_t wrapper;
    pid_t warden;
    pid_t program;
    _Atomic uint32_t warden_is_apart; /* it has a process group of its own */
    int error;                        /* why the program did not start */
    int status;
};

/* fork() cannot share descriptors, and takes locks that a clone may have inherited held. */
static pid_t process_clone(unsigned long flags)
{
    return (pid_t)syscall(SYS_clone, flags | SIGCHLD, NULL, NULL, NULL, NULL);
}

_Noreturn static void program_main(struct charge *charge)
{
    charge->program = getpid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == charge->warden) {
        while (!atomic_load(&charge->warden_is_apart))
            futex_wait(&charge->warden_is_apart, 0, FUTEX_EVERYONE, NEVER);
        sigprocmask(SIG_SETMASK, &charge->mask, NULL);
        execvp(charge->argv[0], charge->argv);
        charge->error = errno;
    }
    _exit(EXIT_CANNOT_RUN);
}

/* Reaps what has ended, and returns whether any child is left. */
static bool children_reap(struct charge *charge, pid_t *program)
{
    int status;
    pid_t pid;

    while ((pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
        if (pid == *program) {
            charge->status = status;
            *program = 0;
        }
    }
    return pid == 0;
}

static bool is_warden(pid_t pid)
{
    AUTO_CLOSE int fd = open(process_path(pid, "comm").text, O_RDONLY | O_CLOEXEC);
    char name[sizeof(WARDEN_NAME "\n")] = "";

    return read(fd, name, sizeof(name) - 1) > 0 && strcmp(name, WARDEN_NAME "\n") == 0;
}

/* Their pids cannot be reused, since only this process reaps them. */
static void children_kill(bool spare_wardens)
{
    AUTO_CLOSE int fd = open("/proc/thread-self/children", O_RDONLY | O_CLOEXEC);
    pid_t pid = 0;

    for (char next; read(fd, &next, 1) == 1;) {
        if (next != ' ') {
            pid = 10 * pid + (next - '0');
            continue;
        }
        /* A /proc of another PID namespace lists numbers that are strangers here. */
        siginfo_t info;
        if (waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
            !(spare_wardens && is_warden(pid)))
            kill(pid, SIGKILL);
        pid = 0;
    }
}

/*
 * Each round's orphans are the next round's children. One that cannot be killed is waited for.
 *
 * An orphaned warden is ending its own descendants, and killing it would pass on its wrapper's
 * permit while they still run.
 */
static void descendants_end(struct charge *charge, pid_t program)
{
    struct timespec pause = timespec_of(SWEEP_PAUSE);
    int64_t grace_end = clock_now() + INNER_WARDEN_GRACE;

    if (program)
        kill(program, SIGKILL);
    while (children_reap(charge, &program)) {
        children_kill(clock_now() < grace_end);
        sigtimedwait(&charge->signals, NULL, &pause);
    }
}

_Noreturn static void warden_main(struct charge *charge)
{
    charge->warden = getpid();
    prctl(PR_SET_NAME, WARDEN_NAME);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGCHLD);

    pid_t program = process_clone(0);
    if (program == 0)
        program_main(charge);
    if (program < 0) {
        charge->error = errno;
        _exit(EXIT_FAILURE);
    }

    /* The program stays in the terminal's job, and a signal to the whole job spares the warden. */
    setpgid(0, 0);
    futex_change_and_wake(&charge->warden_is_apart, FUTEX_OP_ADD, 1);
    while (children_reap(charge, &program) && program && getppid() == charge->wrapper) {
        siginfo_t info;
        if (sigwaitinfo(&charge->signals, &info) > 0 && info.si_signo != SIGCHLD &&
            info.si_pid == charge->wrapper)
            kill(program, info.si_signo);
    }
    if (program || WIFSIGNALED(charge->status) || getppid() != charge->wrapper)
        descendants_end(charge, program);
    _exit(EXIT_SUCCESS);
}

static bool has_children(void)
{
    siginfo_t info;
    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

/* `may_sweep` says that every child of this process comes from the program. */
static void warden_await(struct charge *charge, pid_t warden, bool may_sweep)
{
    int status = 0;

    while (waitpid(warden, &status, WNOHANG) == 0) {
        siginfo_t info;
        if (sigwaitinfo(&charge->signals, &info) > 0 && child_needs_signal(&info))
            kill(warden, info.si_signo);
    }
    if (!WIFSIGNALED(status) || !WIFSIGNALED(charge->status))
        return;
    if (may_sweep)
        descendants_end(charge, 0);
    else if (charge->program)
        waitpid(charge->program, NULL, 0);
}

int warden_run(char **program)
{
    struct charge *charge =
        mmap(NULL, sizeof(*charge), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (charge == MAP_FAILED)
        return child_fail_start(program[0], errno);
    *charge =
        (struct charge){.argv = program, .wrapper = getpid(), .status = W_EXITCODE(0, SIGKILL)};
    charge->signals = child_block_signals(&charge->mask);
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* to inherit the program from a warden that is killed */

    bool may_sweep = !has_children(); /* a shell that execs leaves its jobs to this process */
    pid_t warden = process_clone(CLONE_FILES);
    if (warden == 0)
        warden_main(charge);
    if (warden < 0)
        charge->error = errno;
    else
        warden_await(charge, warden, may_sweep);

    int status = charge->error ? child_fail_start(program[0], charge->error) : charge->status;
    munmap(charge, sizeof(*charge));
    return status;
}
