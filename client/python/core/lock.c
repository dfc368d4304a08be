#include "client/python/core/lock.h"

#include <string.h>

#include "shm/lock.h"

/* Comes before each open: a child holds none of its parent's permits. */
static PyObject *lock_reset(Lock *self, PyObject *number)
{
    size_t permits = PyLong_AsSize_t(number);
    if (PyErr_Occurred())
        return NULL;

    struct held *held = calloc(MIN(permits, SHMSYNC_GROUP_MAX) + 1, sizeof(*held));
    if (!held)
        return PyErr_NoMemory();
    free(self->held);
    self->held = held;
    self->held_count = 0;
    self->permits = MIN(permits, SHMSYNC_GROUP_MAX);
    Py_CLEAR(self->owner_died);
    object_pin(&self->object, false);
    Py_RETURN_NONE;
}

/* Takes `fault`, which may be NULL. A permit of a lock that was closed meanwhile is gone again. */
static bool lock_record(Lock *self, uint32_t permit, PyObject *fault)
{
    PyObject *earlier = self->owner_died;

    self->owner_died = fault;
    Py_XDECREF(earlier);
    if (UNLIKELY(self->object.closed))
        return object_reopen(&self->object);
    if (self->held_count < self->permits)
        self->held[self->held_count++] =
            self->permits == 1
                ? (struct held){0}
                : (struct held){permit, PyThread_get_thread_ident(), PyEval_GetFrame()};
    object_pin(&self->object, true);
    return true;
}

int lock_take(Lock *self, int64_t timeout, bool quiet, uint32_t *permit)
{
    /* A try never calls back, so it needs none of what a CALL sets up. */
    int taken = object_is_open(&self->object)
                    ? shmsync_lock_acquire(self->object.resource->pointer, 0, permit)
                    : SHMSYNC_ECLOSED;
    if (UNLIKELY(taken < 0)) {
        int result = CALL(self, (taken = shmsync_lock_acquire(pointer, timeout, permit),
                                 quiet && taken == SHMSYNC_ETIMEDOUT ? 0 : taken));
        if (result < 0 || taken < 0)
            return result;
    }

    PyObject *fault = UNLIKELY(taken == SHMSYNC_OWNER_DIED) ? fault_if_owner_died(taken) : NULL;
    if (UNLIKELY(taken == SHMSYNC_OWNER_DIED && !fault)) {
        if (object_is_open(&self->object))
            host_return_permit(self->object.resource->pointer, *permit);
        return SHMSYNC_ENOMEM;
    }
    return lock_record(self, *permit, fault) ? 1 : SHMSYNC_ECLOSED;
}

static PyObject *lock_acquire(Lock *self, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords)
{
    static const char *const names[] = {"block", "timeout", "blocking", NULL};
    PyObject *given[] = {Py_True, Py_None, Py_True};
    int64_t timeout = SHMSYNC_FOREVER;
    uint32_t permit;

    if (count || keywords) {
        if (!arguments_sort(args, count, keywords, names, 0, given) ||
            !acquire_timeout_convert(given[1], &timeout))
            return NULL;
        int block = PyObject_IsTrue(given[0]);
        if (block > 0)
            block = PyObject_IsTrue(given[2]);
        if (block < 0)
            return NULL;
        timeout = block ? timeout : 0;
    }
    int result = lock_take(self, timeout, true, &permit);
    if (LIKELY(result > 0))
        Py_RETURN_TRUE;
    return result < 0 ? NULL : Py_NewRef(Py_False);
}

static PyObject *lock_enter(Lock *self, PyObject *Py_UNUSED(unused))
{
    uint32_t permit = 0;
    int result = lock_take(self, SHMSYNC_FOREVER, false, &permit);
    return count_unless_failed(result, permit);
}

static PyObject *lock_take_method(Lock *self, PyObject *args)
{
    int64_t timeout;
    uint32_t permit = 0;
    int quiet;

    if (!PyArg_ParseTuple(args, "O&p", timeout_convert, &timeout, &quiet))
        return NULL;
    int result = lock_take(self, timeout, quiet, &permit);
    if (result <= 0)
        return none_unless_failed(result);
    return Py_BuildValue("IO", permit, self->owner_died ? self->owner_died : Py_None);
}

static PyObject *lock_record_method(Lock *self, PyObject *args)
{
    unsigned permit;
    PyObject *fault;

    if (!PyArg_ParseTuple(args, "IO", &permit, &fault) ||
        !lock_record(self, permit, fault == Py_None ? NULL : Py_NewRef(fault)))
        return NULL;
    Py_RETURN_NONE;
}

