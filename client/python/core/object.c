/* The base of every type that has a resource. */
#include "client/python/core/core.h"

void resource_free(struct resource *resource)
{
    PyThreadState *thread = PyEval_SaveThread();
    resource->close(resource->pointer);
    free(resource);
    PyEval_RestoreThread(thread);
}

static void object_set_resource(Object *self, struct resource *resource)
{
    struct resource *old = self->resource;
    self->resource = resource;
    resource_drop(old);
}

static void raise_closed(Object *self)
{
    PyObject *error = PyObject_CallMethod((PyObject *)self, "_closed_error", NULL);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
}

bool object_adopt(Object *self, void *pointer, void (*close)(void *pointer))
{
    struct resource *resource = self->closed ? NULL : malloc(sizeof(*resource));
    if (resource) {
        *resource =
            (struct resource){.pointer = pointer, .close = close, .uses = 1, .lineage = lineage};
        object_set_resource(self, resource);
        return true;
    }

    close(pointer);
    if (self->closed)
        raise_closed(self);
    else
        PyErr_NoMemory();
    return false;
}

/* Another thread may take the resource away again before this one is back. */
bool object_reopen(Object *self)
{
    while (!object_is_open(self)) {
        if (self->closed) {
            raise_closed(self);
            return false;
        }
        PyObject *result = PyObject_CallMethod((PyObject *)self, "_reopen", NULL);
        if (!result)
            return false;
        Py_DECREF(result);
    }
    return true;
}

PyObject *object_close(Object *self, PyObject *Py_UNUSED(unused))
{
    self->closed = true;
    object_set_resource(self, NULL);
    object_pin(self, false);
    Py_RETURN_NONE;
}

void instance_free(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    freefunc release = (freefunc)PyType_GetSlot(type, Py_tp_free);

    release(self);
    Py_DECREF(type);
}

void object_dealloc(PyObject *self)
{
    object_set_resource((Object *)self, NULL);
    instance_free(self);
}

static PyObject *object_pin_method(Object *self, PyObject *Py_UNUSED(unused))
{
    object_pin(self, !self->closed);
    Py_RETURN_NONE;
}

static PyObject *object_ensure_open(Object *self, PyObject *Py_UNUSED(unused))
{
    return object_reopen(self) ? Py_NewRef(Py_None) : NULL;
}

/* The interpreter has a short way to call a C method, but only on the very class that has it. */
PyObject *methods_repeat(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyTypeObject *base;
    PyTypeObject *type;

    if (!PyArg_ParseTuple(args, "O!O!", &PyType_Type, &base, &PyType_Type, &type))
        return NULL;
    for (PyMethodDef *method = PyType_GetSlot(base, Py_tp_methods); method->ml_name; method++) {
        PyObject *own = PyDescr_NewMethod(type, method);
        int result = own ? PyObject_SetAttrString((PyObject *)type, method->ml_name, own) : -1;
        Py_XDECREF(own);
        if (result < 0)
            return NULL;
    }
    Py_RETURN_NONE;
}

static PyObject *object_get_closed(Object *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(self->closed);
}

static PyObject *object_get_is_open(Object *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(object_is_open(self));
}

static PyMethodDef methods[] = {
    METHOD("_close", object_close, METH_NOARGS, NULL),
    METHOD("_pin", object_pin_method, METH_NOARGS, NULL),
    METHOD("_ensure_open", object_ensure_open, METH_NOARGS, NULL),
    {0},
};

static PyGetSetDef properties[] = {
    {"closed", (getter)object_get_closed, NULL, "Whether this process has closed it.", NULL},
    {"_is_open", (getter)object_get_is_open, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods}, {Py_tp_getset, properties}, {Py_tp_dealloc, object_dealloc}, {0}};

PyType_Spec object_spec = TYPE_SPEC("Object", Object, slots);
