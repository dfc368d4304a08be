#include "client/cuda/share.h"

#include <poll.h>
#include <string.h>

#include "client/base/thread.h"
#include "client/core/open.h"
#include "client/cuda/mapping.h"
#include "client/cuda/sem.h"
#include "client/kinds/attempt.h"
#include "client/kinds/cluster.h"
#include "shm/gpu.h"
#include "shm/life.h"

struct gpu_import {
    shmsync_view view;
    struct gpu_mapping *mapping; /* with no address in the exporter, which uses its own */
    struct gpu_share_value value;
};

/* ---- The owner ---- */

static int share_check_kind(cu_address address, const char *name)
{
    uint64_t has_ipc = 0; /* the header does not say how wide its boolean is */

    if (cu.PointerGetAttribute(&has_ipc, CU_POINTER_HAS_IPC, address) != CU_OK || has_ipc)
        return 0;
    return FAIL(SHMSYNC_EGPU,
                "cannot share '%s': its memory is not from cudaMalloc. For PyTorch set "
                "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False,backend:native; or make the "
                "tensor in a GPU buffer, which works with any allocator",
                name);
}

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

/* The work that writes the memory is in the memory's own context, whichever is current. */
static int share_finish(shmsync_space *space, cu_address address, const char *name)
{
    static const char doing[] = "finish the GPU memory of once";
    struct gpu_context *context;
    cu_context handle;

    int error = cu.PointerGetAttribute(&handle, CU_CONTEXT_OF_POINTER, address);
    if (error)
        return driver_fail(error, doing, name);
    return gpu_context_get(space, handle, &context) ?: gpu_sems_finish(context, doing, name);
}

int gpu_share_publish(shmsync_once *once, const void *address, size_t size, const void *metadata,
                      size_t metadata_size)
{
    struct handle *handle = (struct handle *)once;
    struct gpu_context *context;
    struct gpu_share_value value = {
        .share = {.magic = GPU_SHARE_MAGIC, .size = size, .address = (uintptr_t)address}};
    size_t value_size = sizeof(value.share) + metadata_size;

    int result = handle_check(handle) ?: cluster_refuse(handle, "share GPU memory") ?: value_check(&value, value_size);
    if (result == 0)
        result = gpu_context_current(handle->space, &context);
    if (result == 0)
        result = share_check_kind(value.share.address, handle_name(handle));
    if (result == 0)
        result = share_describe(context, handle_name(handle), &value.share);
    if (result == 0)
        result = share_finish(handle->space, value.share.address, handle_name(handle));
    if (result < 0)
        return result;

    memcpy(value.metadata, metadata, metadata_size);
    return shmsync_once_publish_bound(once, &value, value_size);
}

int shmsync_once_publish_gpu(shmsync_once *once, const void *address, size_t size)
{
    return gpu_share_publish(once, address, size, "", 0);
}

/* The records of a space's last members are never cleared. IPC needs one PID namespace. */
static bool member_has_exited(const shmsync_space *space, uint32_t ref)
{
    const struct member_record *member = catalog_find(space->catalog, ref, RECORD_MEMBER);
    if (!member || atomic_load(&member->record.state) < MEMBER_ENDED)
        return !member;

    AUTO_CLOSE int pidfd = pidfd_of(member->pid);
    return pidfd < 0 ? errno == ESRCH : poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, 0) > 0;
}

/*
 * An importer stores `mapped` and then looks at the state, and this does the opposite, so one sees
 * the other. A handle's record stays until it is closed or its process has wholly exited.
 */
bool gpu_share_is_needed(const shmsync_space *space, uint64_t object, uint64_t generation)
{
    const struct record *once = catalog_find(space->catalog, mention_ref(object), RECORD_OBJECT);
    if (!once || once->serial != (uint32_t)object)
        return false;

    struct once_cell *cell = arena_at(space->arena, once);
    if (once_holds(atomic_load(&cell->object.state), generation))
        return true;
    for (const struct record *record = NULL; (record = catalog_next(space->catalog, record));) {
        const struct handle_record *handle = (const struct handle_record *)record;
        if (record->type != RECORD_HANDLE || atomic_load(&record->state) == RECORD_FREE ||
            handle->object != mention_ref(object))
            continue;
        struct handle_cell *note = arena_at(space->arena, record);
        if (atomic_load(&note->mapped) == generation && !member_has_exited(space, handle->member))
            return true;
    }
    return false;
}

