/* The memory that channels and queues take, give back and are refused. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "tests/integration/messages.h"

static size_t memory(const char *name)
{
    return object_number(name, "memory");
}

/* Where the kernel gives huge pages unasked, nothing is as small as the manual says. */
static void test_needs_small_pages(void)
{
    shmsync_space *space = attach("probe", 0);

    open_writer(space, "probe", 1, CHANNEL(.capacity = 64), 0);
    if (memory("probe") > 4 * KIB)
        test_skip("shared memory comes in pages above 4 KiB");
}

/* Returns the path of a file in the test's directory, which now has this text. */
static const char *file_write(const char *text)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/file", rig_dir);
    FILE *file = fopen(path, "we");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
}

TEST(messages_rings_and_slots_take_the_memory_that_the_manual_says)
{
    test_needs_small_pages();
    shmsync_space *space = attach("main", 0);
    shmsync_channel *writer = open_writer(space, "c", 1, NULL, 0);
    shmsync_channel *reader = open_reader(space, "c", 0, 0);
    shmsync_queue *queue = open_worker(space, "q", NULL);

    CHECK_EQ(memory("c"), 4 * MIB);
    for (size_t n = 0; n < 8; n++) {
        send_nth(writer, n, 4 * MIB - 100);
        recv_nth(reader, n, 4 * MIB - 100);
    }
    CHECK(memory("c") <= 12 * MIB);

    CHECK_EQ(memory("q"), 0);
    for (size_t n = 0; n < 100; n++) {
        shmsync_call call = start_nth(queue, n, 7 * KIB);
        shmsync_job job = take_nth(queue, n, 7 * KIB);
        for (size_t part = 0; part < 20; part++) {
            OK(shmsync_job_send(&job, nth(part), 7 * KIB - n, 0));
            next_nth(&call, SHMSYNC_PART, part, 7 * KIB - n);
        }
        OK(shmsync_job_finish(&job));
        shmsync_call_close(&call);
    }
    CHECK(memory("q") <= 80 * KIB);

    CLOSE(writer);
    CLOSE(reader);
    CLOSE(queue);
    OK(shmsync_unlink(space, "c") ?: shmsync_unlink(space, "q"));
    CHECK_EQ(fd_count(getpid(), "memfd:shmsync:c") + fd_count(getpid(), "memfd:shmsync:q"), 0);
    EVENTUALLY(!fd_count(daemon_pid, "memfd:shmsync:c") &&
               !fd_count(daemon_pid, "memfd:shmsync:q"));
}

/* Each object is left in another way. They share a test because the daemon takes 2 s. */
TEST(messages_that_are_large_give_their_memory_back)
{
    static const char *const names[] = {"read",      "unsent", "deserted", "answered",
                                        "cancelled", "closed", "died"};
    const shmsync_channel_options small = {.capacity = 128};
    shmsync_call call;
    pid_t pid;

    test_needs_small_pages();
    shmsync_space *space = attach("main", 0);
    shmsync_channel *reader = open_reader(space, "kept", 0, 0);
    shmsync_channel *writer = open_writer(space, "kept", 1, &small, 0);
    send_nth(writer, 0, MIB);
    send_nth(writer, 1, MIB);
    recv_nth(reader, 0, MIB);

    send_nth(open_writer(space, "read", 1, &small, 0), 0, MIB);
    CHECK(memory("read") >= MIB);
    recv_nth(open_reader(space, "read", 0, 0), 0, MIB);

    shmsync_channel *unsent = open_writer(space, "unsent", 1, &small, 0);
    OK(shmsync_channel_reserve(unsent, MIB, 0, &(void *){0}));
    OK(shmsync_channel_release(unsent));

    send_nth(open_writer(space, "deserted", 1, &small, 0), 0, MIB);
    CLOSE(open_reader(space, "deserted", 0, 0));

    shmsync_queue *queue = open_worker(space, "answered", NULL);
    call = start_nth(queue, 0, MIB);
    shmsync_job job = take_nth(queue, 0, MIB);
    OK(shmsync_job_reply(&job, nth(1), MIB, 0));
    CHECK(memory("answered") >= 2 * MIB);
    shmsync_call_close(&call);

    call = start_nth(open_caller(space, "cancelled", NULL), 0, MIB);
    shmsync_call_close(&call);
    CLOSE(start_nth(open_caller(space, "closed", NULL), 0, MIB).queue);
    PEER(pid)
    start_nth(open_caller(attach("victim", 0), "died", NULL), 0, MIB);
    child_kill(pid);

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        for (int64_t end = clock_now() + 60 * SECOND; memory(names[i]) > 80 * KIB; usleep(20000)) {
            if (clock_now() > end)
                rig_failf(__FILE__, __LINE__, "'%s' keeps %zu bytes", names[i], memory(names[i]));
        }
    }
    EVENTUALLY(memory("kept") == MIB + 4 * KIB);
    send_nth(writer, 2, MIB);
    recv_nth(reader, 1, MIB);
    recv_nth(reader, 2, MIB);
}

