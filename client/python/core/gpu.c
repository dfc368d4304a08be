/* What Python programs lack without a CUDA package: a current context, waits and copies. */
#include "client/python/core/core.h"

#define GPUS_MAX 256
#define SPACE_CAPSULE "shmsync.space"

int pointer_convert(PyObject *number, void **pointer)
{
    *pointer = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

/* The driver shuts down in an exit handler of its own, and members must leave before it has. */
static int driver_start(void)
{
    static pthread_once_t ordered = PTHREAD_ONCE_INIT;

    return shmsync_gpu_probe() ?: pthread_once(&ordered, exit_init);
}

static PyObject *gpu_probe(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL_UNBOUND(driver_start()));
}

/* -1 if the thread has no context. */
static int device_current(void)
{
    cu_context context = NULL;
    int device = -1;

    return cu.CtxGetCurrent(&context) || !context || cu.CtxGetDevice(&device) ? -1 : device;
}

static PyObject *gpu_current(PyObject *Py_UNUSED(module), PyObject *otherwise)
{
    if (CALL_UNBOUND(driver_start()) < 0)
        return NULL;
    int device = device_current();
    return device < 0 ? Py_NewRef(otherwise) : PyLong_FromLong(device);
}

/*
 * The primary context is the one that PyTorch and CuPy use. It is kept until the process ends, even
 * if it was current already, because their runtime lets go of it in an exit handler.
 */
static int context_push(int ordinal)
{
    static _Atomic(cu_context) primaries[GPUS_MAX];
    int count = 0;
    int device;

    if (cu.DeviceGetCount(&count) || ordinal < 0 || ordinal >= MIN(count, GPUS_MAX))
        return FAIL(SHMSYNC_ENOGPU, "there is no GPU %d; this process sees %d", ordinal, count);

    cu_context context = atomic_load(&primaries[ordinal]);
    int error = context ? CU_OK
                        : cu.DeviceGet(&device, ordinal) ?: cu.DevicePrimaryCtxRetain(&context, device);
    if (!error)
        atomic_store(&primaries[ordinal], context);
    if (device_current() == ordinal)
        return 0;
    error = error ?: cu.CtxPushCurrent(context);
    return error ? driver_fail(error, "make current", "the primary context") : 1;
}

/* Returns whether gpu_pop() is due. */
static PyObject *gpu_push(PyObject *Py_UNUSED(module), PyObject *number)
{
    int ordinal;
    if (!PyArg_Parse(number, "i", &ordinal))
        return NULL;
    int result = CALL_UNBOUND(driver_start() ?: context_push(ordinal));
    return result < 0 ? NULL : PyBool_FromLong(result);
}

static PyObject *gpu_pop(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    cu_context context;
    if (cu.CtxPopCurrent)
        cu.CtxPopCurrent(&context);
    Py_RETURN_NONE;
}

static int stream_await(cu_stream stream)
{
    int capture = CU_NOT_CAPTURING;

    int error = cu.StreamIsCapturing(stream, &capture);
    if (!error && capture != CU_NOT_CAPTURING)
        return FAIL(SHMSYNC_EINVAL, "shared GPU memory cannot be read or written from the host "
                                    "while a graph is being captured");
    error = error ?: cu.StreamSynchronize(stream);
    return error ? driver_fail(error, "wait for", "the current stream") : 0;
}

static PyObject *gpu_await(PyObject *Py_UNUSED(module), PyObject *number)
{
    void *stream;
    if (!pointer_convert(number, &stream))
        return NULL;
    return none_unless_failed(CALL_UNBOUND(driver_start() ?: stream_await(stream)));
}

int gpu_copy(shmsync_space *space, void *to, const void *from, size_t size,
             enum gpu_direction direction)
{
    struct gpu_context *context = NULL;
    int error;

    int result = gpu_context_current(space, &context);
    if (!context || !size)
        return result;

    if (direction == TO_GPU)
        error = cu.MemcpyHtoDAsync((uintptr_t)to, from, size, context->stream);
    else if (direction == FROM_GPU)
        error = cu.MemcpyDtoHAsync(to, (uintptr_t)from, size, context->stream);
    else
        error = cu.MemcpyDtoDAsync((uintptr_t)to, (uintptr_t)from, size, context->stream);
    return gpu_check(context, error ?: cu.StreamSynchronize(context->stream), "copy", "GPU memory");
}

