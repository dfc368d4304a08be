/* Arguments, results and errors, between their Python and their C forms. */
#include "client/python/core/core.h"

#include <math.h>

static PyObject *make_error;
static PyObject *make_fault;

PyObject *makers_set(PyObject *Py_UNUSED(module), PyObject *args)
{
    if (!PyArg_ParseTuple(args, "OO", &make_error, &make_fault))
        return NULL;
    Py_INCREF(args); /* for good */
    Py_RETURN_NONE;
}

static bool keyword_place(PyObject *keyword, PyObject *value, const char *const names[],
                          Py_ssize_t positional, PyObject *out[])
{
    for (Py_ssize_t i = positional; names[i]; i++) {
        if (PyUnicode_CompareWithASCIIString(keyword, names[i]) == 0) {
            out[i] = value;
            return true;
        }
    }
    PyErr_Format(PyExc_TypeError, "the argument %R is unknown, or is given twice", keyword);
    return false;
}

bool arguments_sort(PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                    const char *const names[], Py_ssize_t required, PyObject *out[])
{
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!names[i]) {
            PyErr_Format(PyExc_TypeError, "at most %zd arguments are taken, not %zd", i, count);
            return false;
        }
        out[i] = args[i];
    }
    for (Py_ssize_t i = 0; keywords && i < PyTuple_Size(keywords); i++) {
        if (!keyword_place(PyTuple_GetItem(keywords, i), args[count + i], names, count, out))
            return false;
    }
    for (Py_ssize_t i = 0; i < required; i++) {
        if (!out[i]) {
            PyErr_Format(PyExc_TypeError, "the argument '%s' is missing", names[i]);
            return false;
        }
    }
    return true;
}

int timeout_convert(PyObject *seconds, int64_t *ns)
{
    double value = seconds == Py_None ? INFINITY : PyFloat_AsDouble(seconds);

    if (!(value >= 0)) {
        if (!PyErr_Occurred())
            PyErr_Format(PyExc_ValueError, "a time must be None, or 0 seconds or more, not %R",
                         seconds);
        return 0;
    }
    *ns = value < (double)(NEVER / SECOND) ? (int64_t)ceil(value * (double)SECOND) : NEVER;
    return 1;
}

int acquire_timeout_convert(PyObject *seconds, int64_t *ns)
{
    double value = seconds == Py_None ? 0 : PyFloat_AsDouble(seconds);
    if (!(value < 0))
        return timeout_convert(seconds, ns);
    *ns = value == -1 ? NEVER : 0;
    return !PyErr_Occurred();
}

bool timeout_parse(PyObject *const *args, Py_ssize_t count, PyObject *keywords, int64_t *ns)
{
    static const char *const names[] = {"timeout", NULL};
    PyObject *timeout = Py_None;

    *ns = SHMSYNC_FOREVER;
    return LIKELY(!count && !keywords) ||
           (arguments_sort(args, count, keywords, names, 0, &timeout) &&
            timeout_convert(timeout, ns));
}

int count_convert(PyObject *number, uint64_t *count)
{
    PyObject *index = PyNumber_Index(number);
    if (!index)
        return 0;

    *count = PyLong_AsUnsignedLongLong(index);
    Py_DECREF(index);
    if (*count != UINT64_MAX || !PyErr_Occurred())
        return 1;
    PyErr_Clear();
    PyErr_Format(PyExc_ValueError, "%R is not between 0 and 2**64 - 1", number);
    return 0;
}

PyObject *count_unless_failed(int result, uint64_t count)
{
    return result < 0 ? NULL : PyLong_FromUnsignedLongLong(count);
}

PyObject *fault_new(const shmsync_fault *fault)
{
    char message[MESSAGE_SIZE] = "";

    if (!fault)
        Py_RETURN_NONE;
    fault_describe(fault, message, sizeof(message));
    return PyObject_CallFunction(make_fault, "iyiiiLyy", fault->code, fault->label, fault->pid,
                                 fault->signal, fault->exit_status, (long long)fault->time_ns,
                                 fault->reason, message);
}

PyObject *fault_if_owner_died(int result)
{
    return fault_new(result == SHMSYNC_OWNER_DIED ? shmsync_last_fault() : NULL);
}

PyObject *error_new(int code)
{
    struct failure failure = *last_failure(); /* Python code may call the library again */
    return PyObject_CallFunction(make_error, "iyN", code, failure.message,
                                 fault_new(failure.fault.code ? &failure.fault : NULL));
}

int raise_last_error(int code)
{
    PyObject *error = PyErr_Occurred() ? NULL : error_new(code); /* a handler's comes first */
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return code;
}

PyObject *member_new(const shmsync_member *member)
{
    return Py_BuildValue("KsiI", (unsigned long long)member->id, member->label, member->pid,
                         member->flags);
}
