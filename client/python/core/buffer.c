/*
 * Arrays outlive the calls that made them, and PyTorch has no read-only tensors. So that neither
 * can fault, Python never sees host memory that may be unmapped or write-protected under it:
 *
 *   a draft                  a second mapping of the library's, which is the Memory's own
 *   a draft that failed      that mapping is replaced by empty pages
 *   a read-only buffer       a copy-on-write mapping, in which a stray write stays private
 *
 * A GPU draft that failed stays mapped for as long as a tensor is on it.
 */
#include "client/python/core/memory.h"

#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

static int remap_private(void *data, size_t size, int fd)
{
    int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0);

    if (mmap(data, size, PROT_READ | PROT_WRITE, flags, fd, 0) != MAP_FAILED) {
        madvise(data, size, MADV_DONTDUMP);
        return 0;
    }
    /* The failure may have left a hole, in which a later unmap would hit something else. */
    int error = errno;
    (void)mmap(data, size, PROT_READ, flags, fd, 0);
    return FAIL_ERRNO(error, "cannot map %zu bytes as copy-on-write", size);
}

static bool is_writable(const struct resource *resource)
{
    return ((const struct handle *)resource->pointer)->flags & SHMSYNC_WRITABLE;
}

static PyObject *buffer_begin(Object *self, PyObject *seconds)
{
    int64_t timeout;
    if (!timeout_convert(seconds, &timeout))
        return NULL;

    int result = greenlet_wait(self, GOAL_BEGIN, 0, &timeout, NULL);
    if (result == WAIT_PENDING)
        result = CALL_BLOCKING(self, shmsync_buffer_begin(pointer, timeout));
    return tenure_if_chosen(self, result);
}

static PyObject *buffer_wait(Object *self, PyObject *seconds)
{
    int64_t timeout;
    if (!timeout_convert(seconds, &timeout))
        return NULL;

    int result = greenlet_wait(self, GOAL_VALUE, 0, &timeout, NULL);
    if (result == WAIT_PENDING)
        result = CALL_BLOCKING(self, shmsync_buffer_wait(pointer, timeout));
    return none_unless_failed(result);
}

static int draft_allocate(shmsync_buffer *buffer, int device, shmsync_view *view,
                          struct gpu_mapping **hold)
{
    int result = shmsync_buffer_allocate(buffer, view->size, &view->data);
    *hold = result < 0 ? NULL : buffer_hold_draft(buffer);
    if (result < 0 || device != ON_HOST)
        return result;

    view->data = mremap(view->data, 0, view->size, MREMAP_MAYMOVE);
    if (view->data == MAP_FAILED)
        return FAIL_ERRNO(errno, "cannot map %zu bytes", view->size);
    madvise(view->data, view->size, MADV_POPULATE_WRITE); /* faster than a fault for each page */
    return 0;
}

static int published_expose(shmsync_buffer *buffer, int device, shmsync_view *view)
{
    const shmsync_view *mapped;

    int result = shmsync_buffer_view(buffer, &mapped);
    if (result < 0)
        return result;
    *view = *mapped;
    if (device != ON_HOST || (((struct handle *)buffer)->flags & SHMSYNC_WRITABLE))
        return 0;
    return remap_private(view->data, view->size, view->fd);
}

static PyObject *buffer_allocate(Object *self, PyObject *args)
{
    struct gpu_mapping *hold = NULL;
    shmsync_view view = {0};
    Memory *memory;
    int device;

    if (!PyArg_ParseTuple(args, "O&iO&", empty_memory_convert, &memory, &device, count_convert,
                          &view.size) ||
        !object_reopen(self))
        return NULL;

    struct resource *resource = self->resource;
    resource->uses++;
    int result = CALL_BLOCKING(self, draft_allocate(pointer, device, &view, &hold));
    if (result == 0) {
        memory_set(memory, MEMORY_DRAFT, resource, &view, device, false);
        memory->hold = hold;
    }
    resource_drop(resource);
    return none_unless_failed(result);
}

