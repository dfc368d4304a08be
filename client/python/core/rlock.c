/* Re-entry. It is in C so that no signal handler runs between the permit and its count. */
#include "client/python/core/lock.h"

typedef struct {
    Lock lock;

    /* These count only while the lock is held. */
    PyObject *aliases; /* a tuple of the mutexes that were taken with it */
    PyObject *owner;   /* from _entrant() */
    size_t depth;
    unsigned lineage;
} RLock;

/* The lock itself is the first part, and the aliases follow. */
static Lock *part_at(RLock *self, PyObject *aliases, Py_ssize_t index)
{
    return index ? (Lock *)PyTuple_GetItem(aliases, index - 1) : &self->lock;
}

static bool is_held(const RLock *self)
{
    return object_is_open(&self->lock.object) && self->lock.held_count && self->depth &&
           self->lineage == lineage;
}

static size_t depth_of(RLock *self, PyObject *caller)
{
    return is_held(self) && PyObject_RichCompareBool(self->owner, caller, Py_EQ) > 0 ? self->depth
                                                                                     : 0;
}

static void ownership_begin(RLock *self, PyObject *caller, PyObject *aliases)
{
    PyObject *earlier[] = {self->owner, self->aliases};

    self->owner = Py_NewRef(caller);
    self->aliases = Py_NewRef(aliases);
    self->depth = 1;
    self->lineage = lineage;
    Py_XDECREF(earlier[0]);
    Py_XDECREF(earlier[1]);
}

/*
 * With part `*part` in hand, tries the others. If one is held, this puts all back and names that in
 * `*part`: a waiter that kept a part would hold up others, and its death would be a holder's.
 */
static int parts_complete(RLock *self, PyObject *caller, PyObject *aliases, Py_ssize_t *part,
                          bool in_block)
{
    struct terms try = {.quiet = true, .in_block = in_block};
    Py_ssize_t first = *part;
    uint32_t permit;

    for (*part = 0; *part <= PyTuple_Size(aliases); ++*part) {
        int result = *part == first ? 1 : lock_take(part_at(self, aliases, *part), try, &permit);
        if (result > 0)
            continue;
        for (Py_ssize_t other = PyTuple_Size(aliases); other >= 0; other--) {
            if (other < *part || other == first)
                lock_put_back(part_at(self, aliases, other));
        }
        return result;
    }
    ownership_begin(self, caller, aliases);
    return 1;
}

/* Takes all of them or none. Returns as lock_take() does. */
static int parts_take(RLock *self, PyObject *caller, PyObject *aliases, struct terms terms)
{
    int64_t deadline = terms.timeout == NEVER ? NEVER : deadline_after(clock_now(), terms.timeout);
    uint32_t permit;

    for (Py_ssize_t part = 0;;) {
        int result = lock_take(part_at(self, aliases, part), terms, &permit);
        if (result <= 0 || (result = parts_complete(self, caller, aliases, &part, terms.in_block)))
            return result;
        if (deadline != NEVER)
            terms.timeout = MAX(deadline - clock_now(), 0);
    }
}

static int aliases_convert(PyObject *object, PyObject **aliases)
{
    bool valid = PyTuple_Check(object);
    for (Py_ssize_t i = 0; valid && i < PyTuple_Size(object); i++)
        valid = PyObject_TypeCheck(PyTuple_GetItem(object, i), lock_type);
    if (!valid)
        PyErr_SetString(PyExc_TypeError, "the aliases are a tuple of locks");
    *aliases = object;
    return valid;
}

static PyObject *rlock_take_as(RLock *self, PyObject *args)
{
    PyObject *caller;
    PyObject *aliases;
    int64_t timeout;
    int quiet;
    int in_block;

    if (!PyArg_ParseTuple(args, "OO&O&pp", &caller, aliases_convert, &aliases,
                          acquire_timeout_convert, &timeout, &quiet, &in_block))
        return NULL;
    if (depth_of(self, caller)) {
        self->depth++;
        Py_RETURN_TRUE;
    }
    int result = parts_take(self, caller, aliases, (struct terms){timeout, quiet, in_block});
    return result < 0 ? NULL : PyBool_FromLong(result);
}

/* Returns the part to wait for next, or None if the caller now holds the lock. */
static PyObject *rlock_complete(RLock *self, PyObject *args)
{
    PyObject *caller;
    PyObject *aliases;
    Py_ssize_t part;
    int in_block;

    if (!PyArg_ParseTuple(args, "OO&np", &caller, aliases_convert, &aliases, &part, &in_block))
        return NULL;
    int result = parts_complete(self, caller, aliases, &part, in_block);
    return result ? none_unless_failed(result) : PyLong_FromSsize_t(part);
}

static PyObject *rlock_get_aliases(RLock *self, void *Py_UNUSED(closure))
{
    return self->aliases ? Py_NewRef(self->aliases) : PyTuple_New(0);
}

static PyObject *rlock_get_owner(RLock *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(is_held(self) ? self->owner : Py_None);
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
    PyObject *aliases = Py_NewRef(self->aliases);
    for (Py_ssize_t left = PyTuple_Size(aliases) + 1; result && left--;) {
        Lock *part = part_at(self, aliases, left);
        if (object_is_open(&part->object)) {
            Py_DECREF(result);
            result = lock_give_back(part, NULL);
        }
    }
    Py_DECREF(aliases);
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
    METHOD("_complete", rlock_complete, METH_VARARGS, NULL),
    METHOD("_depth_of", rlock_depth_of, METH_O, NULL),
    METHOD("_leave", rlock_leave, METH_O, NULL),
    {0},
};

static PyGetSetDef properties[] = {
    {"_owner", (getter)rlock_get_owner, NULL, NULL, NULL},
    {"_last_aliases", (getter)rlock_get_aliases, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods}, {Py_tp_getset, properties}, {Py_tp_dealloc, rlock_dealloc}, {0}};

PyType_Spec rlock_spec = TYPE_SPEC("RLock", RLock, slots);
