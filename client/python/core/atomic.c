#include "client/python/core/core.h"

static PyObject *atomic_load_method(Object *self, PyObject *Py_UNUSED(unused))
{
    uint64_t value = 0;
    int result = CALL(self, shmsync_atomic_load(pointer, &value));
    return count_unless_failed(result, value);
}

static PyObject *atomic_store_method(Object *self, PyObject *number)
{
    uint64_t value;
    if (!count_convert(number, &value))
        return NULL;
    return none_unless_failed(CALL(self, shmsync_atomic_store(pointer, value)));
}

static PyObject *atomic_add_method(Object *self, PyObject *const *args, Py_ssize_t count,
                                   PyObject *keywords)
{
    static const char *const names[] = {"n", NULL};
    PyObject *number = NULL;
    uint64_t previous = 0;

    if (!arguments_sort(args, count, keywords, names, 0, &number))
        return NULL;
    uint64_t n = number ? PyLong_AsUnsignedLongLongMask(number) : 1;
    if (n == UINT64_MAX && PyErr_Occurred())
        return NULL;
    int result = CALL(self, shmsync_atomic_add(pointer, n, &previous));
    return count_unless_failed(result, previous);
}

static PyObject *atomic_exchange_method(Object *self, PyObject *number)
{
    uint64_t value;
    if (!count_convert(number, &value))
        return NULL;
    int result = CALL(self, shmsync_atomic_exchange(pointer, value, &value));
    return count_unless_failed(result, value);
}

static PyObject *atomic_compare_exchange_method(Object *self, PyObject *args)
{
    uint64_t expected;
    uint64_t desired;

    if (!PyArg_ParseTuple(args, "O&O&:compare_exchange", count_convert, &expected, count_convert,
                          &desired))
        return NULL;
    int result = CALL(self, shmsync_atomic_compare_exchange(pointer, &expected, desired));
    return count_unless_failed(result, expected);
}

static PyMethodDef methods[] = {
    METHOD("load", atomic_load_method, METH_NOARGS, "load($self)\n--\n\nReturn the value."),
    METHOD("store", atomic_store_method, METH_O, "store($self, value, /)\n--\n\nSet the value."),
    METHOD("add", atomic_add_method, BY_KEYWORD,
           "add($self, /, n=1)\n--\n\n"
           "Add n, which may be negative, modulo 2**64. Return the value before."),
    METHOD("exchange", atomic_exchange_method, METH_O,
           "exchange($self, value, /)\n--\n\nSet the value, and return the one before."),
    METHOD("compare_exchange", atomic_compare_exchange_method, METH_VARARGS,
           "compare_exchange($self, expected, desired, /)\n--\n\n"
           "Store desired if the value is expected. Return the value before, in either case."),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

PyType_Spec atomic_spec = TYPE_SPEC("Atomic", Object, slots);