/* ---- Importers ---- */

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

/* Succeeds if `state` is a published value whose owner lives. The daemon may not know yet. */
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

static int import_open(struct gpu_import *import, const char *name)
{
    const struct gpu_share *share = &import->value.share;
    struct gpu_mapping *mapping = import->mapping;
    cu_ipc_handle handle;
    cu_address base;

    import->view.data = pointer_of(share->address);
    import->view.size = share->size;
    import->view.metadata = import->value.metadata;
    import->view.fd = -1;
    memcpy(import->view.device, share->device, UUID_SIZE);
    if (share->process == driver_process_token())
        return 0;

    IN_CONTEXT(mapping->context);
    memcpy(handle.bytes, share->ipc_handle, sizeof(handle));
    int error = cu.IpcOpenMemHandle(&base, handle, CU_LAZY_PEER_ACCESS);
    if (!error) {
        mapping->address = base;
        import->view.data = pointer_of(base + share->offset);
        return 0;
    }

    int result = gpu_check(mapping->context, error, "map the GPU memory of once", name);
    text_append(last_failure()->message, MESSAGE_SIZE,
                "; CUDA IPC handles need the same user, PID namespace and /dev/shm as their owner, "
                "and its GPU in view. A GPU buffer needs only that GPU");
    return result;
}

static int import_map(struct handle *handle, struct gpu_import *import, uint64_t state)
{
    bool is_share =
        gpu_share_read(handle->cell, state, &import->value, &import->view.metadata_size);
    int result = share_check(handle, state);
    if (result < 0)
        return result;
    if (!is_share)
        return FAIL(SHMSYNC_EMISMATCH,
                    "once '%s' holds a plain value, not GPU memory; read it with shmsync_once_get",
                    handle_name(handle));

    /* The owner may have died meanwhile, whatever the driver said. */
    import->view.generation = once_attempt(state);
    result = import_open(import, handle_name(handle));
    return share_check(handle, state) ?: result;
}

/* Until `mapped` is cleared, the owner keeps the memory and this handle maps nothing else. */
static void import_free(struct handle *handle, struct gpu_import *import)
{
    if (import && import->mapping)
        gpu_mapping_free(import->mapping);
    free(import);
    atomic_store(&handle->note->mapped, 0);
}

static struct gpu_import *import_exchange(shmsync_once *once, struct gpu_import *import)
{
    LOCKED(&once->handle.ownership);
    struct gpu_import *old = once->import;
    once->import = import;
    return old;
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
    gpu_tidy(handle->space);

    struct once_cell *cell = handle->cell;
    uint64_t state = atomic_load(&cell->object.state);
    if (!atomic_compare_exchange_strong(&handle->note->mapped, &(uint64_t){0}, once_attempt(state)))
        return FAIL(SHMSYNC_EBUSY, "this handle of '%s' has a mapping; unmap that first",
                    handle_name(handle));

    struct gpu_import *import = calloc(1, sizeof(*import));
    result = import && (import->mapping = gpu_mapping_new(context))
                 ? import_map(handle, import, state)
                 : FAIL_ERRNO(ENOMEM, "cannot map once '%s'", handle_name(handle));
    if (result < 0) {
        import_free(handle, import);
        return result;
    }
    import_exchange(once, import);
    *view = &import->view;
    return 0;
}

int shmsync_once_unmap_gpu(shmsync_once *once)
{
    struct handle *handle = (struct handle *)once;

    int result = handle_check(handle) ?: shmsync_gpu_probe();
    struct gpu_import *import = result == 0 ? import_exchange(once, NULL) : NULL;
    if (!import)
        return result;

    int error = gpu_mapping_await_idle(import->mapping);
    if (error) {
        import_exchange(once, import);
        return driver_fail(error, "unmap the GPU memory of once", handle_name(handle));
    }
    import_free(handle, import);
    return 0;
}

bool gpu_import_defer_close(shmsync_once *once)
{
    shmsync_space *space = once->handle.space;
    AUTO_FREE struct gpu_import *import =
        space_is_forked(space) ? NULL : import_exchange(once, NULL);
    if (!import)
        return false;

    handle_retire(&once->handle);
    import->mapping->handle = &once->handle;
    space_retain(space);
    gpu_mapping_release(import->mapping);
    gpu_tidy(space);
    space_release_or_free(space);
    return true;
}
