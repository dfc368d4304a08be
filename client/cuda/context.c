#include "client/cuda/context.h"

#include "client/base/thread.h"
#include "client/cuda/mapping.h"
#include "client/cuda/rescue.h"
#include "client/cuda/sem.h"
#include "client/cuda/share.h"

struct gpu_page {
    struct gpu_page *next;
    struct gpu_context *context;
    char *host;
    cu_address device; /* with unified addressing, the same on every GPU */
};

static LIST_HEAD(, gpu) gpus;
static pthread_mutex_t gpus_mutex = PTHREAD_MUTEX_INITIALIZER; /* taken before a gpu's own */

static void gpu_list(struct gpu *gpu, bool listed)
{
    LOCKED(&gpus_mutex);
    if (listed)
        LIST_INSERT_HEAD(&gpus, gpu, link);
    else
        LIST_REMOVE(gpu, link);
}

bool gpu_is_held_up(const struct gpu_context *context)
{
    struct gpu *gpu;
    LOCKED(&gpus_mutex);

    LIST_FOREACH(gpu, &gpus, link) {
        if (gpu_sems_hold_up(gpu, context->id))
            return true;
    }
    return false;
}

struct gpu_scope gpu_enter(const struct gpu_context *context)
{
    struct gpu_scope scope = {.mode = CU_CAPTURE_RELAXED};
    unsigned long long id;

    scope.entered = cu.CtxGetId(context->handle, &id) == CU_OK && id == context->id &&
                    cu.CtxPushCurrent(context->handle) == CU_OK;
    cu.ThreadExchangeStreamCaptureMode(&scope.mode);
    return scope;
}

void gpu_exit(struct gpu_scope *scope)
{
    cu_context popped;
    cu.ThreadExchangeStreamCaptureMode(&scope->mode);
    if (scope->entered)
        cu.CtxPopCurrent(&popped);
}

void gpu_note_error(struct gpu_context *context, int error)
{
    if (driver_error_is_fatal(error) && !atomic_exchange(&context->ruined, true))
        rescue_alert(context->space);
}

int gpu_check(struct gpu_context *context, int error, const char *doing, const char *name)
{
    gpu_note_error(context, error);
    return error == CU_OK ? 0 : driver_fail(error, doing, name);
}

/* An attribute can read 0 where the call works, so it only ever explains a failure. */
void gpu_explain(const struct gpu_context *context, int attribute, const char *feature)
{
    int has = 1;
    cu.DeviceGetAttribute(&has, attribute, context->device);
    if (!has)
        text_append(last_failure()->message, MESSAGE_SIZE, "; this GPU or driver lacks %s",
                    feature);
}

static const struct gpu_hooks hooks = {
    .leave = gpu_sems_leave,
    .tidy = gpu_tidy,
    .free = gpu_free,
    .unregister_sem = gpu_sem_unregister,
    .defer_sem_close = gpu_sem_defer_close,
    .defer_once_close = gpu_import_defer_close,
};

static struct gpu *gpu_get(shmsync_space *space)
{
    struct gpu *gpu = atomic_load(&space->gpu);
    if (gpu)
        return gpu;

    struct gpu *made = malloc(sizeof(*made));
    if (!made)
        return NULL;
    *made =
        (struct gpu){.setup_mutex = PTHREAD_MUTEX_INITIALIZER, .mutex = PTHREAD_MUTEX_INITIALIZER};
    atomic_store(&space->cell->used_gpu, true);
    atomic_store(&space->gpu_hooks, &hooks);
    gpu_list(made, true);
    if (atomic_compare_exchange_strong(&space->gpu, &gpu, made))
        return made;

    gpu_list(made, false);
    free(made);
    return gpu;
}

static struct gpu_context *context_find(struct gpu *gpu, unsigned long long id)
{
    struct gpu_context *context = atomic_load(&gpu->contexts);
    while (context && context->id != id)
        context = context->next;
    return context;
}

static int context_add(struct gpu *gpu, struct gpu_context *model, struct gpu_context **out)
{
    LOCKED(&gpu->setup_mutex);
    *out = context_find(gpu, model->id);
    if (*out)
        return 0;

    AUTO_FREE struct gpu_context *context = malloc(sizeof(*context));
    if (!context)
        return FAIL_ERRNO(ENOMEM, "cannot use a GPU");

    IN_CONTEXT(model);
    int error = cu.CtxGetDevice(&model->device);
    if (!error)
        error = cu.StreamCreate(&model->stream, CU_NON_BLOCKING);
    if (error)
        return driver_fail(error, "use this CUDA context in space", model->space->name);

    *context = *model;
    context->next = atomic_load(&gpu->contexts);
    atomic_store(&gpu->contexts, context);
    *out = context;
    context = NULL;
    return 0;
}

