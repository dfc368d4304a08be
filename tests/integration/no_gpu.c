#include <dlfcn.h>

#include "shmsync_cuda.h"
#include "tests/support/test.h"

TEST(gpu_calls_fail_clearly_without_a_driver)
{
    const char *stub = getenv("STUB_DRIVER");
    const char *why = stub ? "the toolkit's stub" : "install the NVIDIA driver";

    if (stub)
        CHECK(dlopen(stub, RTLD_NOW));
    else if (dlopen("libcuda.so.1", RTLD_NOW))
        test_skip("this machine has a CUDA driver");

    shmsync_space *space = attach("a", 0);
    shmsync_sem *sem = open_signaler(space, "s", 1, 0);
    shmsync_once *once = open_once(space, "o");
    shmsync_device_sem device;
    shmsync_buffer *buffer;
    const shmsync_view *view;

    FAILS(shmsync_gpu_probe(), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_sem_register(sem), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_sem_signal_stream(sem, NULL), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_sem_advance_stream(sem, 1, NULL), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_sem_wait_stream(sem, NULL), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_sem_wait_value_stream(sem, 1, NULL), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_sem_check_stream(sem), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_sem_device(sem, 0, &device), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_sem_device_in(sem, open_buffer(space, "b", 0), 0, 0, &device), SHMSYNC_ENOGPU,
          why);
    FAILS(shmsync_gpu_buffer_open(space, "g", 0, &buffer), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_once_publish_gpu(once, &device, 1), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_once_map_gpu(once, &view), SHMSYNC_ENOGPU, why);
    FAILS(shmsync_once_unmap_gpu(once), SHMSYNC_ENOGPU, why);

    OK(shmsync_sem_signal(sem));
    OK(shmsync_sem_wait(sem, 0));
    CHECK_EQ(status_count("objects"), 3);
}
