/* The base of the objects in a space: opening, closing and renewing. */
#include "client/python/core/core.h"

#define RENEW_PATIENCE SECOND
#define RENEW_PAUSE (100 * MICROSECOND)

static int open_in(shmsync_space *space, uint64_t home, struct open_request *open, void **handle)
{
    int result = space_check(space);
    if (result < 0)
        return result;
    if (open->object && home != space->catalog->id)
        open->object = UINT64_MAX; /* it went with an earlier space of this name */
    return kind_open(space, open, handle);
}

static PyObject *handle_open_method(Object *self, PyObject *args)
{
    struct open_request open = {0};
    PyObject *space;
    uint64_t home;
    void *handle = NULL;

    if (!PyArg_ParseTuple(args, "O!IsIII(O&O&)|(O&O&)", space_type, &space, &open.kind, &open.name,
                          &open.flags, &open.size, &open.rank, count_convert, &home, count_convert,
                          &open.object, count_convert, &open.terms[0], count_convert,
                          &open.terms[1]))
        return NULL;

    open.role = open.flags & HANDLE_ROLES;
    open.flags &= ~HANDLE_ROLES;
    if (CALL_BLOCKING(space, open_in(pointer, home, &open, &handle)) < 0 ||
        !object_adopt(self, handle, kind_close))
        return NULL;
    Py_RETURN_NONE;
}

/* Returns what _open() takes to reach this very object from another process. */
static PyObject *handle_identify(Object *self, PyObject *Py_UNUSED(unused))
{
    if (!object_reopen(self))
        return NULL;
    const struct handle *handle = self->resource->pointer;
    return Py_BuildValue("KK", (unsigned long long)handle->space->catalog->id,
                         (unsigned long long)handle_mention(handle));
}

/* Returns a second owner of the present handle, which can keep it when this one opens another. */
static PyObject *handle_share(Object *self, PyObject *Py_UNUSED(unused))
{
    Object *other = (Object *)PyType_GenericAlloc(handle_type, 0);
    if (other && (other->resource = self->resource))
        other->resource->uses++;
    return (PyObject *)other;
}

static PyObject *handle_close_method(Object *self, PyObject *unused)
{
    if (object_is_open(self))
        handle_shut(self->resource->pointer);
    return object_close(self, unused);
}

PyObject *handle_close_at_once(Object *self, PyObject *unused)
{
    if (object_is_open(self) && self->resource->uses > 1)
        CALL_BLOCKING(self, (handle_shut(pointer), handle_retire(pointer), 0));
    return object_close(self, unused);
}

PyObject *handle_cancel_method(Object *self, PyObject *cancelled)
{
    return none_unless_failed(CALL(self, handle_cancel(pointer, cancelled == Py_True)));
}

static PyObject *handle_spare_method(Object *self, PyObject *spared)
{
    return none_unless_failed(
        object_is_open(self) ? CALL_BLOCKING(self, (handle_spare(pointer, spared == Py_True), 0))
                             : 0);
}

static PyObject *handle_abort_method(Object *self, PyObject *args)
{
    const char *reason;
    if (!PyArg_ParseTuple(args, "y", &reason))
        return NULL;
    return none_unless_failed(CALL_BLOCKING(self, handle_abort(pointer, reason)));
}

/* The calls that other threads have on a frozen counter are about to fail, and are waited for. */
static int renew_alone(struct resource *resource, int (*renew)(void *pointer))
{
    for (int64_t deadline = clock_now() + RENEW_PATIENCE; resource->uses > 1;) {
        if (clock_now() >= deadline)
            return raise_last_error(FAIL(SHMSYNC_EBUSY,
                                         "'%s' cannot be renewed during a call on it",
                                         handle_name(resource->pointer)));
        if (!greenlet_pause(RENEW_PAUSE))
            return SHMSYNC_EINTR;
    }
    return CALL_UNBOUND(renew(resource->pointer));
}

/* The caller holds the mutex of _reopen(), where other threads wait while the resource is away. */
int handle_renew_exclusively(Object *self, int (*renew)(void *pointer))
{
    int result =
        CALL(self, shmsync_check(((struct handle *)pointer)->space) ?: handle_is_frozen(pointer));
    if (result <= 0)
        return result;

    struct resource *resource = self->resource;
    self->resource = NULL;
    result = renew_alone(resource, renew);
    if (self->closed || self->resource) { /* another greenlet has renewed it meanwhile */
        resource_drop(resource);
        return MIN(result, 0);
    }
    self->resource = resource;
    return result < 0 ? result : 1;
}

/* Returns 1 if a counter or its space has a fault, which is then the thread's last. */
static int fault_find(struct handle *handle)
{
    if (space_has_ended(handle->space))
        return space_fail_ended(handle->space) < 0;
    return handle_is_frozen(handle) && handle_fail_frozen(handle) < 0;
}

static PyObject *handle_fault(Object *self, PyObject *Py_UNUSED(unused))
{
    int result = CALL(self, handle_check(pointer) ?: fault_find(pointer));
    return result < 0 ? NULL : fault_new(result ? shmsync_last_fault() : NULL);
}

static PyObject *handle_set_taker_method(Object *self, PyObject *args)
{
    unsigned permit;
    unsigned task;

    if (!PyArg_ParseTuple(args, "II", &permit, &task))
        return NULL;
    if (object_is_open(self))
        handle_set_taker(self->resource->pointer, permit, strand_of(task));
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    METHOD("_set_taker", handle_set_taker_method, METH_VARARGS, NULL),
    METHOD("_tenure", tenure_new, METH_NOARGS, NULL),
    METHOD("_identify", handle_identify, METH_NOARGS, NULL),
    METHOD("_share", handle_share, METH_NOARGS, NULL),
    METHOD("_open", handle_open_method, METH_VARARGS, NULL),
    METHOD("_close", handle_close_method, METH_NOARGS, NULL),
    METHOD("_spare", handle_spare_method, METH_O, NULL),
    METHOD("_is_initialising", attempt_is_owned, METH_NOARGS, NULL),
    METHOD("_abort", handle_abort_method, METH_VARARGS, NULL),
    METHOD("_fault", handle_fault, METH_NOARGS, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

PyType_Spec handle_spec = TYPE_SPEC("Handle", Object, slots);
