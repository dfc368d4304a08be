/* Device memory. Each allocation is a memfd, so descriptor passing and SIGKILL are real. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "tests/gpu/driver/fake.h"

#define GRANULE ((size_t)2 << 20)
#define HEADER 4096
#define MAGIC UINT64_C(0x66616b65)
#define RANGES_MAX 1024
#define GARBAGE 0xa5

/* The first page of the memfd. */
struct header {
    uint64_t magic;
    uint64_t size;
    int64_t resets;
    int device;
    bool exportable;
};

enum range_kind {
    UNUSED,
    REGISTERED,
    ALLOCATED,
    IMPORTED,
    RESERVED,
    MAPPED,
};

/* Device addresses are real reservations with no access, so the CPU faults on them. */
static struct range {
    enum range_kind kind;
    CUdeviceptr base;
    size_t size;
    char *host;
    int fd;
    int device;
    CUcontext context;
    CUmemAccess_flags access;
} ranges[RANGES_MAX];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

struct ipc_handle {
    pid_t pid;
    int fd;
    ino_t namespace;
};

/* A test resets every GPU by making this file longer. */
static int64_t resets_so_far(void)
{
    const char *path = getenv("FAKE_CUDA_RESETS");
    struct stat status;
    return path && stat(path, &status) == 0 ? status.st_size : 0;
}

