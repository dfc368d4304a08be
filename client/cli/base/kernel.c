#include "client/cli/base/kernel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "shm/text.h"

static bool has_pidfds(void)
{
    AUTO_CLOSE int pidfd = (int)syscall(SYS_pidfd_open, getpid(), 0);
    return pidfd >= 0;
}

static bool enforces_seals(void)
{
    AUTO_CLOSE int fd = memfd_create("trial", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) == 0 && write(fd, "", 1) < 0;
}

static bool wipes_pages(void)
{
    void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bool wipes = madvise(page, 1, MADV_WIPEONFORK) == 0;

    munmap(page, 1);
    return wipes;
}

/* A child asks who made the pair. The wrong answer is the asker itself. */
static bool names_peers(void)
{
    int ends[2] = {-1, -1};
    struct ucred peer = {0};
    socklen_t size = sizeof(peer);
    int status = 0;

    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    pid_t child = fork();
    if (child == 0)
        _exit(getsockopt(ends[0], SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
              peer.pid == getpid());
    if (child > 0)
        waitpid(child, &status, 0);
    fd_close(&ends[0]);
    fd_close(&ends[1]);
    return status == 0;
}

void kernel_describe_lacks(char *text, size_t capacity)
{
    static const struct {
        bool (*holds)(void);
        const char *otherwise;
    } trials[] = {
        {has_pidfds, "expect fails, and a fault has no signal or status (no pidfd_open)"},
        {enforces_seals,
         "a member can remap a read-only buffer and write to it (no F_SEAL_FUTURE_WRITE)"},
        {wipes_pages, "a child made without the C library's fork() crashes if it uses an inherited "
                      "handle (no MADV_WIPEONFORK)"},
        {names_peers, "the daemon takes every client for its own user, and cannot tell that one is "
                      "stopped (no SO_PEERCRED)"},
    };

    for (size_t i = 0; i < COUNT_OF(trials); i++) {
        if (!trials[i].holds())
            text_append(text, capacity, "%s%s", text[0] ? "; " : "", trials[i].otherwise);
    }
}
