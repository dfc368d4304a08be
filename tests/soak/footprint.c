#include "tests/soak/footprint.h"

#include <stdio.h>

#include "tests/support/test.h"

#define PATIENCE (60 * SECOND)

/* Adds up `value` over the lines of a file in the daemon's /proc directory that contain `part`. */
static long proc_sum(const char *name, const char *part, long (*value)(const char *rest))
{
    char line[512];
    long sum = 0;

    snprintf(line, sizeof(line), "/proc/%d/%s", daemon_pid, name);
    FILE *file = fopen(line, "re");
    CHECK(file);
    while (fgets(line, sizeof(line), file)) {
        const char *found = strstr(line, part);
        sum += found ? value(found + strlen(part)) : 0;
    }
    fclose(file);
    return sum;
}

static long as_number(const char *rest)
{
    return strtol(rest, NULL, 10);
}

static long as_one(const char *rest)
{
    (void)rest;
    return 1;
}

static long charges_sum(const cJSON *users)
{
    const cJSON *user;
    const cJSON *quota;
    long sum = 0;

    cJSON_ArrayForEach(user, users) {
        cJSON_ArrayForEach(quota, user) {
            if (cJSON_IsObject(quota))
                sum += (long)cJSON_GetNumberValue(cJSON_GetObjectItem(quota, "used"));
        }
    }
    return sum;
}

static struct footprint footprint_read(void)
{
    cJSON *reply = cJSON_Parse(status_text());
    const cJSON *status = cJSON_GetObjectItem(reply, "result");
    const cJSON *users = cJSON_GetObjectItem(cJSON_GetObjectItem(status, "daemon"), "users");

    CHECK(cJSON_IsArray(users));
    struct footprint footprint = {
        .descriptors = fd_count(daemon_pid, ""),
        .threads = proc_sum("status", "Threads:", as_number),
        .memory_kib = proc_sum("status", "RssAnon:", as_number),
        .shm_files = (long)rig_regions("", NULL),
        .shm_mappings = proc_sum("maps", "/dev/shm/", as_one),
        .spaces = cJSON_GetArraySize(cJSON_GetObjectItem(status, "spaces")),
        .charges = charges_sum(users) - 1,
    };
    cJSON_Delete(reply);
    return footprint;
}

static bool is_within(const struct footprint *now, const struct footprint *limit)
{
    return !now->shm_files && !now->shm_mappings && !now->spaces && !now->charges &&
           now->descriptors <= limit->descriptors && now->threads <= limit->threads &&
           now->memory_kib <= limit->memory_kib;
}

/* Nothing tells of a thread's end or a deferred close in another process, so this has to poll. */
struct footprint footprint_await(const char *when, const struct footprint *limit)
{
    int64_t deadline = clock_now() + PATIENCE;
    struct footprint now;

    EVENTUALLY((now = footprint_read(), is_within(&now, limit) || clock_now() > deadline));
    printf("%s: %ld descriptors, %ld threads, %ld KiB; %ld spaces, %ld files and %ld mappings in "
           "/dev/shm, %ld charged to quotas\n",
           when, now.descriptors, now.threads, now.memory_kib, now.spaces, now.shm_files,
           now.shm_mappings, now.charges);
    if (!is_within(&now, limit))
        rig_failf(__FILE__, __LINE__,
                  "a leak: the limits were %ld descriptors, %ld threads, %ld KiB",
                  limit->descriptors, limit->threads, limit->memory_kib);
    return now;
}
