#include "client/python/core/memory.h"

static PyObject *once_begin(Object *self, PyObject *seconds)
{
    int64_t timeout;
    if (!timeout_convert(seconds, &timeout))
        return NULL;

    int result = greenlet_wait(self, GOAL_BEGIN, 0, &timeout, NULL);
    if (result == WAIT_PENDING)
        result = CALL(self, shmsync_once_begin(pointer, timeout));
    return tenure_if_chosen(self, result);
}

static PyObject *once_wait(Object *self, PyObject *seconds)
{
    int64_t timeout;
    if (!timeout_convert(seconds, &timeout))
        return NULL;

    int result = greenlet_wait(self, GOAL_VALUE, 0, &timeout, NULL);
    if (result == WAIT_PENDING)
        result = CALL(self, shmsync_once_wait(pointer, timeout));
    return none_unless_failed(result);
}

static PyObject *once_wait_dropped(Object *self, PyObject *args)
{
    uint64_t generation;
    int64_t timeout;

    if (!PyArg_ParseTuple(args, "O&O&", count_convert, &generation, timeout_convert, &timeout) ||
        greenlet_wait(self, GOAL_DROP, generation, &timeout, NULL) < 0)
        return NULL;
    int result = CALL(self, shmsync_once_wait_dropped(pointer, generation, timeout));
    return result < 0 ? NULL : fault_if_owner_died(result);
}

static PyObject *once_publish(Object *self, PyObject *args)
{
    const char *value;
    Py_ssize_t size;
    int bound;

    if (!PyArg_ParseTuple(args, "y#p", &value, &size, &bound))
        return NULL;
    return none_unless_failed(
        CALL(self, (bound ? shmsync_once_publish_bound : shmsync_once_publish)(pointer, value,
                                                                               (size_t)size)));
}

static PyObject *once_fail(Object *self, PyObject *args)
{
    const char *message = NULL;
    if (!PyArg_ParseTuple(args, "|y", &message))
        return NULL;
    return none_unless_failed(CALL(self, message ? shmsync_once_fail_for_good(pointer, message)
                                                 : shmsync_once_fail(pointer)));
}

static int ignoring(int code, int result)
{
    return result == code ? 0 : result;
}

/* Returns the generation, which is 0 if nothing is published, and the value. */
static PyObject *once_get(Object *self, PyObject *Py_UNUSED(unused))
{
    char value[SHMSYNC_VALUE_MAX];
    size_t size = 0;
    uint64_t generation = 0;

    if (CALL(self, ignoring(SHMSYNC_EAGAIN, shmsync_once_get(pointer, value, sizeof(value), &size,
                                                             &generation))) < 0)
        return NULL;
    return Py_BuildValue("Ky#", (unsigned long long)generation, value, (Py_ssize_t)size);
}

static PyObject *once_get_generation(Object *self, void *Py_UNUSED(closure))
{
    uint64_t generation = 0;
    int result = CALL(
        self,
        ignoring(SHMSYNC_EFAILED,
                 ignoring(SHMSYNC_EAGAIN, shmsync_once_get(pointer, NULL, 0, NULL, &generation))));
    return count_unless_failed(result, generation);
}

static void clean_up_call(const void *value, size_t size, void *function)
{
    struct call *call = call_suspend();
    PyObject *result = PyObject_CallFunction(function, "y#", value, (Py_ssize_t)size);
    Py_XDECREF(result);
    call_resume(call);
}

static PyObject *once_reset(Object *self, PyObject *args)
{
    uint64_t generation;
    PyObject *clean_up;

    if (!PyArg_ParseTuple(args, "O&O", count_convert, &generation, &clean_up))
        return NULL;
    int result = CALL(self, shmsync_once_reset(pointer, generation, clean_up_call, clean_up));
    return PyErr_Occurred() ? NULL : PyBool_FromLong(result);
}

static PyObject *once_replace(Object *self, PyObject *args)
{
    uint64_t generation;
    const char *value;
    Py_ssize_t size;

    if (!PyArg_ParseTuple(args, "O&y#", count_convert, &generation, &value, &size))
        return NULL;
    int result =
        CALL_BLOCKING(self, shmsync_once_replace(pointer, generation, value, (size_t)size));
    return result < 0 ? NULL : PyBool_FromLong(result);
}

static PyObject *once_publish_gpu(Object *self, PyObject *args)
{
    void *address;
    uint64_t size;
    const char *metadata;
    Py_ssize_t metadata_size;

    if (!PyArg_ParseTuple(args, "O&O&y#", pointer_convert, &address, count_convert, &size,
                          &metadata, &metadata_size))
        return NULL;
    return none_unless_failed(CALL_BLOCKING(
        self, gpu_share_publish(pointer, address, size, metadata, (size_t)metadata_size)));
}

/* Returns the metadata. The memory is unmapped when the handle is closed. */
static PyObject *once_map_gpu(Object *self, PyObject *args)
{
    const shmsync_view *view = NULL;
    Memory *memory;
    int device;

    if (!PyArg_ParseTuple(args, "O&i", empty_memory_convert, &memory, &device) ||
        !object_reopen(self))
        return NULL;

    struct resource *resource = self->resource;
    resource->uses++;
    int result = CALL_BLOCKING(self, shmsync_once_map_gpu(pointer, &view));
    if (result == 0)
        memory_set(memory, MEMORY_PUBLISHED, resource, view, device, false);
    resource_drop(resource);
    return result < 0 ? NULL
                      : PyBytes_FromStringAndSize(view->metadata, (Py_ssize_t)view->metadata_size);
}

static PyMethodDef methods[] = {
    METHOD("_begin", once_begin, METH_O, NULL),
    METHOD("_wait", once_wait, METH_O, NULL),
    METHOD("_wait_dropped", once_wait_dropped, METH_VARARGS, NULL),
    METHOD("_publish", once_publish, METH_VARARGS, NULL),
    METHOD("_fail", once_fail, METH_VARARGS, NULL),
    METHOD("_get", once_get, METH_NOARGS, NULL),
    METHOD("_reset", once_reset, METH_VARARGS, NULL),
    METHOD("_replace", once_replace, METH_VARARGS, NULL),
    METHOD("_publish_gpu", once_publish_gpu, METH_VARARGS, NULL),
    METHOD("_map_gpu", once_map_gpu, METH_VARARGS, NULL),
    {0},
};

static PyGetSetDef properties[] = {
    {"generation", (getter)once_get_generation, NULL,
     "The number of the attempt that was published or failed for good, or 0.", NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec once_spec = TYPE_SPEC("Once", Object, slots);