int gpu_context_get(shmsync_space *space, cu_context handle, struct gpu_context **out)
{
    struct gpu_context model = {.space = space, .handle = handle};

    if (!handle)
        return FAIL(SHMSYNC_EGPU, "this thread has no current CUDA context; call cudaSetDevice or "
                                  "cuCtxSetCurrent first");
    int error = cu.CtxGetId(handle, &model.id);
    if (error)
        return driver_fail(error, "use this CUDA context in space", space->name);

    struct gpu *gpu = gpu_get(space);
    if (!gpu)
        return FAIL_ERRNO(ENOMEM, "cannot use a GPU");
    *out = context_find(gpu, model.id);
    return *out ? 0 : context_add(gpu, &model, out);
}

int gpu_context_of(shmsync_space *space, cu_stream stream, struct gpu_context **out)
{
    cu_context handle = NULL;

    /* Once this member has used a GPU, its gate tells of a fork, and the driver is loaded. */
    int result = atomic_load(&space->gpu) ? 0 : shmsync_gpu_probe();
    if (result < 0)
        return result;

    int error = stream ? cu.StreamGetCtx(stream, &handle) : cu.CtxGetCurrent(&handle);
    return error ? driver_fail(error, "find the CUDA context to use in space", space->name)
                 : gpu_context_get(space, handle, out);
}

int gpu_context_current(shmsync_space *space, struct gpu_context **out)
{
    return gpu_context_of(space, NULL, out);
}

static int page_register(struct gpu_page *page, const char *name)
{
    struct gpu_context *context = page->context;
    IN_CONTEXT(context);

    int error = cu.MemHostRegister(page->host, (size_t)getpagesize(),
                                   CU_REGISTER_PORTABLE | CU_REGISTER_DEVICE_MAP);
    if (!error && (error = cu.MemHostGetDevicePointer(&page->device, page->host, 0)))
        cu.MemHostUnregister(page->host);

    int result = gpu_check(context, error, "let a GPU see semaphore", name);
    if (result < 0) {
        gpu_explain(context, CU_CAN_REGISTER_HOST, "host memory registration");
        gpu_explain(context, CU_CAN_MAP_HOST, "mapped host memory");
        gpu_explain(context, CU_HAS_UNIFIED_ADDRESSES, "unified addressing");
    }
    return result;
}

int gpu_address_of(struct gpu_context *context, const void *word, const char *name, cu_address *out)
{
    struct gpu *gpu = atomic_load(&context->space->gpu);
    size_t offset = (uintptr_t)word % (size_t)getpagesize();
    char *host = (char *)word - offset;
    LOCKED(&gpu->setup_mutex);

    struct gpu_page *page = gpu->pages;
    while (page && page->host != host)
        page = page->next;

    if (!page) {
        page = malloc(sizeof(*page));
        if (!page)
            return FAIL_ERRNO(ENOMEM, "cannot register '%s'", name);
        *page = (struct gpu_page){.next = gpu->pages, .context = context, .host = host};
        int result = page_register(page, name);
        if (result < 0) {
            free(page);
            return result;
        }
        gpu->pages = page;
    }
    *out = page->device + offset;
    return 0;
}

int gpu_counters_take(struct gpu_context *context, const uint64_t values[2], const char *name,
                      struct gpu_counters **out)
{
    struct gpu *gpu = atomic_load(&context->space->gpu);
    size_t size = 2 * sizeof(uint64_t);
    LOCKED(&gpu->setup_mutex);
    IN_CONTEXT(context);

    struct gpu_counters *counters = gpu->counters;
    while (counters && (counters->context != context || atomic_load(&counters->taken)))
        counters = counters->next;
    if (!counters) {
        counters = malloc(sizeof(*counters));
        if (!counters)
            return FAIL_ERRNO(ENOMEM, "cannot make a device handle for '%s'", name);
        *counters = (struct gpu_counters){.next = gpu->counters, .context = context};
        gpu->counters = counters;
    }

    int error = counters->address ? CU_OK : cu.MemAlloc(&counters->address, size);
    if (!error)
        error = cu.MemcpyHtoDAsync(counters->address, values, size, context->stream);
    if (!error)
        error = cu.StreamSynchronize(context->stream);
    if (!error) {
        atomic_store(&counters->taken, true);
        *out = counters;
    }
    return gpu_check(context, error, "make a device handle for", name);
}

void gpu_free(shmsync_space *space)
{
    struct gpu *gpu = atomic_load(&space->gpu);
    if (!gpu)
        return;

    rescue_stop(space);
    gpu_list(gpu, false);
    gpu_mappings_free(gpu);
    for (struct gpu_counters *counters; (counters = gpu->counters); free(counters)) {
        IN_CONTEXT(counters->context);
        if (scope.entered && counters->address)
            cu.MemFree(counters->address);
        gpu->counters = counters->next;
    }
    for (struct gpu_page *page; (page = gpu->pages); free(page)) {
        IN_CONTEXT(page->context);
        if (scope.entered)
            cu.MemHostUnregister(page->host);
        gpu->pages = page->next;
    }
    for (struct gpu_context *context; (context = atomic_load(&gpu->contexts)); free(context)) {
        IN_CONTEXT(context);
        if (scope.entered)
            cu.StreamDestroy(context->stream);
        atomic_store(&gpu->contexts, context->next);
    }
    free(gpu);
}
