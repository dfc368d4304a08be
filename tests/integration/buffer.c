#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "tests/support/test.h"

#define SIZE ((size_t)3 << 20 | 5)

static const shmsync_view *view_of(shmsync_buffer *buffer)
{
    const shmsync_view *view;
    OK(shmsync_buffer_view(buffer, &view));
    return view;
}

static char *begin_filling(shmsync_buffer *buffer, size_t size, char filler)
{
    void *data;
    CHECK(shmsync_buffer_begin(buffer, FOREVER) > 0);
    OK(shmsync_buffer_allocate(buffer, size, &data));
    CHECK(((char *)data)[0] == 0 && ((char *)data)[size - 1] == 0);
    return memset(data, filler, size);
}

static void fill(shmsync_buffer *buffer, char filler)
{
    char *data = begin_filling(buffer, SIZE, filler);
    OK(shmsync_buffer_publish(buffer, "shape", 6));
    CHECK(view_of(buffer)->data == data);
}

static void check_contents(shmsync_buffer *buffer, char filler, uint64_t generation)
{
    const shmsync_view *view = view_of(buffer);
    const char *data = view->data;

    CHECK(view->size == SIZE && view->metadata_size == 6 && strcmp(view->metadata, "shape") == 0);
    CHECK(data[0] == filler && memcmp(data, data + 1, SIZE - 1) == 0);
    CHECK_EQ(view->generation, generation);
}

static int daemon_buffers(void)
{
    return fd_count(daemon_pid, "memfd:shmsync:");
}

static void fill_in_a_child_that_dies(void)
{
    pid_t pid;
    CHILD(pid) {
        fill(open_buffer(attach("creator", 0), "w", 0), 'w');
        raise(SIGKILL);
    }
    CHECK_EQ(child_reap(pid), SIGKILL);
}

TEST(buffer_outlives_its_creator_and_goes_with_its_last_user)
{
    shmsync_space *space = attach("consumer", 0);
    shmsync_buffer *buffer = open_buffer(space, "w", 0);
    const shmsync_view *view;

    CHECK_EQ(shmsync_buffer_wait(buffer, MILLISECOND), SHMSYNC_ETIMEDOUT);
    CHECK_EQ(shmsync_buffer_view(buffer, &view), SHMSYNC_EAGAIN);
    fill_in_a_child_that_dies();
    OK(shmsync_buffer_wait(buffer, FOREVER));
    check_contents(buffer, 'w', 1);
    CHECK_EQ(status_number("objects", "bytes"), SIZE);

    OK(shmsync_unlink(space, "w"));
    CHECK_EQ(daemon_buffers(), 1);
    CLOSE(buffer);
    EVENTUALLY(daemon_buffers() == 0);
    CHECK_EQ(fd_count(getpid(), "memfd:shmsync:"), 0);
}

TEST(buffer_is_never_seen_half_filled)
{
    _Atomic int *fills = shared_alloc(sizeof(*fills));
    pid_t victim;
    pid_t pids[4];

    CHILD(victim) {
        begin_filling(open_buffer(attach("victim", 0), "w", 0), 2 * SIZE, 'x');
        step_post();
        child_park();
    }
    step_await(1);
    for (size_t i = 0; i < COUNT_OF(pids); i++) {
        CHILD(pids[i]) {
            shmsync_buffer *buffer = open_buffer(attach("worker", 0), "w", 0);
            int result = (i % 2 ? shmsync_buffer_begin : shmsync_buffer_wait)(buffer, FOREVER);
            if (result != 0) {
                void *data;
                CHECK_EQ(result, SHMSYNC_OWNER_DIED);
                OK(shmsync_buffer_allocate(buffer, SIZE, &data));
                CHECK(!memchr(data, 'x', SIZE));
                memset(data, 'y', SIZE);
                OK(shmsync_buffer_publish(buffer, "shape", 6));
                ++*fills;
            }
            check_contents(buffer, 'y', 2);
        }
    }
    await_waits(COUNT_OF(pids));
    child_kill(victim);
    children_join(pids, COUNT_OF(pids));
    CHECK_EQ(*fills, 1);
}

