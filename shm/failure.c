#include "shm/failure.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>

static void failure_start(struct failure *failure, const char *format, va_list args) PRINTF(2, 0);

static void failure_start(struct failure *failure, const char *format, va_list args)
{
    failure->message[0] = '\0';
    failure->fault.code = 0;
    text_append_list(failure->message, MESSAGE_SIZE, format, args);
}

int failure_set(struct failure *failure, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    failure_start(failure, format, args);
    va_end(args);
    return code;
}

int failure_set_fault(struct failure *failure, const shmsync_fault *fault, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    failure_start(failure, format, args);
    va_end(args);

    failure->fault = *fault;
    text_append(failure->message, MESSAGE_SIZE, ": ");
    fault_describe(fault, failure->message, MESSAGE_SIZE);
    return fault->code;
}

static const char *remedy_for(int error)
{
    struct rlimit space;

    switch (error) {
    case EMFILE:
        return "raise the limit with ulimit -n";
    case EAGAIN:
        return "raise the limit on processes and threads (ulimit -u, or the cgroup's pids.max)";
    case EFBIG:
        return "raise the limit on the size of files (ulimit -f)";
    case ENOMEM:
        return getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY
                   ? "raise the limit on address space (ulimit -v), of which a space takes 1.25 GiB"
                   : NULL;
    case ENOSPC:
        return "free or enlarge the daemon's /dev/shm (docker run --shm-size)";
    case ENAMETOOLONG:
        return "choose a shorter directory, or mount /proc, which a long one needs";
    default:
        return NULL;
    }
}

int failure_set_errno(struct failure *failure, int error, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    failure_start(failure, format, args);
    va_end(args);

    text_append(failure->message, MESSAGE_SIZE, ": %s", strerror(error));
    const char *remedy = remedy_for(error);
    if (remedy)
        text_append(failure->message, MESSAGE_SIZE, "; %s", remedy);

    if (error == ENOSPC)
        return SHMSYNC_ENOSPC;
    return error == ENOMEM ? SHMSYNC_ENOMEM : SHMSYNC_ESYSTEM;
}

int failure_check_name(struct failure *failure, const char *what, const char *name)
{
    const char *flaw = name_flaw(name);
    if (!flaw)
        return 0;
    return failure_set(failure, SHMSYNC_EINVAL,
                       "%s %s; use 1 to 255 bytes of UTF-8 without control characters", what, flaw);
}

static void signal_describe(int signal, char *out, size_t capacity)
{
#define NAMED(name) [name] = #name
    static const char *const names[] = {
        NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT), NAMED(SIGILL),  NAMED(SIGTRAP),
        NAMED(SIGABRT), NAMED(SIGBUS),  NAMED(SIGFPE),  NAMED(SIGKILL), NAMED(SIGUSR1),
        NAMED(SIGSEGV), NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM),
        NAMED(SIGXCPU), NAMED(SIGXFSZ), NAMED(SIGSYS),
    };
#undef NAMED
    if ((size_t)signal < COUNT_OF(names) && names[signal])
        text_append(out, capacity, "%s", names[signal]);
    else
        text_append(out, capacity, "signal %d", signal);
}

static void death_describe(const shmsync_fault *fault, char *out, size_t capacity)
{
    if (fault->signal) {
        text_append(out, capacity, " was killed by ");
        signal_describe(fault->signal, out, capacity);
    } else if (fault->exit_status >= 0) {
        text_append(out, capacity, " exited with status %d", fault->exit_status);
    } else {
        text_append(out, capacity, " died");
    }
}

shmsync_fault fault_of_abort(int32_t pid, const char *label, const char *reason)
{
    shmsync_fault fault = {
        .code = SHMSYNC_EABORTED, .pid = pid, .exit_status = -1, .time_ns = clock_wall()};

    text_clean(fault.label, NAME_SIZE, label);
    text_clean(fault.reason, NAME_SIZE, reason);
    return fault;
}

void fault_describe(const shmsync_fault *fault, char *out, size_t capacity)
{
    if (!fault->label[0]) {
        text_append(out, capacity, "%s", fault->reason);
        return;
    }

    if (fault->code == SHMSYNC_ELOST) {
        text_append(out, capacity, "host %s was lost: %s", fault->label, fault->reason);
        return;
    }

    text_append(out, capacity, "%s (pid %d)", fault->label, fault->pid);
    if (fault->code == SHMSYNC_EPEERDIED)
        death_describe(fault, out, capacity);
    else if (fault->code == SHMSYNC_EABORTED)
        text_append(out, capacity, " aborted it");
    else
        text_append(out, capacity, " left it");

    if (fault->reason[0])
        text_append(out, capacity, ": %s", fault->reason);
}

const char *fault_cause(int code)
{
    return code == SHMSYNC_EPEERDIED  ? "died"
           : code == SHMSYNC_EABORTED ? "aborted"
           : code == SHMSYNC_ELOST    ? "lost"
                                      : "closed";
}

const char *result_describe(int code)
{
    static const char *const errors[] = {
        [-SHMSYNC_ETIMEDOUT] = "timed out",
        [-SHMSYNC_EPEERDIED] = "a peer died",
        [-SHMSYNC_EABORTED] = "aborted",
        [-SHMSYNC_ECLOSED] = "closed",
        [-SHMSYNC_ECANCELED] = "cancelled",
        [-SHMSYNC_EFORKED] = "inherited across a fork",
        [-SHMSYNC_EINTR] = "interrupted by a signal",
        [-SHMSYNC_EINVAL] = "invalid argument",
        [-SHMSYNC_EMISMATCH] = "the object has another kind or size",
        [-SHMSYNC_EBUSY] = "already taken",
        [-SHMSYNC_ENOENT] = "not found",
        [-SHMSYNC_EPERM] = "not permitted for this handle",
        [-SHMSYNC_EDEADLK] = "the thread would wait for itself",
        [-SHMSYNC_EFAILED] = "the initialiser failed",
        [-SHMSYNC_EAGAIN] = "nothing is published yet",
        [-SHMSYNC_ERANGE] = "out of range",
        [-SHMSYNC_ENODAEMON] = "no daemon answered",
        [-SHMSYNC_EPROTO] = "protocol mismatch",
        [-SHMSYNC_ENOMEM] = "out of memory",
        [-SHMSYNC_ENOSPC] = "out of shared memory",
        [-SHMSYNC_ESYSTEM] = "a system call failed",
        [-SHMSYNC_ENOGPU] = "no usable GPU",
        [-SHMSYNC_EGPU] = "the CUDA driver failed",
        [-SHMSYNC_EQUOTA] = "over a quota",
        [-SHMSYNC_ELOST] = "a host was lost",
    };

    if (code >= 0)
        return "success";
    return code > -(int)COUNT_OF(errors) ? errors[-code] : "unknown error";
}
