/* Re-entry. It is in C so that no signal handler runs between the permit and its count. */
#include "client/python/core/lock.h"

typedef struct {
    Lock lock;
    PyObject
        *owner; /* from _caller(). Both this and the depth count only while the lock is held. */
    size_t depth;
} RLock;

static bool is_held(const RLock *self)
{
    return object_is_open(&self->lock.object) && self->lock.held_count && self->depth;
}

static size_t depth_of(RLock *self, PyObject *caller)
{
    return is_held(self) && PyObject_RichCompareBool(self->owner, caller, Py_EQ) > 0 ? self->depth
                                                                                     : 0;
}

static void count_entry(RLock *self, PyObject *caller, size_t depth)
{
    PyObject *earlier = self->owner;
    self->owner = Py_NewRef(caller);
    self->depth = depth + 1;
    Py_XDECREF(earlier);
}

/* Returns as lock_take() does. */
static int rlock_take(RLock *self, PyObject *caller, int64_t timeout, bool quiet)
{
    size_t depth = depth_of(self, caller);
    uint32_t permit;

    int result = depth ? 1 : lock_take(&self->lock, timeout, quiet, &permit);
    if (result > 0)
        count_entry(self, caller, depth);
    return result;
}

static PyObject *rlock_take_as(RLock *self, PyObject *args)
{
    PyObject *caller;
    int64_t timeout;
    int quiet;

    if (!PyArg_ParseTuple(args, "OO&p", &caller, acquire_timeout_convert, &timeout, &quiet))
        return NULL;
    int result = rlock_take(self, caller, timeout, quiet);
    return result < 0 ? NULL : PyBool_FromLong(result);
}

static PyObject *rlock_own(RLock *self, PyObject *caller)
{
    count_entry(self, caller, 0);
    Py_RETURN_NONE;
}

static PyObject *rlock_depth_of(RLock *self, PyObject *caller)
{
    return PyLong_FromSize_t(depth_of(self, caller));
}

static PyObject *rlock_leave(RLock *self, PyObject *wholly)
{
    if (!is_held(self))
        Py_RETURN_NONE;
    self->depth = wholly == Py_True ? 0 : self->depth - 1;
    if (self->depth)
        Py_RETURN_NONE;

    PyObject *owner = self->owner;
    self->owner = NULL;
    PyObject *result = lock_give_back(&self->lock, NULL);
    Py_XDECREF(owner);
    return result;
}

static PyObject *rlock_enter(RLock *self, PyObject *Py_UNUSED(unused))
{
    PyObject *terms = PyObject_CallMethod((PyObject *)self, "_terms", NULL);
    PyObject *taken = terms ? rlock_take_as(self, terms) : NULL;

    Py_XDECREF(terms);
    Py_XDECREF(taken);
    return taken ? Py_NewRef((PyObject *)self) : NULL;
}

static PyObject *rlock_exit(RLock *self, PyObject *Py_UNUSED(args))
{
    return rlock_leave(self, Py_False);
}

static void rlock_dealloc(RLock *self)
{
    Py_XDECREF(self->owner);
    lock_dealloc(&self->lock);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", rlock_enter, METH_NOARGS, NULL),
    METHOD("__exit__", rlock_exit, METH_VARARGS, NULL),
    METHOD("_take_as", rlock_take_as, METH_VARARGS, NULL),
    METHOD("_own", rlock_own, METH_O, NULL),
    METHOD("_depth_of", rlock_depth_of, METH_O, NULL),
    METHOD("_leave", rlock_leave, METH_O, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_dealloc, rlock_dealloc}, {0}};

PyType_Spec rlock_spec = TYPE_SPEC("RLock", RLock, slots);