TEST(buffer_that_is_read_only_cannot_be_written_in_any_way)
{
    shmsync_space *space = attach("a", 0);
    shmsync_buffer *buffer = open_buffer(space, "w", 0);
    char *data = begin_filling(buffer, SIZE, 'w');
    char path[32];
    pid_t pid;

    CHILD(pid) {
        step_await(1);
        CHECK(msync(data, SIZE, MS_ASYNC) < 0 && errno == ENOMEM); /* not mapped here */
    }
    OK(shmsync_buffer_publish(buffer, "shape", 6));
    step_post();
    child_join(pid);

    snprintf(path, sizeof(path), "/proc/self/fd/%d", view_of(buffer)->fd);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CLOEXEC);
    AUTO_CLOSE int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);
    CHECK(read(zeros, data, 1) < 0 && errno == EFAULT);
    CHECK(mprotect(data, SIZE, PROT_READ | PROT_WRITE) < 0);
    CHECK(pwrite(fd, "x", 1, 0) < 0 && errno == EPERM);
    CHECK(ftruncate(fd, 0) < 0 && errno == EPERM);
    CHECK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096) < 0);
    CHECK(mmap(NULL, SIZE, PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED);

    FAILS(shmsync_buffer_wait(open_buffer(space, "w", SHMSYNC_WRITABLE), FOREVER),
          SHMSYNC_EMISMATCH, "published read-only");
    check_contents(buffer, 'w', 1);
}

TEST(buffer_that_is_writable_is_shared_and_stays_mapped_in_a_fork)
{
    shmsync_space *space = attach("a", 0);
    shmsync_buffer *writer = open_buffer(space, "w", SHMSYNC_WRITABLE);
    shmsync_buffer *reader = open_buffer(space, "w", 0);
    pid_t pid;

    fill(writer, 'w');
    OK(shmsync_buffer_begin(reader, FOREVER));
    char *written = view_of(writer)->data;
    const char *read_only = view_of(reader)->data;

    CHILD(pid) {
        CHECK_EQ(shmsync_buffer_wait(reader, 0), SHMSYNC_EFORKED);
        CHECK_EQ(read_only[SIZE - 1], 'w');
        memset(written, 'c', SIZE);
        CLOSE(writer);
        CLOSE(reader);
    }
    child_join(pid);
    check_contents(reader, 'c', 1);
    CLOSE(space);
    CHECK_EQ(read_only[0], 'c');
}

TEST(buffer_attempts_can_fail_and_misuse_is_refused)
{
    shmsync_buffer *buffer = open_buffer(attach("a", 0), "w", 0);
    static char metadata[SHMSYNC_VALUE_MAX + 1];
    void *data;

    FAILS(shmsync_buffer_allocate(buffer, 1, &data), SHMSYNC_EPERM, "call begin");
    CHECK_EQ(shmsync_buffer_begin(buffer, 0), SHMSYNC_CHOSEN);
    FAILS(shmsync_buffer_publish(buffer, NULL, 0), SHMSYNC_EINVAL, "shmsync_buffer_allocate");
    FAILS(shmsync_buffer_allocate(buffer, 0, &data), SHMSYNC_EINVAL, "at least 1 byte");
    FAILS(shmsync_buffer_allocate(buffer, SIZE_MAX, &data), SHMSYNC_ENOMEM, "this machine has");
    OK(shmsync_buffer_allocate(buffer, 1, &data));
    FAILS(shmsync_buffer_allocate(buffer, 1, &data), SHMSYNC_EINVAL, "allocated already");
    CHECK_EQ(shmsync_buffer_publish(buffer, metadata, sizeof(metadata)), SHMSYNC_ERANGE);
    OK(shmsync_buffer_fail(buffer));

    begin_filling(buffer, SIZE, 'x');
    OK(shmsync_buffer_fail_for_good(buffer, "bad checkpoint"));
    FAILS(shmsync_buffer_begin(buffer, 0), SHMSYNC_EFAILED, "bad checkpoint");
    CHECK_EQ(fd_count(getpid(), "memfd:shmsync:"), 0);
}

TEST(buffer_comes_back_from_a_member_after_a_restart_and_is_not_made_again)
{
    shmsync_buffer *buffer = open_buffer(attach("late", 0), "w", 0);
    pid_t holder;

    fill_in_a_child_that_dies();
    CHILD(holder) {
        OK(shmsync_buffer_wait(open_buffer(attach("holder", 0), "w", 0), FOREVER));
        step_post();
        child_park();
    }
    step_await(1);
    child_stop(holder);
    daemon_restart();
    FAILS(shmsync_buffer_begin(buffer, 50 * MILLISECOND), SHMSYNC_ETIMEDOUT,
          "a member that has it");

    OK(kill(holder, SIGCONT));
    OK(shmsync_buffer_begin(buffer, FOREVER));
    check_contents(buffer, 'w', 1);
    child_kill(holder);
}

TEST(buffer_that_nobody_has_is_made_again_after_a_restart)
{
    shmsync_buffer *buffer = open_buffer(attach("late", 0), "w", 0);

    fill_in_a_child_that_dies();
    daemon_restart();
    fill(buffer, 'n');
    check_contents(buffer, 'n', 2);
}

