#include "client/cuda/share.h"

#include <string.h>

#include "client/attempt.h"
#include "client/cuda/context.h"
#include "client/thread.h"
#include "shm/gpu.h"
#include "shm/life.h"

struct gpu_import {
    shmsync_view view;
    struct gpu_context *context;
    cu_address base; /* 0 in the exporter, which uses its own address */
};

static int share_describe(struct gpu_context *context, const char *name, struct gpu_share *share)
{
    cu_address base = 0;
    size_t span = 0;
    cu_ipc_handle handle;
    cu_uuid uuid;
    int device;
    IN_CONTEXT(context);

    int error = cu.MemGetAddressRange(&base, &span, share->address);
    share->offset = share->address - base;
    share->process = driver_process_token();
    if (!error && (!share->size || share->size > span - share->offset))
        return FAIL(SHMSYNC_EINVAL, "'%s' can share 1 to %zu bytes at that address, not %lu", name,
                    span - share->offset, share->size);
    if (!error)
        error = cu.PointerGetAttribute(&device, CU_ORDINAL_OF_POINTER, base);
    if (!error)
        error = cu.DeviceGet(&device, device);
    if (!error)
        error = cu.DeviceGetUuid(&uuid, device);
    if (!error)
        error = cu.IpcGetMemHandle(&handle, base);
    if (error) {
        int result = gpu_check(context, error, "share GPU memory as", name);
        text_append(last_failure()->message, MESSAGE_SIZE,
                    "; the address must be inside a cudaMalloc allocation");
        return result;
    }

    memcpy(share->ipc_handle, handle.bytes, sizeof(handle));
    memcpy(share->device, uuid.bytes, UUID_SIZE);
    return 0;
}

int shmsync_once_publish_gpu(shmsync_once *once, const void *address, size_t size)
{
    struct handle *handle = (struct handle *)once;
    struct gpu_context *context;
    struct gpu_share share = {
        .magic = GPU_SHARE_MAGIC,
        .size = size,
        .address = (uintptr_t)address,
    };

    int result = handle_check(handle);
    if (result == 0)
        result = gpu_context_current(handle->space, &context);
    if (result == 0)
        result = share_describe(context, handle_name(handle), &share);
    return result < 0 ? result : shmsync_once_publish_bound(once, &share, sizeof(share));
}

/* The id of the member that owns `state`, if its life word shows a death; otherwise 0. */
static uint64_t dead_owner(const shmsync_space *space, uint64_t state)
{
    const struct handle_record *owner =
        catalog_find(space->catalog, once_owner(state), RECORD_HANDLE);
    const struct member_record *member =
        owner ? catalog_find(space->catalog, owner->member, RECORD_MEMBER) : NULL;

    if (!member || life_fate(arena_at(space->arena, &member->record), member->life) != FATE_DIED)
        return 0;
    return mention_make(owner->member, member->record.serial, 0);
}

/* Succeeds if `state` is a published value whose owner lives. The daemon may not know better yet.
 */
static int share_check(const struct handle *handle, uint64_t state)
{
    struct once_cell *cell = handle->cell;
    uint64_t dead = once_phase(state) == ONCE_READY ? dead_owner(handle->space, state) : 0;
    uint64_t now = atomic_load(&cell->object.state);

    if (now == state && once_phase(state) == ONCE_READY && !dead)
        return 0;
    if (once_phase(state) == ONCE_FAILED && attempt_report_failure(handle, state) != WAIT_PENDING)
        return SHMSYNC_EFAILED;

    uint64_t blame = atomic_load(&cell->object.blame);
    if (dead && now == state)
        blame = blame_make(dead, SHMSYNC_EPEERDIED);
    else if (!blame || atomic_load(&cell->blamed_attempt) != once_attempt(state))
        return FAIL(SHMSYNC_EAGAIN, "once '%s' shares no GPU memory now; wait for it",
                    handle_name(handle));

    shmsync_fault fault;
    catalog_read_blame(handle->space->catalog, blame, &fault);
    return FAIL_FAULT(handle->space, &fault, "the GPU memory of once '%s' went with its owner",
                      handle_name(handle));
}

