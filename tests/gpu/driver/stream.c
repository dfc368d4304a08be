/* Streams, each a thread that runs its work in order after random delays. */
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include "tests/gpu/driver/fake.h"
#include "tests/gpu/kernels.h"

#define STREAMS_MAX 64
#define GRAPH_MAX 16

#define X(name) void name(struct kernel_args args);
KERNELS(X)
#undef X

static struct CUfunc_st {
    const char *name;
    void (*run)(struct kernel_args args);
} functions[] = {
#define X(name) {#name, name},
    KERNELS(X)
#undef X
};

struct work {
    STAILQ_ENTRY(work) link;
    enum {
        WAIT,
        WRITE,
        FILL,
        UPLOAD,
        DOWNLOAD,
        COPY,
        KERNEL
    } kind;
    CUdeviceptr address;
    void *host;     /* for a wait or a write, in place of the address */
    uint64_t value; /* for a copy, the source */
    size_t size;
    CUfunction function;
    struct kernel_args args;
};

/* A graph is also its own executable form. */
struct CUgraph_st {
    bool spoilt;
    size_t count;
    struct work works[GRAPH_MAX];
};

static struct CUstream_st {
    _Atomic bool used;
    _Atomic(CUgraph) capturing;
    _Atomic bool ending;
    _Atomic uint64_t queued;
    _Atomic uint64_t done;
    unsigned long long id;
    CUcontext context;
    pthread_t thread;
    pthread_cond_t wake;
    STAILQ_HEAD(, work) queue;
} streams[STREAMS_MAX];

struct CUevent_st {
    _Atomic uint64_t *counts; /* shared: the records that were queued, and those that have run */
    int fd;
};

static _Atomic unsigned long long last_id;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local CUstreamCaptureMode capture_mode;

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
}

static void *pointer_translate(const void *pointer, bool writing)
{
    return pointer ? translate((uintptr_t)pointer, sizeof(uint64_t), writing) : NULL;
}

static void sem_translate(shmsync_device_sem *sem)
{
    sem->count = pointer_translate(sem->count, sem->flags & SHMSYNC_DEVICE_SIGNALS);
    sem->state = pointer_translate(sem->state, false);
    sem->local = pointer_translate(sem->local, true);
}

static void kernel_run(struct work *work, CUcontext context)
{
    sem_translate(&work->args.in);
    sem_translate(&work->args.out);
    work->args.data = pointer_translate(work->args.data, true);
    work->args.results = pointer_translate(work->args.results, true);
    work->function->run(work->args);
    if (work->function->run == crash && work->args.results)
        context->ruin = CUDA_ERROR_LAUNCH_FAILED;
}

static _Atomic uint64_t *work_word(const struct work *work)
{
    return work->host ? work->host
                      : translate(work->address, sizeof(uint64_t), work->kind == WRITE);
}

static void work_run(struct work *work, CUcontext context)
{
    switch (work->kind) {
    case WAIT: /* The comparison is cyclic, and a slow stream can miss a value that does not stay.
                */
        while ((int64_t)(*work_word(work) - work->value) < 0 && !context->ruin)
            nap();
        break;
    case WRITE:
        *work_word(work) = work->value;
        break;
    case FILL:
        memset(translate(work->address, work->size, true), (int)work->value, work->size);
        break;
    case UPLOAD:
        memcpy(translate(work->address, work->size, true), work->host, work->size);
        break;
    case DOWNLOAD:
        memcpy(work->host, translate(work->address, work->size, false), work->size);
        break;
    case COPY:
        memcpy(translate(work->address, work->size, true),
               translate(work->value, work->size, false), work->size);
        break;
    case KERNEL:
        kernel_run(work, context);
        break;
    }
}

static struct work *work_take(CUstream stream)
{
    pthread_mutex_lock(&mutex);
    while (STAILQ_EMPTY(&stream->queue) && !stream->ending)
        pthread_cond_wait(&stream->wake, &mutex);
    struct work *work = STAILQ_FIRST(&stream->queue);
    if (work)
        STAILQ_REMOVE_HEAD(&stream->queue, link);
    pthread_mutex_unlock(&mutex);
    return work;
}

