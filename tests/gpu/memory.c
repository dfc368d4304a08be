/* GPU buffers, and sharing memory that exists already. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "tests/gpu/gpu.h"
#include "tests/support/test.h"

#define SIZE ((size_t)3 << 20 | 5)

static void fill(shmsync_buffer *buffer, uint8_t filler)
{
    void *data;

    CHECK(shmsync_buffer_begin(buffer, FOREVER) > 0);
    OK(shmsync_buffer_allocate(buffer, SIZE, &data));
    CHECK(byte_at(data, 0) == 0 && byte_at(data, SIZE - 1) == 0);
    CU(cuMemsetD8Async((uintptr_t)data, filler, SIZE, other_stream)); /* not synchronised */
    OK(shmsync_buffer_publish(buffer, "shape", 6));
}

static void check_contents(shmsync_buffer *buffer, uint8_t filler, uint64_t generation)
{
    OK(shmsync_buffer_begin(buffer, FOREVER));
    const shmsync_view *view = gpu_view(buffer);
    CHECK(view->size == SIZE && view->generation == generation && !strcmp(view->metadata, "shape"));
    CHECK(byte_at(view->data, 0) == filler && byte_at(view->data, SIZE - 1) == filler);
    CHECK(fcntl(view->fd, F_GETFD) & FD_CLOEXEC);
}

/* Afterwards only the daemon holds the memory. */
static void fill_and_die(void)
{
    pid_t pid;
    CHILD(pid) {
        gpu_start();
        fill(open_gpu_buffer(attach("creator", 0), "w", SHMSYNC_PERSIST), 7);
        raise(SIGKILL);
    }
    CHECK_EQ(child_reap(pid), SIGKILL);
}

static void check_status_of(const shmsync_view *view, size_t bytes)
{
    char expected[128];
    CUuuid uuid;

    CU(cuDeviceGetUuid(&uuid, 0));
    OK(memcmp(view->device, uuid.bytes, sizeof(uuid)));
    snprintf(expected, sizeof(expected), "\"bytes\":%zu,\"device\":\"GPU-%02x%02x%02x%02x-", bytes,
             view->device[0], view->device[1], view->device[2], view->device[3]);
    CHECK_TEXT(status_text(), expected);
    CHECK_TEXT(status_text(), "\"mapped_by\":[{");
    CHECK_TEXT(strstr(status_text(), "\"mapped_by\""), "\"label\":\"worker\"");
    OK(shell("shmsync status"));
    CHECK_TEXT(shell_output, "mapped by worker");
}

TEST(gpu_buffer_is_still_there_after_every_process_has_died)
{
    fill_and_die();
    gpu_start();
    shmsync_space *space = attach("worker", 0);
    shmsync_buffer *buffer = open_gpu_buffer(space, "w", 0);
    shmsync_buffer *refused;

    check_contents(buffer, 7, 1);
    check_status_of(gpu_view(buffer), SIZE);
    FAILS(shmsync_buffer_open(space, "w", 0, &refused), SHMSYNC_EMISMATCH,
          "gpu_buffer, not buffer");

    daemon_restart();
    check_contents(open_gpu_buffer(attach("late", 0), "w", 0), 7, 1);
    OK(shmsync_unlink(space, "w"));
}

TEST(gpu_buffer_crosses_pid_namespaces_and_users)
{
    test_needs_namespaces(CLONE_NEWPID | CLONE_NEWNS);
    shmsync_space *space = attach("keeper", 0);
    pid_t outer;

    fill_and_die();
    CHILD(outer) {
        pid_t inner;
        OK(unshare(CLONE_NEWPID | CLONE_NEWNS));
        CHILD(inner) {
            OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
            OK(mount("proc", "/proc", "proc", 0, NULL));
            shmsync_space *own = attach("contained", 0);
            gpu_load();
            OK(setuid(65534));
            OK(prctl(PR_SET_DUMPABLE, 1)); /* or its files in /proc stay root's */
            gpu_start();
            check_contents(open_gpu_buffer(own, "w", 0), 7, 1);
            _exit(EXIT_SUCCESS);
        }
        child_join(inner);
    }
    child_join(outer);
    OK(shmsync_unlink(space, "w"));
}

