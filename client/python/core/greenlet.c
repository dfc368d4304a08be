/* Waits under gevent and eventlet, which sleep in the thread's hub instead of in the kernel. */
#include "client/python/core/core.h"

#define LOOK_AGAIN MILLISECOND

static PyObject *greenlet_name; /* made once, because every wait looks it up */

bool greenlets_init(void)
{
    greenlet_name = PyUnicode_InternFromString("greenlet");
    return greenlet_name;
}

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
    if (LIKELY(!PyDict_GetItem(PyImport_GetModuleDict(), greenlet_name)))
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

bool greenlet_pause(int64_t duration)
{
    PyObject *module = PyImport_ImportModule("shmsync._greenlets");
    PyObject *result =
        module ? PyObject_CallMethod(module, "pause", "d", seconds_of(MAX(duration, 0))) : NULL;
    Py_XDECREF(result);
    Py_XDECREF(module);
    return result;
}

/* Only a brief wait comes here: that for a buffer's descriptor, when the timeout is 0. */
enum binding_answer greenlet_sleep(shmsync_space *Py_UNUSED(space), int64_t until)
{
    struct call *call = call_suspend();
    bool paused = greenlet_pause(MIN(until - clock_now(), LOOK_AGAIN));
    call_resume(call);
    return paused ? BINDING_GO_ON : BINDING_STOP;
}

/* Takes `report`: a poller, a tag and a result. Returns WAIT_PENDING if an offer has lapsed. */
static int report_take(PyObject *report, uint32_t *permit)
{
    shmsync_event event = {0};
    PyObject *poller;
    uint64_t tag;
    int result = SHMSYNC_EINVAL;

    if (PyArg_ParseTuple(report, "OO&i", &poller, count_convert, &tag, &result) &&
        result == WAIT_OFFER)
        result = CALL_BLOCKING(poller, binding_poller_take(pointer, tag, &event) ? event.result
                                                                                 : WAIT_PENDING);
    if (permit)
        *permit = event.permit;
    Py_DECREF(report);
    return result;
}

/* Offers are taken up here, so that no signal handler's exception can lose what they give. */
int greenlet_wait(Object *self, uint32_t goal, uint64_t target, int64_t *timeout, uint32_t *permit)
{
    if (LIKELY(!*timeout || !library_in_use()))
        return WAIT_PENDING;

    PyObject *reports = PyObject_CallMethod((PyObject *)self, "_reports_in_hub", "IKd", goal,
                                            (unsigned long long)target, seconds_of(*timeout));
    int result = WAIT_PENDING;
    for (PyObject *report; reports && result == WAIT_PENDING && (report = PyIter_Next(reports));)
        result = report_take(report, permit);

    struct failure news = *last_failure();
    Py_XDECREF(reports); /* which cancels the wait, and so calls the library */
    *last_failure() = news;
    *timeout = 0;
    return PyErr_Occurred() ? SHMSYNC_EINTR : result;
}
