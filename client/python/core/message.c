#include "client/python/core/message.h"

static PyObject *pack;
static PyObject *split;
static PyObject *unpickle;
static PyObject *unpack;

PyObject *packers_set(PyObject *Py_UNUSED(module), PyObject *args)
{
    if (!PyArg_ParseTuple(args, "OOOO", &pack, &split, &unpickle, &unpack))
        return NULL;
    Py_INCREF(args); /* for good */
    Py_RETURN_NONE;
}

static bool pieces_view(PyObject *pieces, struct packed *packed)
{
    size_t count = (size_t)PyList_Size(pieces);

    if (!(packed->views = calloc(count + 1, sizeof(*packed->views))))
        return PyErr_NoMemory();
    for (; packed->count < count; packed->count++) {
        struct buffer_view *view = &packed->views[packed->count];
        if (PyObject_GetBuffer(PyList_GetItem(pieces, (Py_ssize_t)packed->count), view, 0) < 0)
            return false;
        packed->size += (size_t)view->size;
    }
    return true;
}

bool message_pack_slowly(PyObject *message, struct packed *packed)
{
    PyObject *pair = PyObject_CallFunctionObjArgs(pack, message, NULL);
    PyObject *pieces;

    *packed = (struct packed){0};
    bool done = pair && PyArg_ParseTuple(pair, "bO!", &packed->form, &PyList_Type, &pieces) &&
                pieces_view(pieces, packed);
    if (!done)
        packed_free(packed);
    Py_XDECREF(pair);
    return done;
}

PyObject *message_copy(shmsync_piece message, uint8_t form)
{
    if (UNLIKELY(form == FORM_PIECES)) {
        PyObject *view =
            PyMemoryView_FromMemory((char *)message.data, (Py_ssize_t)message.size, FOR_READING);
        return view ? PyObject_CallFunction(split, "N", view) : NULL;
    }
    if (LIKELY(message.size < LONG_COPY))
        return PyBytes_FromStringAndSize(message.data, (Py_ssize_t)message.size);

    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)message.size);
    if (bytes) {
        char *data = PyBytes_AsString(bytes);
        PyThreadState *thread = PyEval_SaveThread();
        memcpy(data, message.data, message.size);
        PyEval_RestoreThread(thread);
    }
    return bytes;
}

PyObject *message_load(PyObject *copy, uint8_t form)
{
    if (LIKELY(form == FORM_BYTES) || !copy)
        return copy;
    PyObject *message =
        PyObject_CallFunctionObjArgs(form == FORM_PIECES ? unpack : unpickle, copy, NULL);
    Py_DECREF(copy);
    return message;
}

bool message_parse(PyObject *const *args, Py_ssize_t count, PyObject *keywords, PyObject **message,
                   int64_t *timeout)
{
    static const char *const names[] = {"message", "timeout", NULL};
    PyObject *given[] = {NULL, Py_None};

    if (LIKELY(count == 1 && !keywords)) {
        *message = args[0];
        *timeout = SHMSYNC_FOREVER;
        return true;
    }
    if (!arguments_sort(args, count, keywords, names, 1, given))
        return false;
    *message = given[0];
    return timeout_convert(given[1], timeout);
}

PyObject *method_in_hub(PyObject *self, const char *method, PyObject *argument, int64_t timeout)
{
    return argument
               ? PyObject_CallMethod(self, "_in_hub", "sOd", method, argument, seconds_of(timeout))
               : PyObject_CallMethod(self, "_in_hub", "sd", method, seconds_of(timeout));
}
