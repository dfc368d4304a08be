/*
 * A channel's memory, lent to a `with` block. It is in C so that no signal handler runs between the
 * loan and the block. An array that outlives the block keeps the memory mapped, but not its
 * contents.
 */
#include "client/python/core/message.h"

typedef struct {
    PyObject head;
    Object *channel;
    struct resource *resource; /* from when it is entered */
    PyObject *view;            /* while the block runs */
    void *data;
    size_t size;
    size_t exports;
    int64_t timeout;
    bool writable;
    bool awaited; /* the channel's `_borrower` says by whom */
} Loan;

PyObject *loan_new(Object *channel, bool writable, uint64_t size, int64_t timeout)
{
    Loan *self = (Loan *)PyType_GenericAlloc(loan_type, 0);
    if (self) {
        self->channel = (Object *)Py_NewRef((PyObject *)channel);
        self->size = size;
        self->timeout = timeout;
        self->writable = writable;
    }
    return (PyObject *)self;
}

static int loan_begin(Loan *self, shmsync_channel *channel, int64_t timeout)
{
    shmsync_piece message;

    if (self->writable) {
        if (UNLIKELY(channel->capacity < entry_span(self->size)))
            call_release_gil(); /* its memory may have to be reserved */
        return shmsync_channel_reserve(channel, self->size, timeout, &self->data);
    }
    int result = shmsync_channel_borrow(channel, timeout, &message);
    if (result == 0) {
        self->data = (void *)message.data;
        self->size = message.size;
    }
    return result;
}

/* A reader that was closed meanwhile may have seen a torn message, and is told. */
static int loan_end(Loan *self, shmsync_channel *channel, bool clean)
{
    if (clean && self->writable)
        return channel_commit(channel, self->size, FORM_BYTES);
    int result = shmsync_channel_release(channel);
    return clean ? result : 0;
}

static void loan_let_go(Loan *self)
{
    struct resource *resource = self->resource;

    if (self->exports)
        return;
    self->resource = NULL;
    resource_drop(resource);
}

static PyObject *loan_enter_within(Loan *self, int64_t timeout)
{
    if (!self->channel || self->resource)
        return PyErr_Format(PyExc_TypeError, "this loan has been entered already");
    if (!(self->resource = object_use(self->channel)))
        return NULL;

    shmsync_channel *channel = self->resource->pointer;
    if (CALL_ON(self->resource, loan_begin(self, channel, timeout)) == 0) {
        if ((self->view = PyMemoryView_FromObject((PyObject *)self)))
            return Py_NewRef(self->view);
        if (self->writable)
            shmsync_channel_release(channel);
        else
            channel_unborrow(channel);
    }
    loan_let_go(self);
    return NULL;
}

static PyObject *loan_enter(Loan *self, PyObject *Py_UNUSED(unused))
{
    if (self->channel && must_use_hub(self->timeout))
        return method_in_hub((PyObject *)self->channel, "_enter", (PyObject *)self, self->timeout);
    return loan_enter_within(self, self->timeout);
}

static PyObject *loan_try(Loan *self, PyObject *Py_UNUSED(unused))
{
    self->awaited = true;
    return loan_enter_within(self, 0);
}

/* It keeps the present exception. The release fails if an array still uses the view. */
static void view_release(PyObject *view)
{
    static PyObject *release;
    PyObject *error[3];

    PyErr_Fetch(&error[0], &error[1], &error[2]);
    release = release ?: PyObject_GetAttrString((PyObject *)&PyMemoryView_Type, "release");
    Py_XDECREF(release ? PyObject_CallFunctionObjArgs(release, view, NULL) : NULL);
    Py_DECREF(view);
    PyErr_Restore(error[0], error[1], error[2]);
}

static PyObject *loan_exit(Loan *self, PyObject *const *args, Py_ssize_t count)
{
    bool clean = count && args[0] == Py_None;
    PyObject *view = self->view;

    if (!view)
        Py_RETURN_NONE;
    self->view = NULL;
    if (UNLIKELY(self->awaited) &&
        PyObject_SetAttrString((PyObject *)self->channel, "_borrower", Py_None) < 0)
        PyErr_Clear();

    /* The peer waits for this, and not for the view's release. */
    int result = CALL_ON(self->resource, loan_end(self, self->resource->pointer, clean));
    view_release(view);
    loan_let_go(self);
    return none_unless_failed(result);
}

static int loan_get_buffer(Loan *self, struct buffer_view *view, int flags)
{
    view->owner = NULL;
    if (!self->resource || !self->data) {
        PyErr_SetString(PyExc_BufferError, "use this in a `with` statement, which gives the view");
        return -1;
    }
    int result = PyBuffer_FillInfo(view, (PyObject *)self, self->data, (Py_ssize_t)self->size,
                                   !self->writable, flags);
    self->exports += result == 0;
    return result;
}

static void loan_release_buffer(Loan *self, struct buffer_view *Py_UNUSED(view))
{
    self->exports--;
}

static PyObject *loan_get_size(Loan *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(self->size);
}

static void loan_dealloc(Loan *self)
{
    resource_drop(self->resource);
    Py_XDECREF((PyObject *)self->channel);
    instance_free((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", loan_enter, METH_NOARGS, NULL),
    METHOD("__exit__", loan_exit, METH_FASTCALL, NULL),
    METHOD("_try", loan_try, METH_NOARGS, NULL),
    {0},
};

static PyGetSetDef properties[] = {{"_size", (getter)loan_get_size, NULL, NULL, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_tp_dealloc, loan_dealloc},
    {SLOT_GET_BUFFER, loan_get_buffer},
    {SLOT_RELEASE_BUFFER, loan_release_buffer},
    {0},
};

PyType_Spec loan_spec = TYPE_SPEC("Loan", Loan, slots);
