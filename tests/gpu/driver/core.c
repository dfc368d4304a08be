/* Initialisation, devices, contexts, looking up functions, and injected failures. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "tests/gpu/driver/fake.h"

#define STACK_DEPTH 8

_Atomic int live_objects;

static pid_t initialised_in;
static _Atomic bool shut_down;
static int visible[DEVICES];
static int visible_count;
static struct CUctx_st contexts[DEVICES];
static _Thread_local CUcontext stack[STACK_DEPTH];
static _Thread_local int depth;

static struct {
    _Atomic(const char *) name;
    int error;
} failure;

void undefined(const char *what)
{
    fprintf(stderr, "test driver: undefined behaviour; it requires: %s\n", what);
    abort();
}

void fake_cuda_fail(const char *name, int error)
{
    failure.error = error;
    failure.name = name;
}

int fake_cuda_live(void)
{
    return live_objects;
}

CUcontext context_current(void)
{
    return stack[depth];
}

CUresult call_begin(const char *name, bool needs_context)
{
    const char *failing = failure.name;

    if (initialised_in != getpid())
        return CUDA_ERROR_NOT_INITIALIZED;
    if (shut_down)
        return CUDA_ERROR_DEINITIALIZED;
    if (needs_context && !context_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (failing && strncmp(name, failing, strlen(failing)) == 0 &&
        atomic_compare_exchange_strong(&failure.name, &failing, NULL))
        return (CUresult)failure.error;
    return CUDA_SUCCESS;
}

static void driver_shut_down(void)
{
    shut_down = true;
}

/* The real driver names its threads so, which needs a /proc and a user that fit the process. */
static bool can_name_threads(void)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/self/task/%d/comm", gettid());
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0;
}

CUresult cuInit(unsigned flags)
{
    const char *list = getenv("CUDA_VISIBLE_DEVICES");

    REQUIRE(flags == 0);
    if (initialised_in)
        return initialised_in == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;

    for (list = list ? list : "0,1,2"; *list && visible_count < DEVICES; list++) {
        if (*list >= '0' && *list < '0' + DEVICES)
            visible[visible_count++] = *list - '0';
    }
    if (!visible_count)
        return CUDA_ERROR_NO_DEVICE;
    if (!can_name_threads())
        return CUDA_ERROR_OPERATING_SYSTEM;
    for (int device = 0; device < DEVICES; device++)
        contexts[device].device = device;
    initialised_in = getpid();
    atexit(driver_shut_down);
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "an error of the test driver";
    return CUDA_SUCCESS;
}

int device_physical(int ordinal)
{
    return ordinal >= 0 && ordinal < visible_count ? visible[ordinal] : -1;
}

int device_ordinal(int physical)
{
    int ordinal = visible_count - 1;
    while (ordinal >= 0 && visible[ordinal] != physical)
        ordinal--;
    return ordinal;
}

CUresult cuDeviceGetCount(int *count)
{
    BEGIN_WITHOUT_CONTEXT();
    *count = visible_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    BEGIN_WITHOUT_CONTEXT();
    *device = ordinal;
    return device_physical(ordinal) < 0 ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    BEGIN_WITHOUT_CONTEXT();
    REQUIRE(device_physical(device) >= 0);
    snprintf(name, (size_t)size, "the test driver");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    BEGIN_WITHOUT_CONTEXT();
    REQUIRE(device_physical(device) >= 0);
    memset(uuid->bytes, 0xa0 + device_physical(device), sizeof(uuid->bytes));
    return CUDA_SUCCESS;
}

