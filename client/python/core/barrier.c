#include "client/python/core/core.h"

static PyObject *barrier_wait(Object *self, PyObject *seconds)
{
    int64_t timeout;
    if (!timeout_convert(seconds, &timeout))
        return NULL;

    int result = greenlet_wait(self, GOAL_ROUND, 0, &timeout, NULL);
    if (result == WAIT_PENDING)
        result = CALL(self, shmsync_barrier_wait(pointer, timeout));
    return none_unless_failed(result);
}

static int renew(void *barrier)
{
    return shmsync_barrier_renew(barrier);
}

static PyObject *barrier_renew(Object *self, PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(handle_renew_exclusively(self, renew));
}

static int count_waiting(struct handle *handle)
{
    if (handle_is_frozen(handle))
        return 0;
    if (handle_spans_hosts(handle))
        return (int)cluster_barrier_count_arrived(handle);
    return (int)(counter_read(handle->cell, memory_order_acquire) % handle->size);
}

static PyObject *barrier_get_waiting(Object *self, void *Py_UNUSED(closure))
{
    int result = CALL(self, handle_check(pointer) ?: count_waiting(pointer));
    return count_unless_failed(result, (uint64_t)result);
}

static PyMethodDef methods[] = {
    METHOD("_wait", barrier_wait, METH_O, NULL),
    METHOD("_renew", barrier_renew, METH_NOARGS, NULL),
    {0},
};

static PyGetSetDef properties[] = {
    {"_waiting", (getter)barrier_get_waiting, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec barrier_spec = TYPE_SPEC("Barrier", Object, slots);
