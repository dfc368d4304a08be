/*
 * The cursor is kept here and not in the library. Under the GIL, threads and tasks can then share
 * it, a cancelled task has taken nothing, and a child process starts where its parent was.
 */
#include "client/python/core/core.h"

typedef struct {
    Object object;
    uint64_t cursor;
} Semaphore;

/* A signaler that came from another process is a mere waiter until it first signals. */
static COLD bool promote(Semaphore *self)
{
    PyObject *type;
    PyObject *error;
    PyObject *traceback;

    PyErr_Fetch(&type, &error, &traceback);
    PyObject *promoted = PyObject_CallMethod((PyObject *)self, "_promote", NULL);
    Py_XDECREF(promoted);
    if (promoted == Py_False) {
        PyErr_Restore(type, error, traceback);
        return false;
    }
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return promoted;
}

static ALWAYS_INLINE PyObject *raise_count(Semaphore *self, int (*raise)(shmsync_sem *, uint64_t),
                                           uint64_t operand)
{
    int result = CALL(self, raise(pointer, operand));
    if (UNLIKELY(result == SHMSYNC_EPERM) && promote(self))
        result = CALL(self, raise(pointer, operand));
    return none_unless_failed(result);
}

static PyObject *semaphore_signal(Semaphore *self, PyObject *const *args, Py_ssize_t count,
                                  PyObject *keywords)
{
    static const char *const names[] = {"n", NULL};
    PyObject *number = NULL;
    uint64_t n = 1;

    if ((count || keywords) && (!arguments_sort(args, count, keywords, names, 0, &number) ||
                                (number && !count_convert(number, &n))))
        return NULL;
    return raise_count(self, shmsync_sem_add, n);
}

static PyObject *semaphore_advance(Semaphore *self, PyObject *number)
{
    uint64_t value;
    return count_convert(number, &value) ? raise_count(self, shmsync_sem_advance, value) : NULL;
}

static bool cursor_take(Semaphore *self, uint64_t signal)
{
    if (self->cursor + 1 != signal)
        return false;
    self->cursor = signal;
    return true;
}

/* Spares a wait that need not wait the question whether its caller is a greenlet. */
static bool has_reached(const Semaphore *self, uint64_t target)
{
    uint64_t value;
    return object_is_open(&self->object) &&
           shmsync_sem_value(self->object.resource->pointer, &value) == 0 && value >= target;
}

static PyObject *semaphore_wait(Semaphore *self, PyObject *const *args, Py_ssize_t count,
                                PyObject *keywords)
{
    int64_t timeout;
    if (!timeout_parse(args, count, keywords, &timeout))
        return NULL;

    int64_t deadline = timeout == NEVER ? NEVER : deadline_after(clock_now(), timeout);
    for (;;) {
        if (timeout && !has_reached(self, self->cursor + 1) && UNLIKELY(greenlet_can_yield()))
            return PyObject_CallMethod((PyObject *)self, "_wait_in_hub", "d", seconds_of(timeout));

        uint64_t next = 0;
        if (CALL(self, shmsync_sem_wait_value(pointer, next = self->cursor + 1, timeout)) < 0)
            return NULL;
        if (LIKELY(cursor_take(self, next)))
            return PyLong_FromUnsignedLongLong(next);
        if (deadline != NEVER)
            timeout = MAX(deadline - clock_now(), 0);
    }
}

static PyObject *semaphore_wait_value(Semaphore *self, PyObject *const *args, Py_ssize_t count,
                                      PyObject *keywords)
{
    static const char *const names[] = {"value", "timeout", NULL};
    PyObject *given[] = {NULL, Py_None};
    uint64_t value;
    int64_t timeout;

    if (!arguments_sort(args, count, keywords, names, 1, given) ||
        !count_convert(given[0], &value) || !timeout_convert(given[1], &timeout))
        return NULL;

    int result = has_reached(self, value)
                     ? WAIT_PENDING
                     : greenlet_wait(&self->object, GOAL_COUNT, value, &timeout, NULL);
    if (result == WAIT_PENDING)
        result = CALL(self, shmsync_sem_wait_value(pointer, value, timeout));
    return none_unless_failed(result);
}

