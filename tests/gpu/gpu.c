#include "tests/gpu/gpu.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#define PAGE 4096
#define RESULTS 8
#define GATE RESULTS /* the word after them */

CUstream stream;
CUstream other_stream;
volatile uint64_t *results;

static int inherited_locks;
static void *image;
static CUdeviceptr results_address;
static CUfunction kernels[KERNEL_COUNT];

bool on_test_driver(void)
{
    return dlsym(RTLD_DEFAULT, "fake_cuda_live");
}

int live_objects(void)
{
    int (*live)(void) = dlsym(RTLD_DEFAULT, "fake_cuda_live");
    return live ? live() : 0;
}

void fail_call(const char *name, CUresult error)
{
    void (*fail)(const char *, int) = dlsym(RTLD_DEFAULT, "fake_cuda_fail");
    fail(name, (int)error);
}

static void gpu_finish(void *page)
{
    cuStreamSynchronize(stream);
    cuStreamSynchronize(other_stream);
    cuStreamDestroy(stream);
    cuStreamDestroy(other_stream);
    cuMemHostUnregister(page);
    /* A close that had to wait for a stream ends on the library's own thread. */
    EVENTUALLY(fd_count(getpid(), "/dev/shm/shmsync.") <= inherited_locks);
    CHECK_EQ(live_objects(), 0);
}

void gpu_load(void)
{
    AUTO_CLOSE int fd = open(program("tests/kernels.fatbin"), O_RDONLY | O_CLOEXEC);
    image = mmap(NULL, (size_t)lseek(fd, 0, SEEK_END), PROT_READ, MAP_PRIVATE, fd, 0);
    CHECK(image != MAP_FAILED);
}

void gpu_start(void)
{
#define X(name) #name,
    static const char *const names[] = {KERNELS(X)};
#undef X
    CUcontext context;
    CUmodule module;
    CUdevice device;
    CUdeviceptr word;
    struct kernel_args nothing = {0};
    void *page = shared_alloc(PAGE);

    inherited_locks = fd_count(getpid(), "/dev/shm/shmsync.");
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", false); /* a queue for each stream */
    CU(cuInit(0));
    CU(cuDeviceGet(&device, 0));
    CU(cuDevicePrimaryCtxRetain(&context, device));
    CU(cuCtxSetCurrent(context));
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CU(cuStreamCreate(&other_stream, CU_STREAM_NON_BLOCKING));
    CU(cuMemHostRegister(page, PAGE, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    CU(cuMemHostGetDevicePointer(&results_address, page, 0));
    results = page;

    /* A kernel's first launch could wait for a parked stream. */
    if (!image)
        gpu_load();
    CU(cuModuleLoadData(&module, image));
    for (size_t i = 0; i < KERNEL_COUNT; i++) {
        CU(cuModuleGetFunction(&kernels[i], module, names[i]));
        CU(cuLaunchKernel(kernels[i], 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&nothing}, NULL));
    }
    CU(cuMemAlloc(&word, 1));
    CU(cuMemsetD8Async(word, 0, 1, stream));
    CU(cuStreamSynchronize(stream));
    CU(cuMemFree(word));
    rig_track(page, gpu_finish);
}

void launch(enum kernel kernel, CUstream on, struct kernel_args args)
{
    memcpy(&args.results, &results_address, sizeof(args.results));
    CU(cuLaunchKernel(kernels[kernel], 1, 1, 1, 1, 1, 1, 0, on, (void *[]){&args}, NULL));
}

void run(enum kernel kernel, struct kernel_args args)
{
    for (size_t i = 0; i < RESULTS; i++)
        results[i] = 0;
    launch(kernel, stream, args);
    CU(cuStreamSynchronize(stream));
}

void gate_hold(CUstream on)
{
    CU(cuStreamWaitValue64(on, results_address + GATE * sizeof(uint64_t), results[GATE] + 1,
                           CU_STREAM_WAIT_VALUE_GEQ));
}

void gate_open(void)
{
    results[GATE] = results[GATE] + 1;
}

shmsync_sem *registered(shmsync_sem *sem)
{
    OK(shmsync_sem_register(sem));
    return sem;
}

shmsync_device_sem device_handle(shmsync_sem *sem, uint32_t flags)
{
    shmsync_device_sem handle;
    OK(shmsync_sem_device(sem, flags, &handle));
    return handle;
}

shmsync_buffer *scratch_buffer(shmsync_space *space, const char *name)
{
    shmsync_buffer *buffer = open_gpu_buffer(space, name, SHMSYNC_WRITABLE);
    int result = shmsync_buffer_begin(buffer, SHMSYNC_FOREVER);
    void *data;

    CHECK(result >= 0);
    if (result > 0) {
        OK(shmsync_buffer_allocate(buffer, PAGE, &data));
        OK(shmsync_buffer_publish(buffer, NULL, 0));
    }
    return buffer;
}

const shmsync_view *gpu_view(shmsync_buffer *buffer)
{
    const shmsync_view *view;
    OK(shmsync_buffer_view(buffer, &view));
    return view;
}

uint8_t byte_at(const void *device, size_t offset)
{
    uint8_t byte;
    CU(cuMemcpyDtoHAsync(&byte, (uintptr_t)device + offset, 1, stream));
    CU(cuStreamSynchronize(stream));
    return byte;
}
