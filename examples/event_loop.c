/* A libuv loop follows a semaphore and the space's members, and never blocks on either. */
#include <uv.h>

#include "example.h"

#define TOKENS 3

enum tag {
    TAG_TOKEN,
    TAG_MEMBERS,
};

static shmsync_poller *poller;
static shmsync_sem *tokens;
static int received;
static int endings; /* of the stream, and of its worker */

static void worker(int number)
{
    shmsync_sem *out;

    must(shmsync_sem_open_signaler(attach_as("worker", number), "tokens", 1, 0, &out));
    must(shmsync_sem_add(out, TOKENS));
    raise(SIGKILL);
}

static void on_token(const shmsync_event *event)
{
    if (event->result == 0) {
        printf("token %d\n", ++received);
        must(shmsync_sem_wait_async(tokens, poller, TAG_TOKEN));
    } else {
        printf("no more tokens: %s\n", shmsync_last_error());
        endings++;
    }
}

static void on_member(const shmsync_event *event)
{
    static const char *const changes[] = {
        [SHMSYNC_MEMBER_JOINED] = "joined",
        [SHMSYNC_MEMBER_LEFT] = "left",
        [SHMSYNC_MEMBER_DIED] = "died",
        [SHMSYNC_MEMBER_GONE] = "is gone",
    };
    must(event->result);
    printf("%s %s\n", event->member.label, changes[event->change]);
    endings += event->change == SHMSYNC_MEMBER_GONE;
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    shmsync_event event;

    require(status == 0 && (events & UV_READABLE), "the descriptor is readable");
    while (must(shmsync_poller_next(poller, &event)))
        (event.tag == TAG_TOKEN ? on_token : on_member)(&event);
    if (endings == 2)
        uv_close((uv_handle_t *)poll, NULL);
}

int main(void)
{
    shmsync_space *space = attach_as("server", -1);
    uv_poll_t poll;

    must(shmsync_sem_open(space, "tokens", 0, &tokens));
    must(shmsync_poller_open(space, &poller));
    must(shmsync_poller_watch_members(poller, TAG_MEMBERS));
    must(shmsync_sem_wait_async(tokens, poller, TAG_TOKEN));
    pid_t pid = spawn(worker, 0);

    uv_poll_init(uv_default_loop(), &poll, must(shmsync_poller_fd(poller)));
    uv_poll_start(&poll, UV_READABLE, on_readable);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    uv_loop_close(uv_default_loop());

    waitpid(pid, NULL, 0);
    require(received == TOKENS, "what was sent before the death is delivered");
    shmsync_poller_close(poller);
    shmsync_sem_close(tokens);
    shmsync_detach(space);
    return 0;
}
