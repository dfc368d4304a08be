#include "tests/soak/footprint.h"

#include <stdio.h>

#include "tests/support/test.h"

#define PATIENCE (60 * SECOND)

long mapping_count(pid_t pid, const char *part)
{
    char line[512];
    long count = 0;

    snprintf(line, sizeof(line), "/proc/%d/maps", pid);
    FILE *file = fopen(line, "re");
    CHECK(file);
    while (fgets(line, sizeof(line), file))
        count += strstr(line, part) != NULL;
    fclose(file);
    return count;
}

static void charges_add(struct footprint *footprint, const cJSON *user)
{
    const cJSON *quota;

    cJSON_ArrayForEach(quota, user) {
        if (!cJSON_IsObject(quota))
            continue;
        long *sum =
            strcmp(quota->string, "shm_bytes") ? &footprint->charges : &footprint->shm_bytes;
        *sum += (long)cJSON_GetNumberValue(cJSON_GetObjectItem(quota, "used"));
    }
}

struct footprint footprint_read(void)
{
    cJSON *reply = cJSON_Parse(status_text());
    const cJSON *status = cJSON_GetObjectItem(reply, "result");
    const cJSON *users = cJSON_GetObjectItem(cJSON_GetObjectItem(status, "daemon"), "users");
    const cJSON *user;

    CHECK(cJSON_IsArray(users));
    struct footprint footprint = {
        .descriptors = fd_count(daemon_pid, ""),
        .threads = daemon_proc_sum("Threads:"),
        .memory_kib = daemon_proc_sum("RssAnon:"),
        .shm_files = (long)rig_regions("", NULL),
        .shm_mappings = mapping_count(daemon_pid, "/dev/shm/"),
        .spaces = cJSON_GetArraySize(cJSON_GetObjectItem(status, "spaces")),
        .charges = -1,
    };
    cJSON_ArrayForEach(user, users)
        charges_add(&footprint, user);
    cJSON_Delete(reply);
    return footprint;
}

static bool is_within(const struct footprint *now, const struct footprint *limit)
{
    return now->descriptors <= limit->descriptors && now->threads <= limit->threads &&
           now->memory_kib <= limit->memory_kib && now->shm_files <= limit->shm_files &&
           now->shm_mappings <= limit->shm_mappings && now->shm_bytes <= limit->shm_bytes &&
           now->spaces <= limit->spaces && now->charges <= limit->charges;
}

static void footprint_print(const char *what, const struct footprint *footprint)
{
    printf("%s: %ld descriptors, %ld threads, %ld KiB; %ld spaces; %ld files, %ld mappings and %ld "
           "bytes in /dev/shm; %ld charged to quotas\n",
           what, footprint->descriptors, footprint->threads, footprint->memory_kib,
           footprint->spaces, footprint->shm_files, footprint->shm_mappings, footprint->shm_bytes,
           footprint->charges);
}

/* Nothing tells of a thread's end or a deferred close in another process, so this has to poll. */
struct footprint footprint_await(const char *when, const struct footprint *limit)
{
    int64_t deadline = clock_now() + PATIENCE;
    struct footprint now;

    EVENTUALLY((now = footprint_read(), is_within(&now, limit) || clock_now() > deadline));
    footprint_print(when, &now);
    if (!is_within(&now, limit)) {
        footprint_print("the limits", limit);
        rig_fail(__FILE__, __LINE__, "a leak");
    }
    return now;
}