static void import_free(struct gpu_import *import)
{
    if (import->base) {
        IN_CONTEXT(import->context);
        if (scope.entered)
            cu.IpcCloseMemHandle(import->base);
    }
    free(import);
}

static int import_open(struct gpu_import *import, const struct gpu_share *share, const char *name)
{
    cu_ipc_handle handle;

    import->view.data = pointer_of(share->address);
    import->view.size = share->size;
    import->view.fd = -1;
    memcpy(import->view.device, share->device, UUID_SIZE);
    if (share->process == driver_process_token())
        return 0;

    IN_CONTEXT(import->context);
    memcpy(handle.bytes, share->ipc_handle, sizeof(handle));
    int error = cu.IpcOpenMemHandle(&import->base, handle, CU_LAZY_PEER_ACCESS);
    import->view.data = pointer_of(import->base + share->offset);
    if (!error)
        return 0;

    import->base = 0;
    int result = gpu_check(import->context, error, "map the GPU memory of once", name);
    text_append(last_failure()->message, MESSAGE_SIZE,
                "; CUDA IPC handles need the same user, PID namespace and /dev/shm as their owner, "
                "and its GPU in view. A GPU buffer needs only that GPU");
    return result;
}

static int import_map(shmsync_once *once, struct gpu_import *import)
{
    struct handle *handle = &once->handle;
    struct once_cell *cell = handle->cell;
    uint64_t state = atomic_load(&cell->object.state);
    struct gpu_share share;

    bool is_share = gpu_share_read(cell, state, &share);
    int result = share_check(handle, state);
    if (result < 0)
        return result;
    if (!is_share)
        return FAIL(SHMSYNC_EMISMATCH,
                    "once '%s' holds a plain value, not GPU memory; read it with shmsync_once_get",
                    handle_name(handle));

    /* The owner may have died meanwhile, whatever the driver said. */
    import->view.generation = once_attempt(state);
    result = import_open(import, &share, handle_name(handle));
    int gone = share_check(handle, state);
    return gone < 0 ? gone : result;
}

static bool import_install(shmsync_once *once, struct gpu_import *import)
{
    LOCKED(&once->handle.ownership);
    if (once->import)
        return false;
    once->import = import;
    atomic_store(&once->handle.note->mapped, import->view.generation);
    return true;
}

int shmsync_once_map_gpu(shmsync_once *once, const shmsync_view **view)
{
    struct handle *handle = (struct handle *)once;
    struct gpu_context *context = NULL;

    int result = view ? handle_check(handle) : fail_null("the place for the view");
    if (result == 0)
        result = gpu_context_current(handle->space, &context);
    if (result < 0)
        return result;

    struct gpu_import *import = calloc(1, sizeof(*import));
    if (!import)
        return FAIL_ERRNO(ENOMEM, "cannot map once '%s'", handle_name(handle));
    import->context = context;
    result = import_map(once, import);
    if (result == 0 && !import_install(once, import))
        result = FAIL(SHMSYNC_EBUSY, "this handle of '%s' has a mapping; unmap that first",
                      handle_name(handle));
    if (result < 0)
        import_free(import);
    else
        *view = &import->view;
    return result;
}

static struct gpu_import *import_take(shmsync_once *once)
{
    LOCKED(&once->handle.ownership);
    struct gpu_import *import = once->import;
    once->import = NULL;
    atomic_store(&once->handle.note->mapped, 0);
    return import;
}

void gpu_import_close(shmsync_once *once)
{
    struct gpu_import *import = space_is_forked(once->handle.space) ? NULL : import_take(once);
    if (import)
        import_free(import);
}

int shmsync_once_unmap_gpu(shmsync_once *once)
{
    int result = handle_check((struct handle *)once);
    if (result == 0)
        result = shmsync_gpu_probe();
    if (result == 0)
        gpu_import_close(once);
    return result;
}
