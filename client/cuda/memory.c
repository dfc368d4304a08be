/* A GPU buffer's memory: a virtual-memory allocation, exported as a descriptor. */
#include "client/base/thread.h"
#include "client/kinds/buffer.h"

#include <fcntl.h>
#include <string.h>

#include "client/cuda/mapping.h"
#include "client/cuda/sem.h"

static cu_properties properties_on(int device)
{
    return (cu_properties){
        .type = CU_PINNED, .handle_types = CU_AS_FD, .location = {CU_ON_DEVICE, device}};
}

/* Every process works the allocation's size out in this way. */
static int span_find(const struct mapping *mapping, int device)
{
    cu_properties properties = properties_on(device);
    size_t granule = 1;

    int error = cu.MemGetAllocationGranularity(&granule, &properties, CU_LEAST_GRANULARITY);
    if (!error && mapping->size > SIZE_MAX - granule)
        return CU_OUT_OF_MEMORY;
    mapping->gpu->span = ROUND_UP(mapping->size, granule);
    return error;
}

static int access_set(const struct gpu_mapping *gpu, bool writable)
{
    cu_access access = {{CU_ON_DEVICE, gpu->context->device}, writable ? CU_READ_WRITE : CU_READ};
    return cu.MemSetAccess(gpu->address, gpu->span, &access, 1);
}

static int mapping_begin(shmsync_space *space, const char *name, struct mapping *mapping)
{
    struct gpu_context *context;
    int result = gpu_context_current(space, &context);

    if (result == 0 && !(mapping->gpu = gpu_mapping_new(context)))
        return FAIL_ERRNO(ENOMEM, "cannot map GPU buffer '%s'", name);
    return result;
}

/* Hands the memory to the caller if `result` is 0, and otherwise undoes the mapping. */
static int mapping_end(struct mapping *mapping, int result)
{
    if (result == 0) {
        mapping->data = pointer_of(mapping->gpu->address);
    } else {
        gpu_mapping_free(mapping->gpu);
        mapping->gpu = NULL;
    }
    return result;
}

static void memory_unmap(struct mapping *mapping)
{
    gpu_mapping_release(mapping->gpu);
    mapping->gpu = NULL;
    mapping->data = NULL;
}

/* Releases the allocation's handle: from here on the mapping and the descriptor keep it. */
static int allocation_map(cu_allocation allocation, bool writable, struct gpu_mapping *gpu)
{
    cu_address address;

    int error = cu.MemAddressReserve(&address, gpu->span, 0, 0, 0);
    if (!error && (error = cu.MemMap(address, gpu->span, 0, allocation, 0)))
        cu.MemAddressFree(address, gpu->span);
    cu.MemRelease(allocation);
    if (error)
        return error;

    gpu->address = address;
    return access_set(gpu, writable);
}

static int allocation_create(struct mapping *mapping, int *fd)
{
    struct gpu_context *context = mapping->gpu->context;
    cu_properties properties = properties_on(context->device);
    cu_allocation allocation;
    cu_uuid uuid;
    int exported = -1;

    int error = cu.DeviceGetUuid(&uuid, context->device);
    if (!error)
        error = span_find(mapping, context->device);
    if (!error)
        error = cu.MemCreate(&allocation, mapping->gpu->span, &properties, 0);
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
    return allocation_map(allocation, true, mapping->gpu);
}

static int memory_create(shmsync_space *space, const char *name, size_t size, int *fd,
                         struct mapping *mapping)
{
    gpu_tidy(space);
    *mapping = (struct mapping){.size = size};
    int result = mapping_begin(space, name, mapping);
    if (result < 0)
        return result;

