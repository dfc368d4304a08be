/* Re-entry. It is in C so that no signal handler runs between the permit and its count. */
#include "client/python/core/lock.h"

typedef struct {
    Lock lock;
    PyObject *aliases; /* NULL, or a tuple of mutexes that are taken after this one */

    /* These count only while the lock is held. */
    PyObject *owner; /* from _caller() */
    size_t depth;
} RLock;

static Py_ssize_t alias_count(const RLock *self)
{
    return self->aliases ? PyTuple_Size(self->aliases) : 0;
}

/* The lock itself is the first, and its aliases follow. */
static Lock *part_at(RLock *self, Py_ssize_t index)
{
    return index ? (Lock *)PyTuple_GetItem(self->aliases, index - 1) : &self->lock;
}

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

/* Takes all of them or none. Returns as lock_take() does. */
static int parts_take(RLock *self, struct terms terms)
{
    int64_t deadline = terms.timeout == NEVER ? NEVER : deadline_after(clock_now(), terms.timeout);
    uint32_t permit;

    for (Py_ssize_t taken = 0; taken <= alias_count(self); taken++) {
        int result = lock_take(part_at(self, taken), terms, &permit);
        if (result <= 0) {
            while (taken--)
                lock_put_back(part_at(self, taken));
            return result;
        }
        if (deadline != NEVER)
            terms.timeout = MAX(deadline - clock_now(), 0);
    }
    return 1;
}

static PyObject *rlock_take_as(RLock *self, PyObject *args)
{
    PyObject *caller;
    int64_t timeout;
    int quiet;
    int in_block;

    if (!PyArg_ParseTuple(args, "OO&pp", &caller, acquire_timeout_convert, &timeout, &quiet,
                          &in_block))
        return NULL;

    size_t depth = depth_of(self, caller);
    int result = depth ? 1 : parts_take(self, (struct terms){timeout, quiet, in_block});
    if (result > 0)
        count_entry(self, caller, depth);
    return result < 0 ? NULL : PyBool_FromLong(result);
}

static PyObject *rlock_set_aliases(RLock *self, PyObject *aliases)
{
    bool valid = PyTuple_Check(aliases) && !self->aliases;
    for (Py_ssize_t i = 0; valid && i < PyTuple_Size(aliases); i++)
        valid = PyObject_TypeCheck(PyTuple_GetItem(aliases, i), lock_type);
    if (!valid)
        return PyErr_Format(PyExc_TypeError, "the aliases are one tuple of locks");
    self->aliases = Py_NewRef(aliases);
    Py_RETURN_NONE;
}

static PyObject *rlock_get_owner(RLock *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(is_held(self) ? self->owner : Py_None);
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
    PyObject *result = Py_NewRef(Py_None);
    for (Py_ssize_t left = alias_count(self) + 1; result && left--;) {
        Lock *part = part_at(self, left);
        if (object_is_open(&part->object)) {
            Py_DECREF(result);
            result = lock_give_back(part, NULL);
        }
    }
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
    Py_XDECREF(self->aliases);
    lock_dealloc(&self->lock);
}

static PyMethodDef methods[] = {
    METHOD("__enter__", rlock_enter, METH_NOARGS, NULL),
    METHOD("__exit__", rlock_exit, METH_VARARGS, NULL),
    METHOD("_take_as", rlock_take_as, METH_VARARGS, NULL),
    METHOD("_set_aliases", rlock_set_aliases, METH_O, NULL),
    METHOD("_own", rlock_own, METH_O, NULL),
    METHOD("_depth_of", rlock_depth_of, METH_O, NULL),
    METHOD("_leave", rlock_leave, METH_O, NULL),
    {0},
};

static PyGetSetDef properties[] = {{"_owner", (getter)rlock_get_owner, NULL, NULL, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods}, {Py_tp_getset, properties}, {Py_tp_dealloc, rlock_dealloc}, {0}};

PyType_Spec rlock_spec = TYPE_SPEC("RLock", RLock, slots);
