/* What Python programs lack without a CUDA package: a current context, and copies. */
#include "client/python/core/core.h"

#include "client/cuda/context.h"

PyObject *gpu_probe(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL_UNBOUND(shmsync_gpu_probe()));
}

/* -1 if the thread has no context. */
static int device_current(void)
{
    cu_context context = NULL;
    int device = -1;

    return cu.CtxGetCurrent(&context) || !context || cu.CtxGetDevice(&device) ? -1 : device;
}

PyObject *gpu_current(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    int result = CALL_UNBOUND(shmsync_gpu_probe() ?: MAX(device_current(), 0));
    return count_unless_failed(result, (uint64_t)result);
}

/* The primary context is the one that PyTorch and CuPy use. It is kept until the process ends. */
static int context_push(int ordinal)
{
    cu_context context;
    int count = 0;
    int device;

    if (device_current() == ordinal)
        return 0;
    if (cu.DeviceGetCount(&count) || ordinal < 0 || ordinal >= count)
        return FAIL(SHMSYNC_ENOGPU, "there is no GPU %d; this process sees %d", ordinal, count);

    int error = cu.DeviceGet(&device, ordinal);
    if (!error)
        error = cu.DevicePrimaryCtxRetain(&context, device);
    if (!error)
        error = cu.CtxPushCurrent(context);
    return error ? driver_fail(error, "make current", "the primary context") : 1;
}

/* Returns whether gpu_pop() is due. */
PyObject *gpu_push(PyObject *Py_UNUSED(module), PyObject *number)
{
    int ordinal;
    if (!PyArg_Parse(number, "i", &ordinal))
        return NULL;
    int result = CALL_UNBOUND(shmsync_gpu_probe() ?: context_push(ordinal));
    return result < 0 ? NULL : PyBool_FromLong(result);
}

PyObject *gpu_pop(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    cu_context context;
    if (cu.CtxPopCurrent)
        cu.CtxPopCurrent(&context);
    Py_RETURN_NONE;
}

int gpu_copy(shmsync_space *space, void *device, void *host, size_t size, bool upload)
{
    struct gpu_context *context = NULL;

    int result = space_check(space) ?: gpu_context_current(space, &context);
    if (!context || !size)
        return result;

    int error = upload ? cu.MemcpyHtoDAsync((uintptr_t)device, host, size, context->stream)
                       : cu.MemcpyDtoHAsync(host, (uintptr_t)device, size, context->stream);
    return gpu_check(context, error ?: cu.StreamSynchronize(context->stream), "copy", "GPU memory");
}