/* As on some real drivers, attributes read 0 although the calls work. */
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    BEGIN_WITHOUT_CONTEXT();
    REQUIRE(attribute > 0 && device_physical(device) >= 0);
    *value = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    BEGIN_WITHOUT_CONTEXT();
    REQUIRE(device_physical(device) >= 0);
    *context = &contexts[device_physical(device)];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    BEGIN_WITHOUT_CONTEXT();
    stack[depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    BEGIN_WITHOUT_CONTEXT();
    *context = context_current();
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    BEGIN_WITHOUT_CONTEXT();
    REQUIRE(context && depth + 1 < STACK_DEPTH);
    stack[++depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    BEGIN();
    REQUIRE(depth > 0);
    *context = stack[depth--];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    BEGIN_WITHOUT_CONTEXT();
    REQUIRE(context);
    *id = (unsigned long long)context->device + 1;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    BEGIN();
    *device = device_ordinal(context_current()->device);
    return CUDA_SUCCESS;
}

static void wrong_version(void)
{
    undefined("asking for a function by the version of the signature that is then used");
}

/* The header turns each name into its present symbol, and the range is that symbol's versions. */
#define ENTRY(name, first, last)                   \
    {                                              \
#name, (void (*)(void))(name), first, last \
    }
#define LATEST CUDA_VERSION

static const struct {
    const char *name;
    void (*function)(void);
    int first;
    int last;
} entries[] = {
    ENTRY(cuInit, 2000, LATEST),
    ENTRY(cuGetErrorString, 6000, LATEST),
    ENTRY(cuDeviceGetCount, 2000, LATEST),
    ENTRY(cuDeviceGet, 2000, LATEST),
    ENTRY(cuDeviceGetUuid, 11040, LATEST),
    ENTRY(cuDeviceGetAttribute, 2000, LATEST),
    ENTRY(cuCtxGetCurrent, 4000, LATEST),
    ENTRY(cuCtxGetId, 12000, LATEST),
    ENTRY(cuCtxGetDevice, 2000, 12999),
    ENTRY(cuCtxPushCurrent, 4000, LATEST),
    ENTRY(cuCtxPopCurrent, 4000, LATEST),
    ENTRY(cuCtxSynchronize, 2000, 12999),
    ENTRY(cuStreamCreate, 2000, LATEST),
    ENTRY(cuStreamDestroy, 4000, LATEST),
    ENTRY(cuStreamGetId, 12000, LATEST),
    ENTRY(cuStreamGetCtx, 9020, 12049),
    ENTRY(cuStreamQuery, 2000, LATEST),
    ENTRY(cuStreamSynchronize, 2000, LATEST),
    ENTRY(cuStreamIsCapturing, 10000, LATEST),
    ENTRY(cuStreamBatchMemOp, 11070, LATEST),
    ENTRY(cuThreadExchangeStreamCaptureMode, 10010, LATEST),
    ENTRY(cuMemHostRegister, 6050, LATEST),
    ENTRY(cuMemHostUnregister, 4000, LATEST),
    ENTRY(cuMemHostGetDevicePointer, 3020, LATEST),
    ENTRY(cuMemAlloc, 3020, LATEST),
    ENTRY(cuMemFree, 3020, LATEST),
    ENTRY(cuMemcpyHtoDAsync, 3020, LATEST),
    ENTRY(cuMemcpyDtoHAsync, 3020, LATEST),
    ENTRY(cuMemcpyDtoDAsync, 3020, LATEST),
    ENTRY(cuDevicePrimaryCtxRetain, 7000, LATEST),
    ENTRY(cuMemsetD8Async, 3020, LATEST),
    ENTRY(cuMemGetAllocationGranularity, 10020, LATEST),
    ENTRY(cuMemCreate, 10020, LATEST),
    ENTRY(cuMemRelease, 10020, LATEST),
    ENTRY(cuMemExportToShareableHandle, 10020, LATEST),
    ENTRY(cuMemImportFromShareableHandle, 10020, LATEST),
    ENTRY(cuMemAddressReserve, 10020, LATEST),
    ENTRY(cuMemAddressFree, 10020, LATEST),
    ENTRY(cuMemMap, 10020, LATEST),
    ENTRY(cuMemUnmap, 10020, LATEST),
    ENTRY(cuMemSetAccess, 10020, LATEST),
    ENTRY(cuMemGetAddressRange, 3020, LATEST),
    ENTRY(cuPointerGetAttribute, 4000, LATEST),
    ENTRY(cuIpcGetMemHandle, 4010, LATEST),
    ENTRY(cuIpcOpenMemHandle, 11000, LATEST),
    ENTRY(cuIpcCloseMemHandle, 4010, LATEST),
};

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status)
{
    REQUIRE(flags == CU_GET_PROC_ADDRESS_LEGACY_STREAM);
    *function = NULL;
    *status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;

    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        if (strcmp(entries[i].name, name) != 0)
            continue;
        bool right = version >= entries[i].first && version <= entries[i].last;
        *function = (void *)(right ? entries[i].function : wrong_version);
        *status = CU_GET_PROC_ADDRESS_SUCCESS;
    }
    return CUDA_SUCCESS;
}
