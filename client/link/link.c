#include "client/link/link.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "client/base/thread.h"
#include "client/link/spawn.h"
#include "shm/futex.h"

#define LEAST_PATIENCE SECOND
#define FIRST_PAUSE MILLISECOND
#define LONGEST_PAUSE (100 * MILLISECOND)

int pidfd_of(int32_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

int64_t link_backoff(int64_t pause)
{
    return MIN(pause + pause / 2 + FIRST_PAUSE, LONGEST_PAUSE);
}

void exchange_init(struct exchange *exchange, enum wire_type type)
{
    exchange->request = (struct wire_request){.head = wire_head((uint16_t)type)};
    exchange->fd = -1;
    exchange->fds_wanted = 0;
}

int link_open(struct link *link, const struct binding *binding, const char *dir,
              bool dir_is_default, int64_t timeout)
{
    *link = (struct link){
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .binding = *binding,
        .dir_is_default = dir_is_default,
        .timeout = timeout ? MAX(timeout, 0) : RESTART_PATIENCE,
        .fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0),
        .alert_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    memcpy(link->dir, dir, strlen(dir) + 1);
    if (link->fd < 0 || link->alert_fd < 0)
        return FAIL_ERRNO(errno, "cannot make a socket");
    return 0;
}

void link_close(struct link *link)
{
    fd_close(&link->fd);
    fd_close(&link->alert_fd);
}

void link_alert(struct link *link)
{
    _Atomic uint32_t *word = atomic_load(&link->alert_word);

    eventfd_write(link->alert_fd, 1);
    if (word) {
        atomic_fetch_add(word, 1);
        futex_wake(word, 1U << member_tone(link->member));
    }
}

void link_stop(struct link *link)
{
    atomic_store(&link->stopped, true);
    shutdown(link->fd, SHUT_RDWR);
    futex_wake(&link->stopped, FUTEX_EVERYONE);
    link_alert(link);
}

/* How long a daemon that has accepted the connection may take to answer. */
static int64_t link_patience(const struct link *link)
{
    return MAX(link->timeout, LEAST_PATIENCE);
}

static void link_disconnect(struct link *link)
{
    shutdown(link->fd, SHUT_RDWR);
    link->connected = false;
}

/* A signal handler does not end the transfer. Once it is overdue, one more look is all it gets. */
static ssize_t link_transfer(const struct link *link, struct wire_packet *packet, bool sending)
{
    int64_t deadline = deadline_after(clock_now(), link_patience(link));

    for (int flags = 0;; flags = clock_now() < deadline ? 0 : MSG_DONTWAIT) {
        ssize_t size = sending ? sendmsg(link->fd, &packet->header, flags | MSG_NOSIGNAL)
                               : recvmsg(link->fd, &packet->header, flags | MSG_CMSG_CLOEXEC);
        if (size >= 0 || errno != EINTR)
            return size;
    }
}

static int reply_check(struct exchange *exchange, size_t size, size_t fd_count)
{
    struct wire_reply *reply = &exchange->reply;

    if (size < offsetof(struct wire_reply, failure) || reply->head.magic != WIRE_MAGIC ||
        size != wire_reply_size(reply) || reply->head.number != exchange->request.head.number)
        return FAIL(SHMSYNC_EPROTO, "malformed reply; is it shmsyncd that listens on attach.sock?");

    if (reply->result < 0) {
        struct failure *failure = last_failure();
        *failure = reply->failure;
        failure->message[MESSAGE_SIZE - 1] = '\0';
        failure->fault.label[SHMSYNC_NAME_MAX] = '\0';
        failure->fault.reason[SHMSYNC_NAME_MAX] = '\0';
        return reply->result;
    }
    if (fd_count != exchange->fds_wanted)
        return FAIL_ERRNO(EMFILE, "cannot receive the daemon's descriptors");
    return 0;
}

/* One round trip on the present connection. ENODAEMON means that no reply came. */
static int link_exchange(struct link *link, struct exchange *exchange)
{
    struct wire_packet packet;

    wire_packet_to_send(&packet, &exchange->request, sizeof(exchange->request), &exchange->fd,
                        exchange->fd >= 0);
    ssize_t size = link_transfer(link, &packet, true);
    if (size > 0) {
        wire_packet_to_receive(&packet, &exchange->reply, sizeof(exchange->reply));
        size = link_transfer(link, &packet, false);
    }
    if (size <= 0) {
        bool silent = size < 0 && errno == EAGAIN;
        link_disconnect(link);
        return FAIL(SHMSYNC_ENODAEMON, "the daemon at %s/" ATTACH_SOCKET " %s", link->dir,
                    silent ? "does not answer; see whether shmsyncd is stopped"
                           : "closed the connection; see shmsyncd's log");
    }

    size_t fd_count = wire_packet_fds(&packet, exchange->fds);
    int result = reply_check(exchange, (size_t)size, fd_count);
    while (result < 0 && fd_count)
        close(exchange->fds[--fd_count]);
    if (result == 0 && !exchange->reply.ref)
        link->features = exchange->reply.features;
    return result;
}

/*
 * Until it has attached, a process goes wherever this user's daemon turns up. A member stays with
 * its directory, unless that has been removed. Its own thread must not read the environment.
 */
static void link_choose_again(struct link *link)
{
    char dir[DIR_SIZE];
    struct failure failure;

    if (link->dir_is_default && (!link->member || access(link->dir, F_OK) < 0) &&
        default_dir_choose(link->member ? NULL : environment_get("XDG_RUNTIME_DIR"),
                           link->binding.daemon ? DIR_TO_SPAWN : DIR_TO_FIND, dir, &failure) == 0)
        memcpy(link->dir, dir, strlen(dir) + 1);
}

static int socket_connect(struct link *link, int fd)
{
    char why[MESSAGE_SIZE] = "";

    if (paths_connect(fd, link->dir, ATTACH_SOCKET) == 0)
        return 0;
    link_choose_again(link);
    if (paths_connect(fd, link->dir, ATTACH_SOCKET) == 0)
        return 0;
    if (link->binding.daemon && (errno == ENOENT || errno == ECONNREFUSED)) {
        daemon_spawn_on_demand(&link->binding, link->dir, link->dir_is_default, why);
        if (paths_connect(fd, link->dir, ATTACH_SOCKET) == 0)
            return 0;
    }

    if (why[0])
        return FAIL(SHMSYNC_ENODAEMON, "cannot start a daemon for %s: %s", link->dir, why);
    if (errno != ENOENT && errno != ECONNREFUSED && errno != EAGAIN)
        return FAIL_ERRNO(errno, "cannot connect to %s/" ATTACH_SOCKET, link->dir);
    return FAIL(SHMSYNC_ENODAEMON,
                "no daemon listens on %s/" ATTACH_SOCKET " (%s); start shmsyncd on that directory, "
                "or use 'shmsync run -- COMMAND'",
                link->dir, strerror(errno));
}

static int link_dial(struct link *link)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int result = fd < 0 ? FAIL_ERRNO(errno, "cannot make a socket") : socket_connect(link, fd);
    if (result < 0)
        return result;

    struct timeval patience = {
        .tv_sec = link_patience(link) / SECOND,
        .tv_usec = link_patience(link) % SECOND / MICROSECOND,
    };
    if (fcntl(fd, F_SETFL, 0) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        dup3(fd, link->fd, O_CLOEXEC) < 0)
        return FAIL_ERRNO(errno, "cannot set up the connection");
    return 0;
}