/* Returns the metadata and the generation. */
static PyObject *buffer_map(Object *self, PyObject *args)
{
    shmsync_view view = {0};
    Memory *memory;
    int device;

    if (!PyArg_ParseTuple(args, "O&i", empty_memory_convert, &memory, &device) ||
        CALL(self, published_expose(pointer, device, &view)) < 0)
        return NULL;
    memory_set(memory, MEMORY_PUBLISHED, self->resource, &view, device,
               !is_writable(self->resource));
    return Py_BuildValue("y#K", view.metadata, (Py_ssize_t)view.metadata_size,
                         (unsigned long long)view.generation);
}

static int draft_convert(PyObject *object, Memory **draft)
{
    bool is_draft = PyObject_TypeCheck(object, memory_type) &&
                    ((Memory *)object)->origin == MEMORY_DRAFT &&
                    ((Memory *)object)->lineage == lineage;
    *draft = is_draft ? (Memory *)object : NULL;
    return 1;
}

static int draft_publish(shmsync_buffer *buffer, const Memory *draft, const char *metadata,
                         size_t size)
{
    const shmsync_view *view;

    int result = shmsync_buffer_publish(buffer, metadata, size);
    if (result < 0 || !draft || draft->device != ON_HOST)
        return result;

    if (((struct handle *)buffer)->flags & SHMSYNC_WRITABLE)
        madvise(draft->data, draft->size, MADV_DOFORK);
    else
        remap_private(draft->data, draft->size, shmsync_buffer_view(buffer, &view) ? -1 : view->fd);
    return 0;
}

static PyObject *buffer_publish(Object *self, PyObject *args)
{
    const char *metadata;
    Py_ssize_t size;
    Memory *draft;

    if (!PyArg_ParseTuple(args, "O&y#", draft_convert, &draft, &metadata, &size) ||
        CALL_BLOCKING(self, draft_publish(pointer, draft, metadata, (size_t)size)) < 0)
        return NULL;
    if (draft && draft->origin == MEMORY_DRAFT) {
        draft->origin = MEMORY_PAST_DRAFT;
        draft->readonly = !is_writable(draft->resource);
    }
    Py_RETURN_NONE;
}

/* The memory goes first, so that the next attempt does not need room for two. */
static PyObject *buffer_discard(Object *Py_UNUSED(self), PyObject *object)
{
    Memory *draft;

    draft_convert(object, &draft);
    if (!draft)
        Py_RETURN_NONE;

    draft->origin = MEMORY_PAST_DRAFT;
    draft->lost = true;
    gpu_mapping_release(draft->hold);
    draft->hold = NULL;
    int result =
        draft->device == ON_HOST ? CALL_UNBOUND(remap_private(draft->data, draft->size, -1)) : 0;
    return none_unless_failed(result);
}

static PyObject *buffer_fail(Object *self, PyObject *args)
{
    const char *message = NULL;
    if (!PyArg_ParseTuple(args, "|y", &message))
        return NULL;
    return none_unless_failed(
        CALL_BLOCKING(self, message ? shmsync_buffer_fail_for_good(pointer, message)
                                    : shmsync_buffer_fail(pointer)));
}

static int buffer_get_buffer(PyObject *self, struct buffer_view *view, int flags)
{
    PyObject *memory = PyObject_GetAttrString(self, "memory");
    int result = -1;

    view->owner = NULL;
    if (memory && PyObject_TypeCheck(memory, memory_type))
        result = memory_get_buffer((Memory *)memory, view, flags);
    else if (memory)
        PyErr_SetString(PyExc_BufferError, "this buffer has no memory");
    Py_XDECREF(memory);
    return result;
}

static PyMethodDef methods[] = {
    METHOD("_begin", buffer_begin, METH_O, NULL),
    METHOD("_wait", buffer_wait, METH_O, NULL),
    METHOD("_allocate", buffer_allocate, METH_VARARGS, NULL),
    METHOD("_map", buffer_map, METH_VARARGS, NULL),
    METHOD("_publish", buffer_publish, METH_VARARGS, NULL),
    METHOD("_discard", buffer_discard, METH_O, NULL),
    METHOD("_fail", buffer_fail, METH_VARARGS, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {SLOT_GET_BUFFER, buffer_get_buffer}, {0}};

PyType_Spec buffer_spec = TYPE_SPEC("Buffer", Object, slots);