    struct gpu_context *context = mapping->gpu->context;
    IN_CONTEXT(context);
    AUTO_CLOSE int exported = -1;
    int error = allocation_create(mapping, &exported);
    if (error == CU_OUT_OF_MEMORY && exported < 0 && gpu_collect_all(space))
        error = allocation_create(mapping, &exported);
    if (!error)
        error = cu.MemsetD8Async(mapping->gpu->address, 0, mapping->gpu->span, context->stream);
    if (!error && (error = cu.StreamSynchronize(context->stream)))
        cu.StreamSynchronize(context->stream); /* the zeroing must not outlast the mapping */

    result = gpu_check(context, error, "allocate GPU buffer", name);
    if (result == 0) {
        *fd = fd_take(&exported);
    } else if (result != SHMSYNC_ENOMEM) {
        gpu_explain(context, CU_HAS_VMM, "virtual memory management");
        gpu_explain(context, CU_CAN_EXPORT_FD, "memory that can be exported as a descriptor");
    }
    return mapping_end(mapping, result);
}

/* Whatever stream is filling it, nobody else may see it before that has finished, and truly. */
static int memory_seal(int fd, bool writable, const struct mapping *mapping)
{
    static const char doing[] = "finish a GPU buffer in space";
    struct gpu_context *context = mapping->gpu->context;
    IN_CONTEXT(context);

    (void)fd;
    int result = gpu_sems_finish(context, doing, context->space->name);
    if (result < 0 || writable)
        return result;
    return gpu_check(context, access_set(mapping->gpu, false), doing, context->space->name);
}

/* The driver documents no code for memory that a reset has destroyed. The daemon checks too. */
static bool may_be_lost(int error)
{
    return error == CU_INVALID_VALUE || error == CU_INVALID_DEVICE || error == CU_INVALID_HANDLE ||
           error == CU_NOT_FOUND;
}

static int allocation_import(const char *name, int fd, bool writable, const struct mapping *mapping)
{
    int device = driver_find_device(mapping->device);
    if (device < 0) {
        char uuid[UUID_TEXT_SIZE];
        uuid_format(mapping->device, uuid);
        return FAIL(SHMSYNC_ENOGPU,
                    "GPU buffer '%s' is on %s, which this process cannot see; add that to "
                    "$CUDA_VISIBLE_DEVICES",
                    name, uuid);
    }

    IN_CONTEXT(mapping->gpu->context);
    cu_allocation allocation;
    int error = span_find(mapping, device);
    if (!error) {
        error = cu.MemImportFromShareableHandle(&allocation, pointer_of((cu_address)fd), CU_AS_FD);
        if (may_be_lost(error))
            return MEMORY_LOST;
    }
    if (!error)
        error = allocation_map(allocation, writable, mapping->gpu);
    return gpu_check(mapping->gpu->context, error, "map GPU buffer", name);
}

static int memory_map(shmsync_space *space, const char *name, int fd, bool writable,
                      struct mapping *mapping)
{
    return mapping_begin(space, name, mapping)
               ?: mapping_end(mapping, allocation_import(name, fd, writable, mapping));
}

static const struct memory_type gpu_memory = {false, memory_create, memory_seal, memory_map,
                                              memory_unmap};

static int open_as(shmsync_space *space, const struct open_request *open, void *out)
{
    if (out)
        *(shmsync_buffer **)out = NULL;
    return shmsync_gpu_probe() ?: buffer_open(space, open, &gpu_memory, out);
}

int shmsync_gpu_buffer_open(shmsync_space *space, const char *name, uint32_t flags,
                            shmsync_buffer **out)
{
    struct open_request open = {.kind = KIND_GPU_BUFFER, .name = name, .flags = flags};
    return open_as(space, &open, out);
}

struct gpu_mapping *buffer_hold_draft(shmsync_buffer *buffer)
{
    LOCKED(&buffer->mutex);
    return gpu_mapping_hold(buffer->mapping.gpu);
}

const struct kind_calls gpu_buffer_calls = {
    .open = open_as,
    .close = buffer_close,
    .start = {[GOAL_BEGIN] = buffer_start_begin, [GOAL_VALUE] = buffer_start_value},
};
