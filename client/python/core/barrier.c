#include "client/python/core/core.h"

typedef struct {
    Object object;
    unsigned owed; /* 1 + the lineage in which a round completed for a task that was cancelled */
} Barrier;

static bool take_owed(Barrier *self)
{
    bool owed = self->owed == lineage + 1;
    self->owed = 0;
    return owed;
}

static int wait_for_rank(Barrier *self, struct handle *handle, int64_t timeout)
{
    int result = take_owed(self) ? 0 : shmsync_barrier_wait((shmsync_barrier *)handle, timeout);
    return result < 0 ? result : (int)handle->rank;
}

static PyObject *barrier_wait(Barrier *self, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords)
{
    int64_t timeout;
    if (!timeout_parse(args, count, keywords, &timeout))
        return NULL;
    int result = CALL(self, wait_for_rank(self, pointer, timeout));
    return count_unless_failed(result, (uint64_t)result);
}

static PyObject *barrier_owe(Barrier *self, PyObject *Py_UNUSED(unused))
{
    self->owed = lineage + 1;
    Py_RETURN_NONE;
}

static PyObject *barrier_take_owed(Barrier *self, PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(take_owed(self));
}

static int renew(void *barrier)
{
    return shmsync_barrier_renew(barrier);
}

static PyObject *barrier_renew(Barrier *self, PyObject *Py_UNUSED(unused))
{
    int result = handle_renew_exclusively(&self->object, renew);
    if (result > 0)
        self->owed = 0;
    return none_unless_failed(result);
}

static int count_waiting(struct handle *handle)
{
    if (handle_is_frozen(handle))
        return 0;
    return (int)(counter_read(handle->cell, memory_order_acquire) % handle->size);
}

static PyObject *barrier_get_waiting(Barrier *self, void *Py_UNUSED(closure))
{
    int result = CALL(self, handle_check(pointer) ?: count_waiting(pointer));
    return count_unless_failed(result, (uint64_t)result);
}

static PyMethodDef methods[] = {
    METHOD("wait", barrier_wait, BY_KEYWORD,
           "wait($self, /, timeout=None)\n--\n\n"
           "Arrive, wait for every rank, and return this one's number.\n\n"
           "A TimeoutError names the missing ranks. This rank then stays arrived, and the next\n"
           "call resumes the round."),
    METHOD("_owe", barrier_owe, METH_NOARGS, NULL),
    METHOD("_take_owed", barrier_take_owed, METH_NOARGS, NULL),
    METHOD("_renew", barrier_renew, METH_NOARGS, NULL),
    {0},
};

static PyGetSetDef properties[] = {
    {"_waiting", (getter)barrier_get_waiting, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec barrier_spec = TYPE_SPEC("Barrier", Barrier, slots);
