#include "client/python/core/core.h"

static PyObject *event_set(Object *self, PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL(self, shmsync_event_set(pointer)));
}

static PyObject *event_clear(Object *self, PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL(self, shmsync_event_clear(pointer)));
}

static PyObject *event_is_set(Object *self, PyObject *Py_UNUSED(unused))
{
    int result = CALL(self, shmsync_event_is_set(pointer));
    return result < 0 ? NULL : PyBool_FromLong(result);
}

/* Returns 1 after a timeout. */
static int wait_quietly(shmsync_event_handle *event, int64_t timeout)
{
    int result = shmsync_event_wait(event, timeout);
    return result == SHMSYNC_ETIMEDOUT ? 1 : result;
}

static PyObject *event_wait(Object *self, PyObject *seconds)
{
    int64_t timeout;
    if (!timeout_convert(seconds, &timeout))
        return NULL;

    int result = greenlet_wait(self, GOAL_SET, 0, &timeout, NULL);
    if (result == WAIT_PENDING)
        result = CALL(self, wait_quietly(pointer, timeout));
    return result < 0 ? NULL : PyBool_FromLong(!result);
}

static PyMethodDef methods[] = {
    METHOD("set", event_set, METH_NOARGS, "set($self)\n--\n\nSet it, which ends every wait."),
    METHOD("clear", event_clear, METH_NOARGS, "clear($self)\n--\n\nMake later waits block again."),
    METHOD("is_set", event_is_set, METH_NOARGS, "is_set($self)\n--\n\nReturn whether it is set."),
    METHOD("_wait", event_wait, METH_O, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

PyType_Spec event_spec = TYPE_SPEC("Event", Object, slots);
