#include "client/python/core/memory.h"

#include <sys/mman.h>

int empty_memory_convert(PyObject *object, Memory **memory)
{
    *memory = (Memory *)object;
    if (PyObject_TypeCheck(object, memory_type) && !(*memory)->data)
        return 1;
    PyErr_SetString(PyExc_TypeError, "an empty Memory is needed");
    return 0;
}

void memory_set(Memory *self, enum memory_origin origin, struct resource *resource,
                const shmsync_view *view, int device, bool readonly)
{
    self->origin = origin;
    self->data = view->data;
    self->size = view->size;
    self->device = device;
    self->readonly = readonly;
    self->lineage = lineage;
    self->resource = resource;
    resource->uses++;
}

static const Memory *memory_whole(const Memory *self)
{
    return self->whole ? self->whole : self;
}

const Memory *memory_check(const Memory *self)
{
    const Memory *whole = memory_whole(self);

    if (!whole->data || whole->lost)
        PyErr_SetString(PyExc_BufferError, "this memory is not mapped");
    else if (whole->lineage != lineage &&
             (whole->origin == MEMORY_DRAFT || whole->device != ON_HOST))
        PyErr_SetString(PyExc_BufferError,
                        "neither GPU memory nor an unpublished buffer passes to a forked child");
    else
        return whole;
    return NULL;
}

int memory_get_buffer(Memory *self, struct buffer_view *view, int flags)
{
    const Memory *whole = memory_check(self);

    view->owner = NULL;
    if (!whole)
        return -1;
    if (whole->device != ON_HOST || (whole->readonly && (flags & WANTS_WRITABLE))) {
        PyErr_SetString(PyExc_BufferError, whole->device != ON_HOST
                                               ? "this memory is on a GPU; use DLPack"
                                               : "this buffer is read-only");
        return -1;
    }
    return PyBuffer_FillInfo(view, (PyObject *)self, self->data, (Py_ssize_t)self->size,
                             whole->readonly, flags);
}

static bool range_check(const Memory *self, uint64_t offset, uint64_t size)
{
    if (offset <= self->size && size <= self->size - offset)
        return true;
    PyErr_Format(PyExc_ValueError, "%llu bytes at offset %llu do not fit in %zu",
                 (unsigned long long)size, (unsigned long long)offset, self->size);
    return false;
}

static PyObject *memory_slice_into(Memory *self, PyObject *args)
{
    Memory *slice;
    uint64_t offset;
    uint64_t size;

    if (!PyArg_ParseTuple(args, "O&O&O&", empty_memory_convert, &slice, count_convert, &offset,
                          count_convert, &size) ||
        !memory_check(self) || !range_check(self, offset, size))
        return NULL;
    slice->origin = MEMORY_SLICE;
    slice->whole = (Memory *)Py_NewRef((PyObject *)memory_whole(self));
    slice->data = self->data + offset;
    slice->size = size;
    slice->device = self->device;
    Py_RETURN_NONE;
}

static int memory_copy(Memory *self, uint64_t offset, void *other, size_t size,
                       enum gpu_direction direction)
{
    const Memory *whole = memory_check(self);
    if (!whole || !range_check(self, offset, size))
        return -1;
    if (whole->device == ON_HOST || (direction != FROM_GPU && whole->readonly)) {
        PyErr_SetString(PyExc_BufferError, "this buffer is read-only, or is not on a GPU");
        return -1;
    }

    struct handle *handle = whole->resource->pointer;
    struct gpu_mapping *hold = gpu_mapping_hold(whole->hold);
    char *own = self->data + offset;
    int result =
        CALL_UNBOUND(direction == FROM_GPU ? gpu_copy(handle->space, other, own, size, direction)
                                           : gpu_copy(handle->space, own, other, size, direction));
    gpu_mapping_release(hold);
    return result;
}

static PyObject *memory_upload(Memory *self, PyObject *args)
{
    uint64_t offset;
    char *bytes;
    Py_ssize_t size;

    if (!PyArg_ParseTuple(args, "O&y#", count_convert, &offset, &bytes, &size))
        return NULL;
    return none_unless_failed(memory_copy(self, offset, bytes, (size_t)size, TO_GPU));
}

static PyObject *memory_fill_from(Memory *self, PyObject *number)
{
    void *address;
    if (!pointer_convert(number, &address))
        return NULL;
    return none_unless_failed(memory_copy(self, 0, address, self->size, WITHIN_GPU));
}

static PyObject *memory_download(Memory *self, PyObject *Py_UNUSED(unused))
{
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)self->size);
    if (bytes && memory_copy(self, 0, PyBytes_AsString(bytes), self->size, FROM_GPU) < 0)
        Py_CLEAR(bytes);
    return bytes;
}

static Py_ssize_t memory_length(Memory *self)
{
    return (Py_ssize_t)self->size;
}

static PyObject *memory_get_address(Memory *self, void *Py_UNUSED(closure))
{
    return memory_check(self) ? PyLong_FromVoidPtr(self->data) : NULL;
}

static PyObject *memory_get_readonly(Memory *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(memory_whole(self)->readonly);
}

static PyObject *memory_get_device(Memory *self, void *Py_UNUSED(closure))
{
    return !self->data || self->device == ON_HOST ? Py_NewRef(Py_None)
                                                  : PyLong_FromLong(self->device);
}

/* In a child, the address of a draft may be something else's. */
static void memory_unmap(Memory *self)
{
    bool own = self->origin == MEMORY_PAST_DRAFT ||
               (self->origin == MEMORY_DRAFT && self->lineage == lineage);
    PyThreadState *thread = PyEval_SaveThread();

    if (own && self->device == ON_HOST)
        munmap(self->data, self->size);
    PyEval_RestoreThread(thread);
}

static void memory_dealloc(Memory *self)
{
    if (self->origin != MEMORY_PUBLISHED && self->origin != MEMORY_SLICE)
        memory_unmap(self);
    gpu_mapping_release(self->hold);
    resource_drop(self->resource);
    Py_XDECREF((PyObject *)self->whole);
    instance_free((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("_slice_into", memory_slice_into, METH_VARARGS, NULL),
    METHOD("_upload", memory_upload, METH_VARARGS, NULL),
    METHOD("_fill_from", memory_fill_from, METH_O, NULL),
    METHOD("_download", memory_download, METH_NOARGS, NULL),
    METHOD("_export", memory_export_dlpack, METH_O, NULL),
    {0},
};

static PyGetSetDef properties[] = {
    {"address", (getter)memory_get_address, NULL, "The address of the first byte.", NULL},
    {"readonly", (getter)memory_get_readonly, NULL, "Whether it is read-only.", NULL},
    {"device", (getter)memory_get_device, NULL, "The GPU's ordinal, or None on the host.", NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_tp_dealloc, memory_dealloc},
    {Py_mp_length, memory_length},
    {SLOT_GET_BUFFER, memory_get_buffer},
    {0},
};

PyType_Spec memory_spec = TYPE_SPEC("Memory", Memory, slots);