static void *stream_run(void *argument)
{
    CUstream stream = argument;

    for (struct work *work; (work = work_take(stream)); stream->done++) {
        if (clock_now() / 64 % 4 == 0)
            nap();
        if (!stream->context->ruin)
            work_run(work, stream->context);
        free(work);
    }
    return NULL;
}

static CUstream stream_start(void)
{
    CUstream stream = streams;

    while (atomic_exchange(&stream->used, true))
        REQUIRE(++stream < streams + STREAMS_MAX);
    stream->context = context_current();
    stream->id = ++last_id;
    stream->ending = false;
    STAILQ_INIT(&stream->queue);
    pthread_cond_init(&stream->wake, NULL);
    REQUIRE(pthread_create(&stream->thread, NULL, stream_run, stream) == 0);
    return stream;
}

/* Streams 0 to 2 are the current context's own. */
static CUstream stream_find(CUstream stream)
{
    static CUstream defaults[DEVICES];

    if ((uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD) {
        pthread_mutex_lock(&mutex);
        CUstream *place = &defaults[context_current()->device];
        stream = *place = *place ? *place : stream_start();
        pthread_mutex_unlock(&mutex);
    }
    REQUIRE(stream->used);
    return stream;
}

static CUresult stream_queue(CUstream stream, struct work model)
{
    stream = stream_find(stream);
    CUgraph graph = stream->capturing;

    REQUIRE(stream->context == context_current());
    if (graph) {
        REQUIRE(graph->count < GRAPH_MAX);
        graph->works[graph->count++] = model;
    }
    if (stream->context->ruin || graph)
        return stream->context->ruin;

    struct work *work = malloc(sizeof(*work));
    REQUIRE(work);
    *work = model;
    pthread_mutex_lock(&mutex);
    STAILQ_INSERT_TAIL(&stream->queue, work, link);
    stream->queued++;
    pthread_cond_signal(&stream->wake);
    pthread_mutex_unlock(&mutex);
    return CUDA_SUCCESS;
}

static CUresult stream_drain(CUstream stream)
{
    CUgraph graph = stream->capturing;
    if (graph) {
        graph->spoilt = true;
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    }
    for (uint64_t queued = stream->queued; stream->done < queued;)
        nap();
    return CUDA_SUCCESS;
}

CUresult streams_wait_for_all(void)
{
    CUresult result = CUDA_SUCCESS;
    for (CUstream stream = streams; stream < streams + STREAMS_MAX && !result; stream++) {
        if (!stream->capturing || capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
            result = stream_drain(stream);
    }
    return result;
}

CUresult cuStreamCreate(CUstream *out, unsigned flags)
{
    BEGIN();
    REQUIRE(flags == CU_STREAM_NON_BLOCKING);
    *out = stream_start();
    live_objects++;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    BEGIN();
    REQUIRE(stream->used);
    pthread_mutex_lock(&mutex);
    stream->ending = true;
    pthread_cond_signal(&stream->wake);
    pthread_mutex_unlock(&mutex);
    pthread_join(stream->thread, NULL);
    stream->used = false;
    live_objects--;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
    BEGIN();
    *id = stream_find(stream)->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    BEGIN_AS((uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD);
    *context = stream_find(stream)->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream)
{
    BEGIN();
    stream = stream_find(stream);
    if (stream->context->ruin)
        return stream->context->ruin;
    return stream->done < stream->queued ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    BEGIN();
    stream = stream_find(stream);
    return stream_drain(stream) ?: stream->context->ruin;
}

/* It spoils a capture whatever the thread's mode. */
CUresult cuCtxSynchronize(void)
{
    BEGIN();
    CUresult result = CUDA_SUCCESS;
    for (CUstream stream = streams; stream < streams + STREAMS_MAX && !result; stream++) {
        if (stream->used && stream->context == context_current())
            result = stream_drain(stream);
    }
    return result ?: context_current()->ruin;
}

/* ---- Graphs ---- */

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    BEGIN();
    REQUIRE(stream && mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    stream_drain(stream);
    stream->capturing = calloc(1, sizeof(struct CUgraph_st));
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    BEGIN();
    *graph = atomic_exchange(&stream->capturing, NULL);
    return (*graph)->spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags)
{
    BEGIN();
    REQUIRE(flags == 0);
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    BEGIN();
    CUgraph graph = (CUgraph)executable;
    CUresult result = CUDA_SUCCESS;

    for (size_t i = 0; i < graph->count && !result; i++)
        result = stream_queue(stream, graph->works[i]);
    return result;
}

CUresult cuGraphDestroy(CUgraph graph)
{
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    BEGIN();
    *status = stream_find(stream)->capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                             : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode old = capture_mode;
    capture_mode = *mode;
    *mode = old;
    return CUDA_SUCCESS;
}

/* ---- Work ---- */

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *operations,
                            unsigned flags)
{
    BEGIN();
    CUresult result = CUDA_SUCCESS;

    REQUIRE(flags == 0);
    for (unsigned i = 0; i < count && !result; i++) {
        bool wait = operations[i].operation == CU_STREAM_MEM_OP_WAIT_VALUE_64;
        CUdeviceptr address = operations[i].waitValue.address;
        REQUIRE(wait || operations[i].operation == CU_STREAM_MEM_OP_WRITE_VALUE_64);
        REQUIRE(operations[i].waitValue.flags == 0 && address % sizeof(uint64_t) == 0);
        translate(address, sizeof(uint64_t), !wait);
        result = stream_queue(stream, (struct work){.kind = wait ? WAIT : WRITE,
                                                    .address = address,
                                                    .value = operations[i].waitValue.value64});
    }
    return result;
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags)
{
    BEGIN();
    REQUIRE(flags == CU_STREAM_WAIT_VALUE_GEQ);
    return stream_queue(stream, (struct work){.kind = WAIT, .address = address, .value = value});
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t size, CUstream stream)
{
    BEGIN();
    return stream_queue(
        stream, (struct work){.kind = FILL, .address = address, .value = value, .size = size});
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr address, const void *host, size_t size, CUstream stream)
{
    BEGIN();
    return stream_queue(
        stream,
        (struct work){.kind = UPLOAD, .address = address, .host = (void *)host, .size = size});
}

CUresult cuMemcpyDtoHAsync(void *host, CUdeviceptr address, size_t size, CUstream stream)
{
    BEGIN();
    return stream_queue(
        stream, (struct work){.kind = DOWNLOAD, .address = address, .host = host, .size = size});
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    BEGIN();
    return stream_queue(stream,
                        (struct work){.kind = COPY, .address = to, .value = from, .size = size});
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    BEGIN();
    *module = NULL;
    return image ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    BEGIN();
    REQUIRE(!module);
    for (*function = functions; *function < functions + COUNT_OF(functions); ++*function) {
        if (strcmp((*function)->name, name) == 0)
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **params, void **extra)
{
    BEGIN();
    REQUIRE(grid_x * grid_y * grid_z * block_x * block_y * block_z == 1 && !shared && !extra);
    return stream_queue(stream, (struct work){.kind = KERNEL,
                                              .function = function,
                                              .args = *(struct kernel_args *)params[0]});
}

/* ---- IPC events, so that the GPU benchmark's code is exercised too ---- */

static CUevent event_map(int fd)
{
    CUevent event = malloc(sizeof(*event));
    REQUIRE(event && ftruncate(fd, 2 * sizeof(uint64_t)) == 0);
    event->fd = fd;
    event->counts = mmap(NULL, 2 * sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return event;
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    BEGIN();
    REQUIRE(flags == (CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    *event = event_map(memfd_create("fake-event", MFD_CLOEXEC));
    return CUDA_SUCCESS;
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *handle, CUevent event)
{
    BEGIN();
    ipc_export(event->fd, handle->reserved);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle)
{
    BEGIN();
    *event = event_map(ipc_import(handle.reserved));
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    BEGIN();
    return stream_queue(
        stream,
        (struct work){.kind = WRITE, .host = &event->counts[1], .value = ++event->counts[0]});
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    BEGIN();
    REQUIRE(flags == 0);
    return stream_queue(
        stream, (struct work){.kind = WAIT, .host = &event->counts[1], .value = event->counts[0]});
}