/* ---- Collecting ---- */

static bool uses_gpu(const struct resource *resource)
{
    const shmsync_space *space = resource->pointer;
    return resource->lineage == lineage && atomic_load(&space->gpu);
}

/* Whether nothing else needs it, and freeing it would wait for no semaphore. */
static bool is_forsaken(const struct resource *resource)
{
    const shmsync_space *space = resource->pointer;
    const struct gpu_context *context = atomic_load(&atomic_load(&space->gpu)->contexts);

    if (resource->uses > 1 || atomic_load(&space->references) > 1 ||
        (atomic_load(space->gate) & GATE_ATTACHED))
        return false;
    while (context && !gpu_is_held_up(context))
        context = context->next;
    return !context;
}

static bool has_garbage(const struct resource *resource)
{
    const shmsync_space *space = resource->pointer;
    return uses_gpu(resource) &&
           (atomic_load(&atomic_load(&space->gpu)->retired) || is_forsaken(resource));
}

/* Only this takes such a space out of the list, so its place outlasts a release of the GIL. */
static void spaces_collect(void)
{
    for (struct resource *resource = LIST_FIRST(&spaces); resource;) {
        if (uses_gpu(resource))
            CALL_UNBOUND((gpu_collect(resource->pointer), 0));
        if (uses_gpu(resource) && is_forsaken(resource)) {
            exit_untrack(resource);
            resource = LIST_FIRST(&spaces);
        } else {
            resource = LIST_NEXT(resource, link);
        }
    }
}

static PyObject *gpu_has_garbage(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    const struct resource *resource = LIST_FIRST(&spaces);
    while (resource && !has_garbage(resource))
        resource = LIST_NEXT(resource, link);
    return PyBool_FromLong(resource != NULL);
}

static PyObject *gpu_collect_garbage(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    static unsigned running; /* 1 + the lineage in which it is */

    if (running != lineage + 1) {
        running = lineage + 1;
        spaces_collect();
        running = 0;
    }
    Py_RETURN_NONE;
}

/* ---- Knowing when importers have let go ---- */

static void capsule_free(PyObject *capsule)
{
    space_release_or_free(PyCapsule_GetPointer(capsule, SPACE_CAPSULE));
}

/* Returns what keeps the handle's space readable, also after a close and a detach. */
static PyObject *gpu_keep_space(PyObject *Py_UNUSED(module), PyObject *args)
{
    Object *object;
    if (!PyArg_ParseTuple(args, "O!", handle_type, &object) || !object_reopen(object))
        return NULL;

    shmsync_space *space = ((struct handle *)object->resource->pointer)->space;
    PyObject *capsule = PyCapsule_New(space, SPACE_CAPSULE, capsule_free);
    if (capsule)
        space_retain(space);
    return capsule;
}

static PyObject *gpu_is_needed(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *capsule;
    uint64_t object;
    uint64_t generation;

    if (!PyArg_ParseTuple(args, "OO&O&", &capsule, count_convert, &object, count_convert,
                          &generation))
        return NULL;
    const shmsync_space *space = PyCapsule_GetPointer(capsule, SPACE_CAPSULE);
    if (!space)
        return NULL;
    return PyBool_FromLong(!space_is_forked(space) &&
                           gpu_share_is_needed(space, object, generation));
}

PyMethodDef gpu_functions[] = {
    METHOD("gpu_probe", gpu_probe, METH_NOARGS, NULL),
    METHOD("gpu_current", gpu_current, METH_O, NULL),
    METHOD("gpu_push", gpu_push, METH_O, NULL),
    METHOD("gpu_pop", gpu_pop, METH_NOARGS, NULL),
    METHOD("gpu_await", gpu_await, METH_O, NULL),
    METHOD("gpu_has_garbage", gpu_has_garbage, METH_NOARGS, NULL),
    METHOD("gpu_collect", gpu_collect_garbage, METH_NOARGS, NULL),
    METHOD("gpu_keep_space", gpu_keep_space, METH_VARARGS, NULL),
    METHOD("gpu_is_needed", gpu_is_needed, METH_VARARGS, NULL),
    {0},
};
