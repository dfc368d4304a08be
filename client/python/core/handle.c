/* The base of the objects in a space: opening, closing and renewing. */
#include "client/python/core/core.h"

#define RENEW_PATIENCE SECOND
#define RENEW_PAUSE (100 * MICROSECOND)

struct opening {
    unsigned kind;
    const char *name;
    unsigned flags;
    unsigned size;
    unsigned rank;
    void *handle;
};

static int open_by_kind(shmsync_space *space, struct opening *open)
{
    void *out = &open->handle;

    switch (open->kind) {
    case KIND_SEMAPHORE:
        return open->size
                   ? shmsync_sem_open_signaler(space, open->name, open->size, open->flags, out)
                   : shmsync_sem_open(space, open->name, open->flags, out);
    case KIND_ONCE:
        return shmsync_once_open(space, open->name, open->flags, out);
    case KIND_ATOMIC:
        return shmsync_atomic_open(space, open->name, open->flags, out);
    case KIND_LOCK:
        return shmsync_lock_open(space, open->name, open->size, open->flags, out);
    case KIND_BARRIER:
        if (open->rank == NO_RANK)
            return host_open_onlooker(space, open->name, open->size, open->flags, out);
        return shmsync_barrier_open(space, open->name, open->size, open->rank, open->flags, out);
    case KIND_BUFFER:
        return shmsync_buffer_open(space, open->name, open->flags, out);
    default:
        return shmsync_gpu_buffer_open(space, open->name, open->flags, out);
    }
}

static void close_semaphore(void *handle)
{
    shmsync_sem_close(handle);
}

static void close_once(void *handle)
{
    shmsync_once_close(handle);
}

static void close_buffer(void *handle)
{
    shmsync_buffer_close(handle);
}

static void close_plain(void *handle)
{
    handle_close(handle);
}

static PyObject *handle_open_method(Object *self, PyObject *args)
{
    struct opening open = {0};
    PyObject *space;

    if (!PyArg_ParseTuple(args, "O!IsIII", space_type, &space, &open.kind, &open.name, &open.flags,
                          &open.size, &open.rank) ||
        CALL_BLOCKING(space, open_by_kind(pointer, &open)) < 0)
        return NULL;

    void (*close)(void *) = open.kind == KIND_SEMAPHORE ? close_semaphore
                            : open.kind == KIND_ONCE    ? close_once
                            : kind_is_buffer(open.kind) ? close_buffer
                                                        : close_plain;
    return object_adopt(self, open.handle, close) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *handle_close_method(Object *self, PyObject *unused)
{
    if (object_is_open(self))
        handle_shut(self->resource->pointer);
    return object_close(self, unused);
}

static PyObject *handle_abort_method(Object *self, PyObject *args)
{
    const char *reason;
    if (!PyArg_ParseTuple(args, "y", &reason))
        return NULL;
    return none_unless_failed(CALL_BLOCKING(self, handle_abort(pointer, reason)));
}

/* The calls that other threads have on a frozen counter are about to fail, and are waited for. */
static int renew_alone(struct resource *resource, int (*renew)(void *pointer))
{
    struct timespec pause = timespec_of(RENEW_PAUSE);

    for (int64_t deadline = clock_now() + RENEW_PATIENCE; resource->uses > 1;) {
        if (clock_now() >= deadline)
            return raise_last_error(FAIL(SHMSYNC_EBUSY,
                                         "'%s' cannot be renewed during a call on it",
                                         handle_name(resource->pointer)));
        CALL_UNBOUND((nanosleep(&pause, NULL), 0));
    }
    return CALL_UNBOUND(renew(resource->pointer));
}

/* The caller holds the mutex of _reopen(), where other threads wait while the resource is away. */
int handle_renew_exclusively(Object *self, int (*renew)(void *pointer))
{
    int result = CALL(self, handle_check(pointer) ?: handle_is_frozen(pointer));
    if (result <= 0)
        return result;

    struct resource *resource = self->resource;
    self->resource = NULL;
    result = renew_alone(resource, renew);
    if (self->closed || self->resource)
        resource_drop(resource);
    else
        self->resource = resource;
    return result < 0 ? result : 1;
}

static PyObject *handle_frozen(Object *self, PyObject *Py_UNUSED(unused))
{
    int result = CALL(self, handle_check(pointer) ?: handle_is_frozen(pointer));
    return result < 0 ? NULL : PyBool_FromLong(result);
}

/* A buffer's handle begins with a once's. */
static PyObject *handle_attempt(Object *self, PyObject *Py_UNUSED(unused))
{
    uint64_t attempt = 0;
    int result = CALL(self, shmsync_once_attempt(pointer, &attempt));
    return count_unless_failed(result, attempt);
}

static PyMethodDef methods[] = {
    METHOD("_attempt", handle_attempt, METH_NOARGS, NULL),
    METHOD("_open", handle_open_method, METH_VARARGS, NULL),
    METHOD("_close", handle_close_method, METH_NOARGS, NULL),
    METHOD("_abort", handle_abort_method, METH_VARARGS, NULL),
    METHOD("_frozen", handle_frozen, METH_NOARGS, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

PyType_Spec handle_spec = TYPE_SPEC("Handle", Object, slots);