TEST(messages_are_not_limited_by_a_tiny_dev_shm)
{
    shmsync_queue *queue;

    use_private_shm("1m");
    shmsync_space *space = attach("main", 0);
    send_nth(open_writer(space, "c", 1, NULL, 0), 0, 8 * MIB);
    recv_nth(open_reader(space, "c", 0, 0), 0, 8 * MIB);

    /* The slots' words are in the arena. */
    CHECK_EQ(shmsync_queue_open(space, "q", QUEUE(.slots = 65536), 0, &queue), SHMSYNC_ENOSPC);
    queue = open_worker(space, "q", NULL);
    put_nth(queue, 1, 8 * MIB);
    finish_nth(queue, 1, 8 * MIB);
}

/* Messages of `size` find no memory once `deprive` has run. Nothing is sent, and nothing lost. */
static void check_without_memory(void (*deprive)(void), size_t size)
{
    shmsync_space *space = attach("main", 0);
    shmsync_channel *writer = open_writer(space, "c", 1, CHANNEL(.capacity = 4 * KIB), 0);
    shmsync_channel *reader = open_reader(space, "c", 0, 0);
    shmsync_queue *queue = open_worker(space, "q", QUEUE(.slots = 2));
    shmsync_call call = start_nth(queue, 0, 8);
    shmsync_job job = take_nth(queue, 0, 8);
    shmsync_channel *other;

    OK(shmsync_job_send(&job, nth(0), 8, 0));
    deprive();
    FAILS(shmsync_channel_send(writer, nth(0), size, FOREVER), SHMSYNC_ENOMEM, "channel 'c'");
    FAILS(shmsync_queue_put(queue, nth(0), size, FOREVER), SHMSYNC_ENOMEM, "queue 'q'");
    FAILS(shmsync_job_reply(&job, nth(0), size, FOREVER), SHMSYNC_ENOMEM, "queue 'q'");
    for (int tries = 0; tries < 2; tries++)
        CHECK_EQ(shmsync_channel_open_writer(space, "d", 1, NULL, 0, &other), SHMSYNC_ENOMEM);

    send_nth(writer, 1, 8);
    recv_nth(reader, 1, 8);
    CHECK_EQ(object_number("q", "used"), 1);
    OK(shmsync_job_reply(&job, nth(1), 8, 0));
    next_nth(&call, SHMSYNC_PART, 0, 8);
    next_nth(&call, 0, 1, 8);
}

static void meminfo_replace(void)
{
    OK(mount(file_write("MemAvailable: 512 kB\nSwapFree: 256 kB\n"), "/proc/meminfo", "", MS_BIND,
             NULL));
}

TEST(messages_fail_where_the_machine_reports_too_little_memory)
{
    use_private_shm("8m"); /* for the mount namespace */
    check_without_memory(meminfo_replace, MIB);
}

static void reservations_refuse(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_madvise, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSPC),
    };

    OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(code), code}) < 0)
        test_skip("the kernel has no seccomp");
}

TEST(messages_fail_where_the_kernel_refuses_their_pages)
{
    check_without_memory(reservations_refuse, 7 * KIB);
}

TEST(messages_objects_count_as_buffers_of_their_greatest_size)
{
    shmsync_channel *channel;
    shmsync_queue *queue;

    daemon_config = file_write("{\"quotas\": {\"buffers\": 2, \"buffer_bytes\": \"5GiB\"}}");
    daemon_restart();
    shmsync_space *space = attach("main", 0);
    shmsync_queue *first = open_caller(space, "q", NULL);
    CLOSE(open_worker(space, "q", NULL));
    FAILS(shmsync_queue_open(space, "r", NULL, 0, &queue), SHMSYNC_EQUOTA, "buffer_bytes");

    shmsync_channel *reader = open_reader(space, "c", 0, 0);
    FAILS(shmsync_channel_open_writer(space, "c", 1, NULL, 0, &channel), SHMSYNC_EQUOTA,
          "lower limit");
    FAILS(shmsync_channel_open_reader(space, "d", 0, 0, &channel), SHMSYNC_EQUOTA, "buffers");
    FAILS(shmsync_queue_open(space, "r", QUEUE(.limit = MIB), 0, &queue), SHMSYNC_EQUOTA,
          "buffers");

    /* The reader's open has been charged for this one. */
    send_nth(open_writer(space, "c", 1, CHANNEL(.limit = MIB), 0), 0, 8);
    recv_nth(reader, 0, 8);

    CLOSE(first);
    OK(shmsync_unlink(space, "q"));
    open_caller(space, "r", NULL);
}