static int link_resume(struct link *link)
{
    struct exchange resume;
    AUTO_CLOSE int pidfd = pidfd_of(getpid());

    exchange_init(&resume, WIRE_RESUME);
    resume.request.space = link->space;
    resume.request.member = link->member;
    resume.request.abandoned = link->abandoned;
    resume.fd = pidfd;

    int result = link_exchange(link, &resume);
    if (result == 0)
        link->abandoned = 0;
    if (result == SHMSYNC_ENOENT && atomic_load(&link->leaving))
        return SHMSYNC_ENODAEMON;
    if (result == SHMSYNC_ENOENT) {
        text_clean(link->rejection, NAME_SIZE, last_failure()->message);
        atomic_store(&link->rejected, true);
    }
    return result;
}

static int link_connect(struct link *link)
{
    int result = link_dial(link);
    if (result < 0)
        return result;

    /* Either this sees the stop, or the stop's shutdown() reaches the new socket. */
    if (atomic_load(&link->stopped))
        result = SHMSYNC_ENODAEMON;
    else if (link->member)
        result = link_resume(link);

    link->connected = result == 0;
    if (link->connected)
        atomic_fetch_add(&link->connections, 1);
    else
        link_disconnect(link);
    /* The life thread may be polling the old socket, or have to act on a rejection. */
    if (link->connected || atomic_load(&link->rejected))
        link_alert(link);
    return result;
}