TEST(buffer_can_be_published_again_after_the_daemon_was_missing)
{
    shmsync_space *space = attach_with(NULL, (shmsync_options){.connect_timeout_ns = SHMSYNC_NONE});
    shmsync_buffer *buffer = open_buffer(space, "w", 0);
    shmsync_buffer *other = open_buffer(attach("b", 0), "w", 0);

    begin_filling(buffer, SIZE, 'w');
    daemon_stop(SIGKILL);
    CHECK_EQ(shmsync_buffer_publish(buffer, "shape", 6), SHMSYNC_ENODAEMON);
    daemon_start();
    OK(shmsync_buffer_publish(buffer, "shape", 6));

    daemon_stop(SIGKILL);
    FAILS(shmsync_buffer_wait(other, 0), SHMSYNC_ETIMEDOUT, "the daemon is down");
    daemon_start();
    OK(shmsync_buffer_wait(other, FOREVER));
    check_contents(other, 'w', 1);
}

/* The publisher keeps each buffer open until it has been read, so none may ever be made again. */
TEST(buffer_is_published_and_fetched_while_the_daemon_is_killed_at_random)
{
    enum {
        ROUNDS = 400
    };
    _Atomic int *done = shared_alloc(sizeof(*done));
    uint64_t seed = 7;
    pid_t pid;

    CHILD(pid) {
        shmsync_space *publisher = attach("publisher", 0);
        shmsync_space *consumer = attach("consumer", 0);
        for (; *done < ROUNDS; ++*done) {
            shmsync_buffer *made = open_buffer(publisher, "w", SHMSYNC_TRANSIENT);
            shmsync_buffer *read = open_buffer(consumer, "w", 0);
            begin_filling(made, 1, (char)*done);
            OK(shmsync_buffer_publish(made, NULL, 0));
            OK(shmsync_buffer_begin(read, FOREVER));
            CHECK(view_of(read)->generation == 1 && *(char *)view_of(read)->data == (char)*done);
            CLOSE(made);
            CLOSE(read);
        }
    }
    while (*done < ROUNDS) {
        int next = *done + 1;
        EVENTUALLY(*done >= MIN(next, ROUNDS));
        for (uint32_t delay = random_next(&seed) % 100; delay; delay--)
            sched_yield();
        daemon_restart();
    }
    child_join(pid);
}

TEST(buffer_of_2_gib_works_with_64_mb_of_dev_shm)
{
    const size_t size = (size_t)2 << 30;
    struct sysinfo machine;
    void *data;
    pid_t pid;

    OK(sysinfo(&machine));
    if (machine.totalram * machine.mem_unit < 2 * size)
        test_skip("this needs 4 GiB of memory");
    use_private_shm("64m");

    shmsync_buffer *buffer = open_buffer(attach("consumer", 0), "w", 0);
    CHILD(pid) {
        shmsync_buffer *own = open_buffer(attach("creator", 0), "w", 0);
        CHECK_EQ(shmsync_buffer_begin(own, 0), SHMSYNC_CHOSEN);
        OK(shmsync_buffer_allocate(own, size, &data));
        ((char *)data)[size - 1] = 'z';
        OK(shmsync_buffer_publish(own, NULL, 0));
    }
    OK(shmsync_buffer_wait(buffer, FOREVER));
    child_join(pid);

    struct stat status;
    OK(fstat(view_of(buffer)->fd, &status));
    CHECK((size_t)status.st_blocks * 512 >= size);
    CHECK(view_of(buffer)->size == size && ((char *)view_of(buffer)->data)[size - 1] == 'z');
}

TEST(buffer_asks_for_huge_pages_and_stays_out_of_core_dumps)
{
    shmsync_buffer *buffer = open_buffer(attach("a", 0), "w", 0);
    char command[160];

    fill(buffer, 'w');
    CHECK_EQ((uintptr_t)view_of(buffer)->data % (2 << 20), 0);
    snprintf(command, sizeof(command), "sed -n '/memfd:shmsync:w/,/VmFlags/p' /proc/%d/smaps",
             getpid());
    OK(shell(command));
    CHECK_TEXT(shell_output, " dd ");
    if (access("/sys/kernel/mm/transparent_hugepage", F_OK) == 0)
        CHECK_TEXT(shell_output, " hg ");
}

TEST(buffer_gets_huge_pages_where_the_kernel_offers_them)
{
    char command[160];

    if (shell("grep -E '\\[(always|within_size|advise|force)' "
              "/sys/kernel/mm/transparent_hugepage/shmem_enabled") != 0)
        test_skip("this kernel gives shared memory no huge pages");
    begin_filling(open_buffer(attach("a", 0), "w", 0), (size_t)64 << 20, 'w');
    snprintf(command, sizeof(command), "grep 'ShmemPmdMapped: *[1-9]' /proc/%d/smaps", getpid());
    OK(shell(command));
}