TEST(gpu_buffer_passes_from_a_killed_filler_to_the_next)
{
    pid_t victim;

    CHILD(victim) {
        gpu_start();
        shmsync_buffer *own = open_gpu_buffer(attach("victim", 0), "w", 0);
        void *data;
        CHECK(shmsync_buffer_begin(own, 0) > 0 && shmsync_buffer_allocate(own, SIZE, &data) == 0);
        step_post();
        child_park();
    }
    gpu_start();
    shmsync_buffer *buffer = open_gpu_buffer(attach("heir", 0), "w", 0);
    step_await(1);
    child_kill(victim);
    fill(buffer, 9);
    check_contents(buffer, 9, 2);
}

static void needs_test_driver(void)
{
    if (!on_test_driver())
        test_skip("this needs the test driver's GPUs, resets or failures");
}

TEST(gpu_buffer_is_made_again_after_a_reset)
{
    char resets[128];

    needs_test_driver();
    snprintf(resets, sizeof(resets), "%s/resets", rig_dir);
    setenv("FAKE_CUDA_RESETS", resets, true);
    fill_and_die();
    OK(shell("echo >>$FAKE_CUDA_RESETS"));

    gpu_start();
    shmsync_space *space = attach("worker", 0);
    fill(open_gpu_buffer(space, "w", 0), 8);
    check_contents(open_gpu_buffer(space, "w", 0), 8, 2);

    shmsync_buffer *unlucky = open_gpu_buffer(space, "w", 0);
    fail_call("cuMemImportFromShareableHandle", CUDA_ERROR_INVALID_VALUE);
    FAILS(shmsync_buffer_begin(unlucky, FOREVER), SHMSYNC_EGPU, "has it mapped");
    check_contents(unlucky, 8, 2);
    OK(shmsync_unlink(space, "w"));
}

TEST(gpu_buffer_is_found_by_uuid_whatever_the_ordinals)
{
    pid_t blind;

    needs_test_driver();
    setenv("CUDA_VISIBLE_DEVICES", "2", true);
    fill_and_die();
    CHILD(blind) {
        setenv("CUDA_VISIBLE_DEVICES", "0,1", true);
        gpu_start();
        FAILS(shmsync_buffer_begin(open_gpu_buffer(attach("blind", 0), "w", 0), FOREVER),
              SHMSYNC_ENOGPU, "is on GPU-a2a2a2a2-a2a2-a2a2-a2a2-a2a2a2a2a2a2, which");
    }
    child_join(blind);

    setenv("CUDA_VISIBLE_DEVICES", "1,2", true);
    gpu_start();
    shmsync_space *space = attach("worker", 0);
    check_contents(open_gpu_buffer(space, "w", 0), 7, 1);
    OK(shmsync_unlink(space, "w"));
}

TEST(gpu_buffer_leaks_nothing_whichever_driver_call_fails)
{
    static const char *const mapping[] = {"cuMemGetAllocationGranularity", "cuMemAddressReserve",
                                          "cuMemMap", "cuMemSetAccess"};
    static const char *const making[] = {"cuDeviceGetUuid", "cuMemCreate", "cuMemExport",
                                         "cuMemsetD8Async", "cuStreamSynchronize"};
    needs_test_driver();
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_buffer *buffer = open_gpu_buffer(space, "w", 0);
    shmsync_buffer *reader = open_gpu_buffer(space, "w", 0);
    void *data;

    CHECK_EQ(shmsync_buffer_begin(buffer, 0), SHMSYNC_CHOSEN);
    FAILS(shmsync_buffer_allocate(buffer, SIZE_MAX, &data), SHMSYNC_ENOMEM, "out of memory");
    for (size_t i = 0; i < COUNT_OF(mapping) + COUNT_OF(making); i++) {
        fail_call(i < COUNT_OF(mapping) ? mapping[i] : making[i - COUNT_OF(mapping)],
                  CUDA_ERROR_UNKNOWN);
        CHECK_EQ(shmsync_buffer_allocate(buffer, SIZE, &data), SHMSYNC_EGPU);
    }
    OK(shmsync_buffer_fail(buffer));
    fill(buffer, 7);

    for (size_t i = 0; i < COUNT_OF(mapping); i++) {
        fail_call(mapping[i], CUDA_ERROR_UNKNOWN);
        CHECK_EQ(shmsync_buffer_wait(reader, FOREVER), SHMSYNC_EGPU);
    }
    check_contents(reader, 7, 2);
}