/* Fails with ECLOSED once the link is stopped, and with ENOENT once it is rejected. */
static int link_call_until(struct link *link, struct exchange *exchange, int64_t deadline,
                           bool *unanswered)
{
    for (int64_t pause = 0;;) {
        if (atomic_load(&link->stopped))
            return FAIL(SHMSYNC_ECLOSED, "this member has detached");
        if (atomic_load(&link->rejected))
            return FAIL(SHMSYNC_ENOENT, "%s", link->rejection);

        /* A daemon that has gone must not be the one to rule the request out. */
        if (link->connected && link->features != FEATURES_KNOWN && !link_is_up(link))
            link_disconnect(link);
        bool was_connected = link->connected;
        int result = was_connected ? 0 : link_connect(link);
        if (result == 0)
            result =
                wire_adapt_request(&exchange->request, link->features, link->dir, last_failure());
        if (result == 0) {
            result = link_exchange(link, exchange);
            *unanswered = result == SHMSYNC_ENODAEMON;
        }
        if (result != SHMSYNC_ENODAEMON)
            return result;

        /* A connection that was merely stale says nothing about whether a daemon is there. */
        int64_t now = clock_now();
        if (now >= deadline && !atomic_load(&link->stopped) &&
            (!was_connected || now - deadline >= link_patience(link) - link->timeout))
            return result;
        pause = link_backoff(pause);
        futex_wait(&link->stopped, false, FUTEX_EVERYONE, MIN(now + pause, deadline));

        /* The binding may call the library. Only an attach holds a mutex that it cannot reach. */
        if (!link->member && link->binding.interrupted &&
            link->binding.interrupted() == BINDING_STOP)
            return FAIL(SHMSYNC_EINTR, "a signal interrupted the wait for a daemon");
    }
}

/* The only timed lock in every C library goes by the wall clock, so it is taken in short steps. */
static bool link_lock_until(struct link *link, int64_t deadline)
{
    do {
        struct timespec step = timespec_of(clock_wall() + MIN(time_left(deadline), LONGEST_PAUSE));
        if (pthread_mutex_timedlock(&link->mutex, &step) == 0)
            return true;
    } while (time_left(deadline));
    return false;
}

static int link_call_within(struct link *link, struct exchange *exchange, int64_t timeout)
{
    int result = wire_check_request(&exchange->request, sizeof(exchange->request), last_failure());
    if (result < 0)
        return result;

    /* Callers that queue behind a silent daemon must not each wait out the others. */
    int64_t start = clock_now();
    if (!link_lock_until(link, deadline_after(start, link_patience(link))))
        return FAIL(SHMSYNC_ENODAEMON, "no daemon answers; see whether shmsyncd is running");

    bool unanswered = false;
    link->number += link->number == UINT32_MAX ? 2 : 1; /* 0 stands for no request */
    exchange->request.head.number = link->number;
    result = link_call_until(link, exchange, deadline_after(start, timeout), &unanswered);
    if (unanswered)
        link->abandoned = link->number;
    pthread_mutex_unlock(&link->mutex);
    return result;
}

int link_call(struct link *link, struct exchange *exchange)
{
    /* The news of a failure waits for its reason, and matters more. */
    bool urgent = exchange->request.head.type == WIRE_FAIL;
    return link_call_within(link, exchange, MIN(link->timeout, urgent ? REASON_PATIENCE : NEVER));
}

int link_try_call(struct link *link, struct exchange *exchange)
{
    return link_call_within(link, exchange, 0);
}

bool link_is_up(const struct link *link)
{
    return poll(&(struct pollfd){.fd = link->fd, .events = POLLRDHUP}, 1, 0) == 0;
}

bool link_reconnect(struct link *link)
{
    if (pthread_mutex_trylock(&link->mutex) != 0)
        return false;
    if (link->connected && !link_is_up(link))
        link_disconnect(link);
    bool connected = link->connected || (!atomic_load(&link->rejected) && link_connect(link) == 0);
    pthread_mutex_unlock(&link->mutex);
    return connected;
}

bool link_send_review(struct link *link, uint32_t ref)
{
    struct wire_request review = {.head = wire_head(WIRE_REVIEW), .ref = ref};
    return send(link->fd, &review, sizeof(review), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}