/* Nothing else uses the library's cursor while the GIL is held. */
static int poll_at(shmsync_sem *sem, uint64_t cursor)
{
    return shmsync_sem_seek(sem, cursor) ?: shmsync_sem_poll(sem);
}

static PyObject *semaphore_poll(Semaphore *self, PyObject *Py_UNUSED(unused))
{
    int result = CALL(self, poll_at(pointer, self->cursor));
    self->cursor += result > 0;
    return result < 0 ? NULL : PyBool_FromLong(result);
}

static PyObject *semaphore_take(Semaphore *self, PyObject *number)
{
    uint64_t signal;
    return count_convert(number, &signal) ? PyBool_FromLong(cursor_take(self, signal)) : NULL;
}

static int renew(void *sem)
{
    return shmsync_sem_renew(sem);
}

static PyObject *semaphore_renew(Semaphore *self, PyObject *Py_UNUSED(unused))
{
    int result = handle_renew_exclusively(&self->object, renew);
    if (result > 0)
        self->cursor = 0;
    return none_unless_failed(result);
}

static PyObject *semaphore_set_spin(Semaphore *self, PyObject *seconds)
{
    int64_t ns;
    if (!timeout_convert(seconds, &ns))
        return NULL;
    return none_unless_failed(CALL(self, shmsync_sem_set_spin(pointer, ns ? ns : SHMSYNC_NONE)));
}

static PyObject *semaphore_get_value(Semaphore *self, void *Py_UNUSED(closure))
{
    uint64_t value = 0;
    int result = CALL(self, shmsync_sem_value(pointer, &value));
    return count_unless_failed(result, value);
}

static PyObject *semaphore_get_cursor(Semaphore *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(self->cursor);
}

static int semaphore_set_cursor(Semaphore *self, PyObject *number, void *Py_UNUSED(closure))
{
    uint64_t cursor;
    if (!count_convert(number ? number : Py_None, &cursor))
        return -1;
    if (cursor > SHMSYNC_COUNT_MAX) {
        PyErr_Format(PyExc_ValueError, "no semaphore passes 2**62 - 1, and %R does", number);
        return -1;
    }
    self->cursor = cursor;
    return 0;
}

/* ---- Several at once ---- */

static bool target_add(PyObject *pair, shmsync_sem_target *target, struct resource **used)
{
    Object *sem;

    if (!PyArg_ParseTuple(pair, "O!O&", semaphore_type, &sem, count_convert, &target->value) ||
        !object_reopen(sem))
        return false;
    *used = sem->resource;
    (*used)->uses++;
    target->sem = (*used)->pointer;
    return true;
}

PyObject *semaphores_wait(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *pairs;
    int all;
    int64_t timeout;

    if (!PyArg_ParseTuple(args, "O!pO&", &PyTuple_Type, &pairs, &all, timeout_convert, &timeout))
        return NULL;
    size_t count = (size_t)PyTuple_Size(pairs);
    AUTO_FREE shmsync_sem_target *targets = calloc(count + 1, sizeof(*targets));
    AUTO_FREE struct resource **used = calloc(count + 1, sizeof(void *));
    if (!targets || !used)
        return PyErr_NoMemory();

    size_t added = 0;
    while (added < count &&
           target_add(PyTuple_GetItem(pairs, (Py_ssize_t)added), &targets[added], &used[added]))
        added++;

    size_t index = 0;
    int result = SHMSYNC_EINVAL;
    if (added == count) {
        struct call call;
        call_begin(&call, NULL);
        result = call_end(&call, (all ? shmsync_sem_wait_all
                                      : shmsync_sem_wait_any)(targets, count, timeout, &index));
    }
    while (added)
        resource_drop(used[--added]);
    return count_unless_failed(result, index);
}

/* ---- GPUs ---- */

static PyObject *semaphore_register(Semaphore *self, PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL_BLOCKING(self, shmsync_sem_register(pointer)));
}

static PyObject *semaphore_signal_stream(Semaphore *self, PyObject *number)
{
    void *stream;
    if (!pointer_convert(number, &stream))
        return NULL;
    return none_unless_failed(CALL_BLOCKING(self, shmsync_sem_signal_stream(pointer, stream)));
}

