/* Lock.hold(). It is in C so that no signal handler runs between the permit and the block. */
#include "client/python/core/lock.h"

typedef struct {
    PyObject head;
    Lock *lock;
    int64_t timeout;
    uint64_t permit;
} Hold;

static int hold_init(Hold *self, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *lock;
    if (!PyArg_ParseTuple(args, "O!O&", lock_type, &lock, timeout_convert, &self->timeout))
        return -1;
    Py_XDECREF((PyObject *)self->lock);
    self->lock = (Lock *)Py_NewRef(lock);
    return 0;
}

static PyObject *hold_exit(Hold *self, PyObject *Py_UNUSED(args))
{
    if (!self->lock || !object_is_open(&self->lock->object))
        Py_RETURN_NONE;
    return lock_give_back(self->lock, &self->permit);
}

static PyObject *hold_enter(Hold *self, PyObject *Py_UNUSED(unused))
{
    uint32_t permit;

    if (!self->lock)
        return PyErr_Format(PyExc_TypeError, "use Lock.hold");
    if (lock_take(self->lock, (struct terms){.timeout = self->timeout, .in_block = true}, &permit) <
        0)
        return NULL;
    self->permit = permit;

    PyObject *fault = self->lock->owner_died ? self->lock->owner_died : Py_None;
    PyObject *result = PyObject_CallMethod((PyObject *)self->lock, "_permit", "IO", permit, fault);
    PyObject *released = result ? NULL : hold_exit(self, NULL);
    Py_XDECREF(released);
    return result;
}

static void hold_dealloc(Hold *self)
{
    Py_XDECREF((PyObject *)self->lock);
    instance_free((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", hold_enter, METH_NOARGS, NULL),
    METHOD("__exit__", hold_exit, METH_VARARGS, NULL),
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods}, {Py_tp_init, hold_init}, {Py_tp_dealloc, hold_dealloc}, {0}};

PyType_Spec hold_spec = TYPE_SPEC("Hold", Hold, slots);
