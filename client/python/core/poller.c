#include "client/python/core/core.h"

static void poller_close(void *poller)
{
    shmsync_poller_close(poller);
}

static PyObject *poller_open(Object *self, PyObject *args)
{
    shmsync_poller *poller = NULL;
    PyObject *space;

    if (!PyArg_ParseTuple(args, "O!", space_type, &space) ||
        CALL_BLOCKING(space, binding_poller_open(pointer, &poller)) < 0)
        return NULL;
    int fd = shmsync_poller_fd(poller);
    return object_adopt(self, poller, poller_close) ? PyLong_FromLong(fd) : NULL;
}

static PyObject *poller_start_wait(Object *self, PyObject *args)
{
    PyObject *handle;
    unsigned goal;
    unsigned task;
    uint64_t target;
    uint64_t tag;

    if (!PyArg_ParseTuple(args, "O!IO&O&I", handle_type, &handle, &goal, count_convert, &target,
                          count_convert, &tag, &task) ||
        !object_reopen(self))
        return NULL;

    struct resource *poller = self->resource;
    poller->uses++;
    binding_poller_set_task(poller->pointer, task);
    int result = CALL(handle, kind_start(pointer, goal, target, poller->pointer, tag));
    resource_drop(poller);
    return none_unless_failed(result);
}

static PyObject *poller_watch_members(Object *self, PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL(self, shmsync_poller_watch_members(pointer, 0)));
}

static PyObject *poller_watch_end(Object *self, PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL(self, shmsync_poller_watch_end(pointer, 0)));
}

static PyObject *poller_cancel(Object *self, PyObject *number)
{
    uint64_t tag;
    if (!count_convert(number, &tag))
        return NULL;
    return none_unless_failed(CALL(self, (shmsync_poller_cancel(pointer, tag), 0)));
}

/* Returns None, or the tag, result, permit, error or fault, change and member of an event. */
static PyObject *event_new(int result, const shmsync_event *event)
{
    if (result <= 0)
        return none_unless_failed(result);

    bool died = event->result == SHMSYNC_OWNER_DIED || event->change >= SHMSYNC_MEMBER_DIED;
    PyObject *detail = event->result < 0 ? error_new(event->result)
                                         : fault_new(died ? shmsync_last_fault() : NULL);
    return Py_BuildValue("KiININ", (unsigned long long)event->tag, event->result, event->permit,
                         detail, event->change,
                         event->change ? member_new(&event->member) : Py_NewRef(Py_None));
}

static PyObject *poller_next(Object *self, PyObject *Py_UNUSED(unused))
{
    shmsync_event event = {0};
    return event_new(CALL_BLOCKING(self, shmsync_poller_next(pointer, &event)), &event);
}

static PyObject *poller_take(Object *self, PyObject *number)
{
    shmsync_event event = {0};
    uint64_t tag;

    if (!count_convert(number, &tag))
        return NULL;
    return event_new(CALL_BLOCKING(self, binding_poller_take(pointer, tag, &event)), &event);
}

static PyMethodDef methods[] = {
    METHOD("_open", poller_open, METH_VARARGS, NULL),
    METHOD("_start", poller_start_wait, METH_VARARGS, NULL),
    METHOD("_watch_members", poller_watch_members, METH_NOARGS, NULL),
    METHOD("_watch_end", poller_watch_end, METH_NOARGS, NULL),
    METHOD("_cancel", poller_cancel, METH_O, NULL),
    METHOD("_take", poller_take, METH_O, NULL),
    METHOD("_next", poller_next, METH_NOARGS, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

PyType_Spec poller_spec = TYPE_SPEC("Poller", Object, slots);