static PyObject *queue_with_value(Semaphore *self, PyObject *args,
                                  int (*queue)(shmsync_sem *, uint64_t, shmsync_stream))
{
    void *stream;
    uint64_t value;

    if (!PyArg_ParseTuple(args, "O&O&", count_convert, &value, pointer_convert, &stream))
        return NULL;
    return none_unless_failed(CALL_BLOCKING(self, queue(pointer, value, stream)));
}

static PyObject *semaphore_advance_stream(Semaphore *self, PyObject *args)
{
    return queue_with_value(self, args, shmsync_sem_advance_stream);
}

static PyObject *semaphore_wait_stream(Semaphore *self, PyObject *args)
{
    return queue_with_value(self, args, shmsync_sem_wait_value_stream);
}

static PyObject *semaphore_check_stream(Semaphore *self, PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL(self, shmsync_sem_check_stream(pointer)));
}

static int device_make(shmsync_sem *sem, uint64_t cursor, struct resource *buffer, size_t offset,
                       uint32_t flags, shmsync_device_sem *out)
{
    int result = shmsync_sem_seek(sem, cursor);
    if (result < 0)
        return result;

    call_release_gil();
    return buffer ? shmsync_sem_device_in(sem, buffer->pointer, offset, flags, out)
                  : shmsync_sem_device(sem, flags, out);
}

static PyObject *semaphore_device(Semaphore *self, PyObject *args)
{
    shmsync_device_sem device;
    Object *buffer = NULL;
    uint64_t offset = 0;
    int signals;

    if (!PyArg_ParseTuple(args, "p|O!O&", &signals, buffer_type, &buffer, count_convert, &offset) ||
        (buffer && !object_reopen(buffer)))
        return NULL;

    struct resource *place = buffer ? buffer->resource : NULL;
    if (place)
        place->uses++;
    int result = CALL(self, device_make(pointer, self->cursor, place, offset,
                                        signals ? SHMSYNC_DEVICE_SIGNALS : 0, &device));
    resource_drop(place);
    return result < 0 ? NULL : PyBytes_FromStringAndSize((char *)&device, sizeof(device));
}

static PyMethodDef methods[] = {
    METHOD("signal", semaphore_signal, BY_KEYWORD,
           "signal($self, /, n=1)\n--\n\nRaise the count by n. Only a signaler may."),
    METHOD("advance", semaphore_advance, METH_O,
           "advance($self, value, /)\n--\n\nRaise the count to value, if it is lower."),
    METHOD("wait", semaphore_wait, BY_KEYWORD,
           "wait($self, /, timeout=None)\n--\n\n"
           "Take the next signal, and return its number, from 1.\n\n"
           "Signals sent before a fault are delivered first; then comes a BrokenError."),
    METHOD("wait_value", semaphore_wait_value, BY_KEYWORD,
           "wait_value($self, /, value, timeout=None)\n--\n\n"
           "Wait until the count is at least value. The cursor stays where it is."),
    METHOD("poll", semaphore_poll, METH_NOARGS,
           "poll($self)\n--\n\nTake the next signal if it has come, and return whether it had."),
    METHOD("_take", semaphore_take, METH_O, NULL),
    METHOD("_renew", semaphore_renew, METH_NOARGS, NULL),
    METHOD("_set_spin", semaphore_set_spin, METH_O, NULL),
    METHOD("_register", semaphore_register, METH_NOARGS, NULL),
    METHOD("_signal_stream", semaphore_signal_stream, METH_O, NULL),
    METHOD("_advance_stream", semaphore_advance_stream, METH_VARARGS, NULL),
    METHOD("_wait_stream", semaphore_wait_stream, METH_VARARGS, NULL),
    METHOD("_check_stream", semaphore_check_stream, METH_NOARGS, NULL),
    METHOD("_device", semaphore_device, METH_VARARGS, NULL),
    {0},
};

static PyGetSetDef properties[] = {
    {"value", (getter)semaphore_get_value, NULL, "The count.", NULL},
    {"cursor", (getter)semaphore_get_cursor, (setter)semaphore_set_cursor,
     "How many signals this object has taken. Set it to skip or to repeat some.", NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec semaphore_spec = TYPE_SPEC("Semaphore", Semaphore, slots);
