/* A GPU buffer's memory: a virtual-memory allocation, exported as a descriptor. */
#include "client/memory.h"

#include <fcntl.h>
#include <string.h>

#include "client/cuda/sem.h"

static cu_address address_of(const struct mapping *mapping)
{
    return (uintptr_t)mapping->data;
}

static cu_properties properties_on(int device)
{
    return (cu_properties){
        .type = CU_PINNED, .handle_types = CU_AS_FD, .location = {CU_ON_DEVICE, device}};
}

/* Every process works the allocation's size out in this way. */
static int span_find(struct mapping *mapping, int device)
{
    cu_properties properties = properties_on(device);
    size_t granule = 1;

    int error = cu.MemGetAllocationGranularity(&granule, &properties, CU_LEAST_GRANULARITY);
    if (!error && mapping->size > SIZE_MAX - granule)
        return CU_OUT_OF_MEMORY;
    mapping->span = ROUND_UP(mapping->size, granule);
    return error;
}

static int access_set(const struct mapping *mapping, bool writable)
{
    cu_access access = {{CU_ON_DEVICE, mapping->context->device},
                        writable ? CU_READ_WRITE : CU_READ};
    return cu.MemSetAccess(address_of(mapping), mapping->span, &access, 1);
}

static void memory_unmap(struct mapping *mapping)
{
    if (!mapping->data)
        return;
    IN_CONTEXT(mapping->context);
    cu.MemUnmap(address_of(mapping), mapping->span);
    cu.MemAddressFree(address_of(mapping), mapping->span);
    mapping->data = NULL;
}

/* Releases the allocation's handle: from here on the mapping and the descriptor keep it. */
static int allocation_map(cu_allocation allocation, bool writable, struct mapping *mapping)
{
    cu_address address;

    int error = cu.MemAddressReserve(&address, mapping->span, 0, 0, 0);
    if (!error && (error = cu.MemMap(address, mapping->span, 0, allocation, 0)))
        cu.MemAddressFree(address, mapping->span);
    cu.MemRelease(allocation);
    if (error)
        return error;

    mapping->data = pointer_of(address);
    error = access_set(mapping, writable);
    if (error)
        memory_unmap(mapping);
    return error;
}

static int allocation_create(struct mapping *mapping, int *fd)
{
    struct gpu_context *context = mapping->context;
    cu_properties properties = properties_on(context->device);
    cu_allocation allocation;
    cu_uuid uuid;
    int exported = -1;

    int error = cu.DeviceGetUuid(&uuid, context->device);
    if (!error)
        error = span_find(mapping, context->device);
    if (!error)
        error = cu.MemCreate(&allocation, mapping->span, &properties, 0);
    if (error)
        return error;

    error = cu.MemExportToShareableHandle(&exported, allocation, CU_AS_FD, 0);
    if (error) {
        cu.MemRelease(allocation);
        return error;
    }
    fcntl(exported, F_SETFD, FD_CLOEXEC);
    *fd = exported;
    memcpy(mapping->device, uuid.bytes, UUID_SIZE);
    return allocation_map(allocation, true, mapping);
}

static int memory_create(shmsync_space *space, const char *name, size_t size, int *fd,
                         struct mapping *mapping)
{
    struct gpu_context *context;
    int result = gpu_context_current(space, &context);
    if (result < 0)
        return result;

    IN_CONTEXT(context);
    AUTO_CLOSE int exported = -1;
    *mapping = (struct mapping){.size = size, .context = context};
    int error = allocation_create(mapping, &exported);
    if (!error)
        error = cu.MemsetD8Async(address_of(mapping), 0, mapping->span, context->stream);
    if (!error)
        error = cu.StreamSynchronize(context->stream);
    if (!error) {
        *fd = fd_take(&exported);
        return 0;
    }

    memory_unmap(mapping);
    result = gpu_check(context, error, "allocate GPU buffer", name);
    gpu_explain(context, CU_HAS_VMM, "virtual memory management");
    gpu_explain(context, CU_CAN_EXPORT_FD, "memory that can be exported as a descriptor");
    return result;
}

/* Whatever stream is filling it, nobody else may see it before that has finished, and truly. */
static int memory_seal(int fd, bool writable, const struct mapping *mapping)
{
    (void)fd;
    IN_CONTEXT(mapping->context);

    int error = cu.CtxSynchronize();
    int released = error ? 0 : gpu_sems_check_released(mapping->context->space);
    if (released < 0)
        return released;
    if (!error && !writable)
        error = access_set(mapping, false);
    return gpu_check(mapping->context, error, "finish a GPU buffer in space",
                     mapping->context->space->name);
}

/* The driver documents no code for memory that a reset has destroyed. The daemon checks too. */
static bool may_be_lost(int error)
{
    return error == CU_INVALID_VALUE || error == CU_INVALID_DEVICE || error == CU_INVALID_HANDLE ||
           error == CU_NOT_FOUND;
}

static int memory_map(shmsync_space *space, const char *name, int fd, bool writable,
                      struct mapping *mapping)
{
    int result = gpu_context_current(space, &mapping->context);
    if (result < 0)
        return result;

    int device = driver_find_device(mapping->device);
    if (device < 0) {
        char uuid[UUID_TEXT_SIZE];
        uuid_format(mapping->device, uuid);
        return FAIL(SHMSYNC_ENOGPU,
                    "GPU buffer '%s' is on %s, which this process cannot see; add that to "
                    "$CUDA_VISIBLE_DEVICES",
                    name, uuid);
    }

    IN_CONTEXT(mapping->context);
    cu_allocation allocation;
    int error = span_find(mapping, device);
    if (!error) {
        error = cu.MemImportFromShareableHandle(&allocation, pointer_of((cu_address)fd), CU_AS_FD);
        if (may_be_lost(error))
            return MEMORY_LOST;
    }
    if (!error)
        error = allocation_map(allocation, writable, mapping);
    return gpu_check(mapping->context, error, "map GPU buffer", name);
}

const struct memory_type gpu_memory = {false, memory_create, memory_seal, memory_map, memory_unmap};
