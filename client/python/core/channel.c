#include "client/python/core/message.h"

static int packed_send(shmsync_channel *channel, const struct packed *packed, int64_t timeout)
{
    void *data;

    packed_prepare(packed);
    int result = shmsync_channel_reserve(channel, packed->size, timeout, &data);
    if (UNLIKELY(result < 0))
        return result;
    packed_write(packed, data);
    return channel_commit(channel, packed->size, packed->form);
}

static PyObject *channel_send(Object *self, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords)
{
    struct packed packed;
    PyObject *message;
    int64_t timeout;

    if (!message_parse(args, count, keywords, &message, &timeout))
        return NULL;
    if (must_use_hub(timeout))
        return method_in_hub((PyObject *)self, "_send", message, timeout);
    if (!message_pack(message, &packed))
        return NULL;
    int result = CALL(self, packed_send(pointer, &packed, timeout));
    packed_free(&packed);
    return none_unless_failed(result);
}

static PyObject *channel_recv(Object *self, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords)
{
    shmsync_piece lent;
    int64_t timeout;

    if (!timeout_parse(args, count, keywords, &timeout))
        return NULL;
    if (must_use_hub(timeout))
        return method_in_hub((PyObject *)self, "_recv", NULL, timeout);
    struct resource *resource = object_use(self);
    if (!resource)
        return NULL;

    shmsync_channel *channel = resource->pointer;
    PyObject *copy = NULL;
    uint8_t form = 0;
    if (LIKELY(CALL_ON(resource, shmsync_channel_borrow(channel, timeout, &lent)) == 0)) {
        copy = message_copy(lent, form = channel_borrowed_form(channel));
        if (UNLIKELY(!copy))
            channel_unborrow(channel);
        else if (UNLIKELY(CALL_ON(resource, shmsync_channel_release(channel)) < 0))
            Py_CLEAR(copy);
    }
    resource_drop(resource);
    return message_load(copy, form);
}

static PyObject *channel_reserve(Object *self, PyObject *const *args, Py_ssize_t count,
                                 PyObject *keywords)
{
    static const char *const names[] = {"size", "timeout", NULL};
    PyObject *given[] = {NULL, Py_None};
    uint64_t size;
    int64_t timeout;

    return arguments_sort(args, count, keywords, names, 1, given) &&
                   count_convert(given[0], &size) && timeout_convert(given[1], &timeout)
               ? loan_new(self, true, size, timeout)
               : NULL;
}

static PyObject *channel_borrow(Object *self, PyObject *const *args, Py_ssize_t count,
                                PyObject *keywords)
{
    int64_t timeout;
    return timeout_parse(args, count, keywords, &timeout) ? loan_new(self, false, 0, timeout)
                                                          : NULL;
}

/* Runs the blocking form of the wait for `goal`. */
static PyObject *channel_wait(Object *self, PyObject *args)
{
    unsigned goal;
    uint64_t size;
    int64_t timeout;

    if (!PyArg_ParseTuple(args, "IO&O&", &goal, count_convert, &size, timeout_convert, &timeout))
        return NULL;
    int result = greenlet_wait(self, goal, size, &timeout, NULL);
    if (result == WAIT_PENDING)
        result = CALL(self, goal == GOAL_READERS ? shmsync_channel_wait_connected(pointer, timeout)
                                                 : shmsync_channel_poll(pointer, size, timeout));
    return none_unless_failed(result);
}

static int renew(void *channel)
{
    return shmsync_channel_renew(channel);
}

/* Returns False if a call or a view still uses the handle, whose memory a renewal would unmap. */
static PyObject *channel_renew(Object *self, PyObject *Py_UNUSED(unused))
{
    if (object_is_open(self) && self->resource->uses > 1)
        return PyBool_FromLong(false);
    return handle_renew_exclusively(self, renew) < 0 ? NULL : PyBool_FromLong(true);
}

static PyObject *channel_abort(Object *self, PyObject *args)
{
    const char *reason;
    if (!PyArg_ParseTuple(args, "y", &reason))
        return NULL;
    return none_unless_failed(CALL_BLOCKING(self, shmsync_channel_abort(pointer, reason)));
}

static PyObject *channel_vacate_method(Object *self, PyObject *Py_UNUSED(unused))
{
    if (object_is_open(self))
        channel_vacate(self->resource->pointer);
    Py_RETURN_NONE;
}

static PyObject *channel_set_idle(Object *self, PyObject *idle)
{
    return none_unless_failed(
        CALL(self, (RELAXED_STORE(&((struct handle *)pointer)->idles, idle == Py_True), 0)));
}

static PyMethodDef methods[] = {
    METHOD(
        "send", channel_send, BY_KEYWORD,
        "send($self, message, timeout=None)\n--\n\n"
        "Send bytes as they are, or anything else pickled. Wait while a reader is too far behind."),
    METHOD("recv", channel_recv, BY_KEYWORD,
           "recv($self, timeout=None)\n--\n\n"
           "Return the next message. All that was sent before a fault comes first."),
    METHOD(
        "reserve", channel_reserve, BY_KEYWORD,
        "reserve($self, size, timeout=None)\n--\n\n"
        "Lend a `with` block a memoryview to fill, and then send it. An exception sends nothing."),
    METHOD(
        "borrow", channel_borrow, BY_KEYWORD,
        "borrow($self, timeout=None)\n--\n\n"
        "Lend a `with` block the next message, as a read-only memoryview. It unpickles nothing."),
    METHOD("_wait", channel_wait, METH_VARARGS, NULL),
    METHOD("_set_idle", channel_set_idle, METH_O, NULL),
    METHOD("_renew", channel_renew, METH_NOARGS, NULL),
    METHOD("_abort", channel_abort, METH_VARARGS, NULL),
    METHOD("_vacate", channel_vacate_method, METH_NOARGS, NULL),
    METHOD("_cancel", handle_cancel_method, METH_O, NULL),
    METHOD("_close", handle_close_at_once, METH_NOARGS, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

PyType_Spec channel_spec = TYPE_SPEC("Channel", Object, slots);