static struct range *range_add(enum range_kind kind, size_t size, char *host)
{
    char *room = mmap(NULL, size + GRANULE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct range *range = ranges;

    REQUIRE(room != MAP_FAILED);
    size_t before = -(uintptr_t)room % GRANULE;
    pthread_mutex_lock(&mutex);
    while (range->kind != UNUSED)
        REQUIRE(++range < ranges + RANGES_MAX);
    *range = (struct range){kind,
                            (uintptr_t)room + before,
                            size,
                            host,
                            -1,
                            context_current()->device,
                            context_current(),
                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    pthread_mutex_unlock(&mutex);
    live_objects++;
    return range;
}

/* Its addresses stay reserved, so that a late access is always caught. */
static void range_remove(struct range *range)
{
    pthread_mutex_lock(&mutex);
    range->kind = UNUSED;
    pthread_mutex_unlock(&mutex);
    live_objects--;
}

static struct range *range_find(CUdeviceptr address, const void *host)
{
    struct range *found = NULL;

    pthread_mutex_lock(&mutex);
    for (struct range *range = ranges; range < ranges + RANGES_MAX && range->size; range++) {
        size_t offset = host ? (uintptr_t)host - (uintptr_t)range->host : address - range->base;
        if (range->kind != UNUSED && (!host || range->kind == REGISTERED) && offset < range->size)
            found = range;
    }
    pthread_mutex_unlock(&mutex);
    return found;
}

static struct range *range_at(CUdeviceptr base, enum range_kind kind)
{
    struct range *range = range_find(base, NULL);
    REQUIRE(range && range->base == base && range->kind == kind);
    return range;
}

void *translate(CUdeviceptr address, size_t size, bool writing)
{
    const struct range *range = range_find(address, NULL);

    REQUIRE(range && range->kind != RESERVED && size <= range->size - (address - range->base));
    REQUIRE(writing ? range->access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE : range->access != 0);
    return range->host + (address - range->base);
}

#define WAIT_FOR_ALL_STREAMS()                     \
    do {                                           \
        CUresult refusal = streams_wait_for_all(); \
        if (refusal)                               \
            return refusal;                        \
    } while (0)

/* ---- Host memory ---- */

CUresult cuMemHostRegister(void *host, size_t size, unsigned flags)
{
    BEGIN();
    WAIT_FOR_ALL_STREAMS();
    REQUIRE(flags == (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    REQUIRE(msync(host, size, MS_ASYNC) == 0);
    if (range_find(0, host) || range_find(0, (char *)host + size - 1))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    range_add(REGISTERED, size, host);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *host)
{
    BEGIN();
    WAIT_FOR_ALL_STREAMS();
    struct range *range = range_find(0, host);
    REQUIRE(range && range->host == host && msync(host, range->size, MS_ASYNC) == 0);
    range_remove(range);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags)
{
    BEGIN();
    const struct range *range = range_find(0, host);
    REQUIRE(range && flags == 0);
    *address = range->base + (size_t)((char *)host - range->host);
    return CUDA_SUCCESS;
}

/* ---- Allocations ---- */

static char *allocation_map(int fd, size_t size)
{
    char *host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, HEADER);
    REQUIRE(host != MAP_FAILED);
    return host;
}

static int allocation_create(size_t size, int device, bool exportable)
{
    struct header header = {MAGIC, size, resets_so_far(), device, exportable};
    int fd = memfd_create("fake-gpu", MFD_CLOEXEC);

    REQUIRE(ftruncate(fd, (off_t)(HEADER + size)) == 0);
    REQUIRE(pwrite(fd, &header, sizeof(header), 0) == sizeof(header));
    munmap(memset(allocation_map(fd, size), GARBAGE, size), size);
    return fd;
}

static struct header allocation_header(int fd)
{
    struct header header;
    REQUIRE(pread(fd, &header, sizeof(header), 0) == sizeof(header) && header.magic == MAGIC);
    return header;
}

static CUdeviceptr allocation_adopt(enum range_kind kind, int fd)
{
    struct header header = allocation_header(fd);
    struct range *range = range_add(kind, header.size, allocation_map(fd, header.size));
    range->fd = fd;
    range->device = header.device;
    return range->base;
}

static CUresult allocation_free(enum range_kind kind, CUdeviceptr base)
{
    struct range *range = range_at(base, kind);
    munmap(range->host, range->size);
    close(range->fd);
    range_remove(range);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    BEGIN();
    *address =
        allocation_adopt(ALLOCATED, allocation_create(size, context_current()->device, false));
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address)
{
    BEGIN();
    WAIT_FOR_ALL_STREAMS();
    return allocation_free(ALLOCATED, address);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    BEGIN();
    const struct range *range = range_find(address, NULL);
    if (!range)
        return CUDA_ERROR_NOT_FOUND;
    *base = range->base;
    *size = range->size;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    BEGIN();
    const struct range *range = range_find(address, NULL);

    if (!range)
        return CUDA_ERROR_INVALID_VALUE;
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) {
        *(CUcontext *)value = range->kind == MAPPED ? NULL : range->context;
    } else if (attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE) {
        *(bool *)value = range->kind == ALLOCATED;
    } else {
        REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
        *(int *)value = device_ordinal(range->device);
    }
    return CUDA_SUCCESS;
}

/* ---- IPC handles, which work only within a PID namespace ---- */

static ino_t pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

void ipc_export(int fd, char reserved[CU_IPC_HANDLE_SIZE])
{
    struct ipc_handle handle = {getpid(), fd, pid_namespace()};
    memset(reserved, 0, CU_IPC_HANDLE_SIZE);
    memcpy(reserved, &handle, sizeof(handle));
}

int ipc_import(const char reserved[CU_IPC_HANDLE_SIZE])
{
    struct ipc_handle handle;
    char path[64];

    memcpy(&handle, reserved, sizeof(handle));
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle.pid, handle.fd);
    if (handle.namespace != pid_namespace() || handle.pid == getpid())
        return -1;
    return open(path, O_RDWR | O_CLOEXEC);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    BEGIN();
    const struct range *range = range_find(address, NULL);
    if (!range || range->kind != ALLOCATED)
        return CUDA_ERROR_INVALID_VALUE;
    ipc_export(range->fd, handle->reserved); /* it names the whole allocation */
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    BEGIN();
    REQUIRE(flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    int fd = ipc_import(handle.reserved);
    if (fd < 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    *address = allocation_adopt(IMPORTED, fd);
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    BEGIN();
    return allocation_free(IMPORTED, address);
}

/* ---- Virtual memory management. An allocation's handle is a descriptor. ---- */

static void properties_check(const CUmemAllocationProp *properties)
{
    REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    REQUIRE(device_physical(properties->location.id) >= 0 && !properties->win32HandleMetaData);
}

CUresult cuMemGetAllocationGranularity(size_t *granule, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    BEGIN_WITHOUT_CONTEXT();
    properties_check(properties);
    REQUIRE(option == CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    *granule = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    BEGIN_WITHOUT_CONTEXT();
    properties_check(properties);
    REQUIRE(size && size % GRANULE == 0 && flags == 0);
    if (size > (size_t)1 << 30)
        return CUDA_ERROR_OUT_OF_MEMORY;

    bool exportable = properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    *handle =
        (unsigned)allocation_create(size, device_physical(properties->location.id), exportable);
    live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    BEGIN_WITHOUT_CONTEXT();
    allocation_header((int)handle);
    close((int)handle);
    live_objects--;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    BEGIN_WITHOUT_CONTEXT();
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0);
    REQUIRE(allocation_header((int)handle).exportable);
    *(int *)out = dup((int)handle); /* not close-on-exec */
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *by_value,
                                        CUmemAllocationHandleType type)
{
    BEGIN_WITHOUT_CONTEXT();
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && (uintptr_t)by_value <= INT32_MAX);
    int fd = (int)(uintptr_t)by_value;
    struct header header = allocation_header(fd);

    if (device_ordinal(header.device) < 0)
        return CUDA_ERROR_INVALID_DEVICE;
    if (header.resets != resets_so_far())
        return CUDA_ERROR_INVALID_VALUE;
    *handle = (unsigned)fcntl(fd, F_DUPFD_CLOEXEC, 0);
    live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    BEGIN();
    REQUIRE(size % GRANULE == 0 && !alignment && !hint && !flags);
    *address = range_add(RESERVED, size, NULL)->base;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    BEGIN();
    struct range *range = range_at(address, RESERVED);
    REQUIRE(size == range->size);
    range_remove(range);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    BEGIN();
    struct range *range = range_at(address, RESERVED);
    REQUIRE(size == range->size && size == allocation_header((int)handle).size && !offset &&
            !flags);
    range->host = allocation_map((int)handle, size);
    range->access = CU_MEM_ACCESS_FLAGS_PROT_NONE;
    range->kind = MAPPED;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    BEGIN();
    struct range *range = range_at(address, MAPPED);
    REQUIRE(size == range->size);
    munmap(range->host, size);
    range->kind = RESERVED;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    BEGIN();
    struct range *range = range_at(address, MAPPED);
    REQUIRE(size == range->size && count == 1 &&
            access->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    REQUIRE(device_physical(access->location.id) == context_current()->device);
    range->access = access->flags;
    return CUDA_SUCCESS;
}