/* Publishes 100 bytes of 5s, from the middle of an allocation of 4s. */
static CUdeviceptr share(shmsync_once *once)
{
    CUdeviceptr base;
    void *address;

    CU(cuMemAlloc(&base, 4096));
    CU(cuMemsetD8Async(base, 4, 4096, stream));
    CU(cuMemsetD8Async(base + 1001, 5, 100, stream));
    CU(cuStreamSynchronize(stream));

    memcpy(&address, &(CUdeviceptr){base + 1001}, sizeof(address));
    CHECK(shmsync_once_begin(once, FOREVER) > 0);
    FAILS(shmsync_once_publish_gpu(once, &base, 1), SHMSYNC_EGPU, "cudaMalloc");
    FAILS(shmsync_once_publish_gpu(once, address, SIZE_MAX), SHMSYNC_EINVAL, "can share 1 to");
    OK(shmsync_once_publish_gpu(once, address, 100));
    return base;
}

static const shmsync_view *map_share(shmsync_once *once)
{
    const shmsync_view *view;
    OK(shmsync_once_wait(once, FOREVER));
    OK(shmsync_once_map_gpu(once, &view));
    CHECK(view->size == 100 && byte_at(view->data, 0) == 5 && byte_at(view->data, 99) == 5);
    return view;
}

TEST(gpu_share_maps_at_its_offset_and_is_an_error_after_its_owners_death)
{
    const shmsync_view *view;
    pid_t owner;

    CHILD(owner) {
        gpu_start();
        share(open_once(attach("owner", 0), "kv"));
        child_park();
    }
    gpu_start();
    shmsync_space *space = attach("worker", 0);
    shmsync_once *once = open_once(space, "kv");
    shmsync_once *late = open_once(space, "kv");
    check_status_of(map_share(once), 100);
    FAILS(shmsync_once_map_gpu(once, &view), SHMSYNC_EBUSY, "unmap");

    child_stop(daemon_pid);
    child_kill(owner);
    FAILS(shmsync_once_map_gpu(late, &view), SHMSYNC_EPEERDIED, "went with its owner");
    CHECK_FAULT(SHMSYNC_EPEERDIED, "owner", owner);
    OK(kill(daemon_pid, SIGCONT));

    CHECK_EQ(shmsync_once_wait_dropped(once, 1, FOREVER), SHMSYNC_OWNER_DIED);
    CHECK_EQ(shmsync_once_map_gpu(late, &view), SHMSYNC_EPEERDIED);
    CHECK_TEXT(status_text(), "mapped_by");
    OK(shmsync_once_unmap_gpu(once));
    CHECK(!strstr(status_text(), "mapped_by"));
}

TEST(gpu_share_works_in_its_owners_process_and_ends_with_its_handle)
{
    gpu_start();
    shmsync_space *space = attach("a", 0);
    shmsync_once *owner = open_once(space, "kv");
    shmsync_once *once = open_once(attach("b", 0), "kv");
    const shmsync_view *view;

    CHECK_EQ(shmsync_once_map_gpu(once, &view), SHMSYNC_EAGAIN);
    CUdeviceptr base = share(owner);
    CHECK_EQ((uintptr_t)map_share(once)->data, base + 1001);
    CLOSE(owner);
    OK(shmsync_once_wait_dropped(once, 1, 0));
    OK(shmsync_once_unmap_gpu(once));
    CU(cuMemFree(base));

    CHECK(shmsync_once_begin(once, 0) > 0 && shmsync_once_publish(once, "plain", 6) == 0);
    FAILS(shmsync_once_map_gpu(once, &view), SHMSYNC_EMISMATCH, "plain value");
}
