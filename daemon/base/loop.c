#include "daemon/base/loop.h"

#include <fcntl.h>

#include "shm/base.h"

struct source {
    uv_poll_t poll;
    uv_timer_t timer;
    int fd;
    int events;
    void (*ready)(void *context, int fd);
    void *context;
};

static int spare_fd = -1;

static void spare_fd_restore(void)
{
    if (spare_fd < 0)
        spare_fd = open("/", O_PATH | O_CLOEXEC);
}

bool spare_fd_release(void)
{
    bool held = spare_fd >= 0;
    fd_close(&spare_fd);
    return held;
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct source *source = poll->data;

    (void)events;
    /* libuv stops watching after an error, but what is queued ahead of it can still be read. */
    if (status < 0)
        uv_poll_start(poll, source->events, on_ready);
    source->ready(source->context, source->fd);
}

struct source *source_open(int fd, void (*ready)(void *context, int fd), void *context)
{
    struct source *source = malloc(sizeof(*source));
    if (!source)
        return NULL;

    *source = (struct source){.fd = fd, .events = UV_READABLE, .ready = ready, .context = context};
    if (uv_poll_init(uv_default_loop(), &source->poll, fd) < 0) {
        free(source);
        return NULL;
    }
    uv_timer_init(uv_default_loop(), &source->timer);
    source->poll.data = source;
    source->timer.data = source;
    uv_poll_start(&source->poll, source->events, on_ready);
    return source;
}

void source_want(struct source *source, int events)
{
    /* libuv stops watching for no events at all. Nothing here ever has urgent data to read. */
    events = events ? events : UV_PRIORITIZED;
    if (events != source->events)
        uv_poll_start(&source->poll, events, on_ready);
    source->events = events;
}

static void on_pause_over(uv_timer_t *timer)
{
    struct source *source = timer->data;
    uv_poll_start(&source->poll, source->events, on_ready);
}

void source_pause(struct source *source, uint64_t milliseconds)
{
    uv_poll_stop(&source->poll);
    uv_timer_start(&source->timer, on_pause_over, milliseconds, 0);
}

static void on_deadline(uv_timer_t *timer)
{
    struct source *source = timer->data;
    source->ready(source->context, source->fd);
}

void source_set_deadline(struct source *source, uint64_t milliseconds)
{
    uv_timer_start(&source->timer, on_deadline, milliseconds, 0);
}

static void on_timer_closed(uv_handle_t *timer)
{
    free(timer->data);
}

static void on_poll_closed(uv_handle_t *poll)
{
    struct source *source = poll->data;
    uv_close((uv_handle_t *)&source->timer, on_timer_closed);
}

void source_close(struct source *source)
{
    if (!source)
        return;
    uv_timer_stop(&source->timer);
    uv_close((uv_handle_t *)&source->poll, on_poll_closed);
    fd_close(&source->fd);
    spare_fd_restore();
}

/* uv_fs_close() would go through io_uring in libuv 1.45 to 1.48, whose thread spins. */
struct closing {
    uv_work_t work;
    int fd;
};

static void closing_run(uv_work_t *work)
{
    close(((struct closing *)work)->fd);
}

static void on_fd_closed(uv_work_t *work, int status)
{
    (void)status;
    free(work);
}

void fd_close_later(int *fd)
{
    struct closing *closing = *fd < 0 ? NULL : malloc(sizeof(*closing));
    if (!closing) {
        fd_close(fd);
        return;
    }
    closing->fd = fd_take(fd);
    uv_queue_work(uv_default_loop(), &closing->work, closing_run, on_fd_closed);
}

void loop_reserve(void)
{
    setenv("UV_THREADPOOL_SIZE", "2", false);
    spare_fd_restore();
    fd_close_later(&spare_fd);
    spare_fd_restore();
}
