#include "tests/integration/messages.h"

#define PATTERNS 65521

static char pattern[PATTERN_SIZE + 64 * KIB];

pid_t peer_fork(void)
{
    steps_reset();
    pid_t pid = child_fork();
    if (pid)
        step_await(1);
    return pid;
}

/* It repeats after a prime number of bytes, so a piece that is out of place shows. */
static void pattern_fill(void)
{
    uint64_t seed = 1;

    for (size_t i = 0; i < PATTERNS; i++)
        pattern[i] = (char)random_next(&seed);
    for (size_t at = PATTERNS; at < sizeof(pattern); at += PATTERNS)
        memcpy(pattern + at, pattern, MIN(PATTERNS, sizeof(pattern) - at));
}

const char *nth(size_t n)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, pattern_fill);
    return pattern + n % PATTERNS;
}

void send_nth(shmsync_channel *writer, size_t n, size_t size)
{
    OK(shmsync_channel_send(writer, nth(n), size, 0));
}

void recv_nth(shmsync_channel *reader, size_t n, size_t size)
{
    AUTO_FREE char *buffer = malloc(size + 1);
    shmsync_piece message = {buffer, SIZE_MAX};

    OK(shmsync_channel_recv(reader, buffer, size, &message.size, 0));
    IS_NTH(message, n, size);
}

void put_nth(shmsync_queue *queue, size_t n, size_t size)
{
    OK(shmsync_queue_put(queue, nth(n), size, 0));
}

shmsync_call start_nth(shmsync_queue *queue, size_t n, size_t size)
{
    shmsync_call call;
    OK(shmsync_queue_start(queue, &(shmsync_piece){nth(n), size}, 1, 0, &call));
    return call;
}

shmsync_job take_nth(shmsync_queue *worker, size_t n, size_t size)
{
    shmsync_job job;
    OK(shmsync_queue_take(worker, 0, &job));
    IS_NTH(job.message, n, size);
    return job;
}

void finish_nth(shmsync_queue *worker, size_t n, size_t size)
{
    shmsync_job job = take_nth(worker, n, size);
    OK(shmsync_job_finish(&job));
}

void next_nth(shmsync_call *call, int result, size_t n, size_t size)
{
    shmsync_piece part;
    CHECK_EQ(shmsync_call_next(call, 0, &part), result);
    CHECK(part.data);
    IS_NTH(part, n, size);
}

int recv_within(shmsync_channel *reader, int64_t timeout)
{
    return shmsync_channel_borrow(reader, timeout, &(shmsync_piece){0})
               ?: shmsync_channel_release(reader);
}

int next_within(shmsync_call *call, int64_t timeout)
{
    return shmsync_call_next(call, timeout, &(shmsync_piece){0});
}

int sleep_on_recv(void *reader)
{
    return recv_within(reader, FOREVER);
}

int sleep_on_send(void *writer)
{
    return shmsync_channel_send(writer, NULL, 0, FOREVER);
}

int sleep_on_put(void *queue)
{
    return shmsync_queue_put(queue, NULL, 0, FOREVER);
}

int sleep_on_get(void *worker)
{
    char buffer[64];
    return shmsync_queue_get(worker, buffer, sizeof(buffer), &(size_t){0}, FOREVER);
}

int sleep_on_next(void *call)
{
    return next_within(call, FOREVER);
}

pid_t victim_take(size_t parts)
{
    shmsync_job job;
    pid_t pid;

    PEER(pid)
    {
        CHECK(shmsync_queue_take(open_worker(attach("victim", 0), "q", NULL), FOREVER, &job) >= 0);
        for (size_t n = 0; n < parts; n++)
            OK(shmsync_job_send(&job, nth(n), 8, 0));
    }
    return pid;
}

size_t object_number(const char *name, const char *field)
{
    cJSON *reply = cJSON_Parse(status_text());
    const cJSON *spaces = cJSON_GetObjectItem(cJSON_GetObjectItem(reply, "result"), "spaces");
    const cJSON *objects = cJSON_GetObjectItem(cJSON_GetArrayItem(spaces, 0), "objects");
    const cJSON *number = NULL;
    const cJSON *object;

    cJSON_ArrayForEach(object, objects) {
        if (strcmp(cJSON_GetStringValue(cJSON_GetObjectItem(object, "name")), name) == 0)
            number = cJSON_GetObjectItem(object, field);
    }
    CHECK(cJSON_IsNumber(number));
    size_t value = (size_t)cJSON_GetNumberValue(number);
    cJSON_Delete(reply);
    return value;
}

int await_result(shmsync_poller *poller, uint64_t tag)
{
    shmsync_event event = await_event(poller);
    CHECK_EQ(event.tag, tag);
    return event.result;
}
