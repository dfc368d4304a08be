#include "daemon/base/listener.h"

#include "daemon/base/log.h"
#include "daemon/base/loop.h"

#define RETRY_MILLISECONDS 250

static void on_pending(void *context, int listening)
{
    struct listener *listener = context;
    struct ucred peer;
    socklen_t size = sizeof(peer);

    AUTO_CLOSE int fd = accept4(listening, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0 && errno == EMFILE && spare_fd_release())
        return; /* the next turn takes the connection, if only to say what is wrong */
    if (fd >= 0 && getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) {
        if (peer.pid == getpid())
            peer.pid = 0; /* older gVisors answer with the asker's own credentials */
        listener->accepted(fd_take(&fd), &peer);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* The socket stays readable, so trying again at once would spin. */
        struct failure failure;
        failure_set_errno(&failure, errno, "cannot accept a connection");
        log_line(LOG_ERR, "%s", failure.message);
        source_pause(listener->source, RETRY_MILLISECONDS);
    }
}

int listener_open(struct listener *listener, int fd, listener_callback *accepted,
                  struct failure *failure)
{
    if (fd < 0)
        return fd;

    source_close(listener->source);
    listener->accepted = accepted;
    listener->source = source_open(fd, on_pending, listener);
    if (listener->source)
        return 0;
    close(fd);
    return failure_set_errno(failure, ENOMEM, "cannot listen");
}