/* The place in `held` of the permit, or else of the latest of this frame, this thread or any. */
static size_t held_find(const Lock *self, const uint64_t *permit)
{
    if (!permit && self->held_count <= 1)
        return 0;

    unsigned long thread = PyThread_get_thread_ident();
    const void *frame = PyEval_GetFrame();
    size_t found = self->held_count;
    for (size_t i = self->held_count; i--;) {
        const struct held *held = &self->held[i];
        if (permit ? held->permit == *permit : held->thread == thread && held->frame == frame)
            return i;
        if (!permit && held->thread == thread && found == self->held_count)
            found = i;
    }
    return permit || found < self->held_count ? found : self->held_count - 1;
}

PyObject *lock_give_back(Lock *self, const uint64_t *wanted)
{
    if (UNLIKELY(!object_is_open(&self->object)) && !object_reopen(&self->object))
        return NULL;

    struct handle *handle = self->object.resource->pointer;
    size_t place = held_find(self, wanted);
    if (UNLIKELY(place == self->held_count)) {
        raise_last_error(FAIL(SHMSYNC_EPERM, "this object does not hold %s of lock '%s'",
                              wanted ? "that permit" : "a permit", handle_name(handle)));
        return NULL;
    }

    uint32_t permit = self->held[place].permit;
    if (place < --self->held_count)
        memmove(&self->held[place], &self->held[place + 1],
                (self->held_count - place) * sizeof(*self->held));
    object_pin(&self->object, self->held_count);

    int result = shmsync_lock_release((shmsync_lock *)handle, permit);
    return none_unless_failed(UNLIKELY(result < 0) ? raise_last_error(result) : 0);
}

static PyObject *lock_release(Lock *self, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords)
{
    static const char *const names[] = {"permit", NULL};
    PyObject *given = Py_None;
    uint64_t permit;

    if ((count || keywords) && (!arguments_sort(args, count, keywords, names, 0, &given) ||
                                (given != Py_None && !count_convert(given, &permit))))
        return NULL;
    return lock_give_back(self, given == Py_None ? NULL : &permit);
}

/* A block that a close, a detach or a fork has overtaken has nothing left to release. */
static PyObject *lock_exit(Lock *self, PyObject *const *Py_UNUSED(args),
                           Py_ssize_t Py_UNUSED(count))
{
    if (!object_is_open(&self->object))
        Py_RETURN_NONE;
    return lock_give_back(self, NULL);
}

static PyObject *lock_return_permit(Lock *self, PyObject *args)
{
    unsigned permit;
    int owner_died;

    if (!PyArg_ParseTuple(args, "Ip", &permit, &owner_died))
        return NULL;
    return none_unless_failed(
        CALL(self, (owner_died ? host_return_permit : shmsync_lock_release)(pointer, permit)));
}

static PyObject *lock_get_held(Lock *self, void *Py_UNUSED(closure))
{
    return PyLong_FromSize_t(object_is_open(&self->object) ? self->held_count : 0);
}

static PyObject *lock_get_owner_died(Lock *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(self->owner_died ? self->owner_died : Py_None);
}

static int count_free(struct handle *handle)
{
    struct lock_cell *cell = handle->cell;
    int count = 0;

    for (uint32_t permit = 0; permit < handle->size; permit++)
        count += !permit_holder(atomic_load(&cell->permits[permit]));
    return count;
}

static PyObject *lock_get_value(Lock *self, PyObject *Py_UNUSED(unused))
{
    int result = CALL(self, handle_check(pointer) ?: count_free(pointer));
    return count_unless_failed(result, (uint64_t)result);
}

void lock_dealloc(Lock *self)
{
    free(self->held);
    Py_XDECREF(self->owner_died);
    object_dealloc((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("acquire", lock_acquire, BY_KEYWORD,
           "acquire($self, /, block=True, timeout=None, *, blocking=True)\n--\n\n"
           "Take a permit, and return whether that was done in time."),
    METHOD("release", lock_release, BY_KEYWORD,
           "release($self, /, permit=None)\n--\n\n"
           "Give back a permit: by default the one that the caller took last."),
    METHOD("get_value", lock_get_value, METH_NOARGS,
           "get_value($self)\n--\n\nReturn how many permits are free."),
    METHOD("__enter__", lock_enter, METH_NOARGS, "Take a permit, and return its number."),
    METHOD("__exit__", lock_exit, METH_FASTCALL, "Give the permit back."),
    METHOD("_reset", lock_reset, METH_O, NULL),
    METHOD("_take", lock_take_method, METH_VARARGS, NULL),
    METHOD("_record", lock_record_method, METH_VARARGS, NULL),
    METHOD("_return_permit", lock_return_permit, METH_VARARGS, NULL),
    {0},
};

static PyGetSetDef properties[] = {
    {"_held", (getter)lock_get_held, NULL, NULL, NULL},
    {"owner_died", (getter)lock_get_owner_died, NULL,
     "The Fault of the latest permit's last holder, if it died with it; else None.", NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods}, {Py_tp_getset, properties}, {Py_tp_dealloc, lock_dealloc}, {0}};

PyType_Spec lock_spec = TYPE_SPEC("Lock", Lock, slots);
