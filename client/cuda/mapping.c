#include "client/cuda/mapping.h"

#include "client/core/open.h"

struct gpu_mapping *gpu_mapping_new(struct gpu_context *context)
{
    struct gpu_mapping *mapping = malloc(sizeof(*mapping));
    if (mapping)
        *mapping = (struct gpu_mapping){.context = context, .holds = 1};
    return mapping;
}

struct gpu_mapping *gpu_mapping_hold(struct gpu_mapping *mapping)
{
    if (mapping)
        atomic_fetch_add(&mapping->holds, 1);
    return mapping;
}

static void mapping_retire(struct gpu_mapping *mapping)
{
    struct gpu *gpu = atomic_load(&mapping->context->space->gpu);

    mapping->next = atomic_load(&gpu->retired);
    while (!atomic_compare_exchange_weak(&gpu->retired, &mapping->next, mapping))
        continue;
}

void gpu_mapping_release(struct gpu_mapping *mapping)
{
    if (mapping && atomic_fetch_sub(&mapping->holds, 1) == 1)
        mapping_retire(mapping);
}

static void mapping_unmap(const struct gpu_mapping *mapping)
{
    IN_CONTEXT(mapping->context);

    if (mapping->span) {
        cu.MemUnmap(mapping->address, mapping->span);
        cu.MemAddressFree(mapping->address, mapping->span);
    } else if (scope.entered) {
        cu.IpcCloseMemHandle(mapping->address);
    }
}

void gpu_mapping_free(struct gpu_mapping *mapping)
{
    if (mapping->address)
        mapping_unmap(mapping);
    if (mapping->handle) {
        atomic_store(&mapping->handle->note->mapped, 0);
        handle_close(mapping->handle);
    }
    free(mapping);
}

int gpu_mapping_await_idle(const struct gpu_mapping *mapping)
{
    IN_CONTEXT(mapping->context);

    int error = scope.entered ? cu.CtxSynchronize() : CU_OK;
    gpu_note_error(mapping->context, error);
    return driver_error_is_fatal(error) ? CU_OK : error;
}

static void mappings_collect(struct gpu *gpu, bool all)
{
    struct gpu_mapping *next = atomic_exchange(&gpu->retired, NULL);

    for (struct gpu_mapping *mapping; (mapping = next);) {
        next = mapping->next;
        if ((all || !gpu_is_held_up(mapping->context)) && gpu_mapping_await_idle(mapping) == CU_OK)
            gpu_mapping_free(mapping);
        else
            mapping_retire(mapping);
    }
}

static bool space_collect(shmsync_space *space, bool all)
{
    struct gpu *gpu = atomic_load(&space->gpu);
    if (!gpu || space_is_forked(space) || !atomic_load(&gpu->retired))
        return false;

    space_retain(space); /* a retired handle may have the last reference */
    mappings_collect(gpu, all);
    space_release_or_free(space);
    return true;
}

void gpu_collect(shmsync_space *space)
{
    space_collect(space, false);
}

bool gpu_collect_all(shmsync_space *space)
{
    return space_collect(space, true);
}

void gpu_tidy(shmsync_space *space)
{
    if (!space->link.binding.collects)
        gpu_collect(space);
}

void gpu_mappings_free(struct gpu *gpu)
{
    mappings_collect(gpu, true);
    for (struct gpu_mapping *busy; (busy = atomic_load(&gpu->retired)); free(busy))
        atomic_store(&gpu->retired, busy->next); /* its memory stays mapped */
}
