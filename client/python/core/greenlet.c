/* Waits under gevent and eventlet, which sleep in the thread's hub instead of in the kernel. */
#include "client/python/core/core.h"

static PyObject *loaded(const char *module)
{
    return PyDict_GetItemString(PyImport_GetModuleDict(), module);
}

/* Takes `object`, which may be NULL. */
static PyObject *attribute_of(PyObject *object, const char *name)
{
    PyObject *value = object ? PyObject_GetAttrString(object, name) : NULL;
    Py_XDECREF(object);
    return value;
}

/* Takes `hub`, the hub's own greenlet, which may be None or NULL. That one cannot yield. */
static bool can_yield_to(PyObject *hub)
{
    bool exists = hub && hub != Py_None;
    PyObject *current = exists ? PyObject_CallMethod(loaded("greenlet"), "getcurrent", NULL) : NULL;
    bool can = current && current != hub;

    PyErr_Clear();
    Py_XDECREF(current);
    Py_XDECREF(hub);
    return can;
}

/* This runs no Python code, from which a signal handler's exception would have nowhere to go. */
static const char *library_in_use(void)
{
    if (LIKELY(!loaded("greenlet")))
        return NULL;

    PyObject *module = loaded("gevent._hub_local");
    if (module && can_yield_to(PyObject_CallMethod(module, "get_hub_if_exists", NULL)))
        return "gevent";

    module = loaded("eventlet.hubs");
    PyObject *local = module ? PyObject_GetAttrString(module, "_threadlocal") : NULL;
    return can_yield_to(attribute_of(attribute_of(local, "hub"), "greenlet")) ? "eventlet" : NULL;
}

PyObject *greenlet_library(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return Py_BuildValue("z", library_in_use());
}

PyObject *thread_id(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyLong_FromUnsignedLong(PyThread_get_thread_ident());
}

bool greenlet_can_yield(void)
{
    return library_in_use();
}

bool greenlet_yields(void)
{
    struct call *call = call_suspend();
    bool yields = library_in_use();
    call_resume(call);
    return yields;
}

enum binding_answer greenlet_sleep(shmsync_space *space, int64_t until)
{
    double seconds = (double)MAX(until - clock_now(), 0) / (double)SECOND;
    struct call *call = call_suspend();

    PyObject *module = PyImport_ImportModule("shmsync._session");
    PyObject *result =
        module ? PyObject_CallMethod(module, "sleep", "Nd", PyLong_FromVoidPtr(space), seconds)
               : NULL;
    Py_XDECREF(result);
    Py_XDECREF(module);
    call_resume(call);
    return result ? BINDING_GO_ON : BINDING_STOP;
}
