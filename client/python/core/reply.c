/* A call whose reply is read part by part. Dropping it cancels the job. */
#include "client/python/core/message.h"

typedef struct Call {
    PyObject head;
    struct resource *queue; /* NULL once it is closed */
    shmsync_call call;
    bool busy;
    bool closing;
    LIST_ENTRY(Call) link;
} Call;

static LIST_HEAD(, Call) unclosed;

PyObject *call_new(struct resource *queue, shmsync_call *call)
{
    Call *self = (Call *)PyType_GenericAlloc(call_type, 0);

    if (self) {
        self->queue = queue;
        self->call = *call;
        LIST_INSERT_HEAD(&unclosed, self, link);
    } else {
        shmsync_call_close(call);
        resource_drop(queue);
    }
    return (PyObject *)self;
}

static int next_part(shmsync_call *call, int64_t timeout, shmsync_piece *part)
{
    int result = shmsync_call_next(call, timeout, part);
    return result == SHMSYNC_EFAILED ? JOB_HAS_FAILED : result;
}

/* Returns None at an end without a reply, and then `*result` is JOB_FINISHED. */
PyObject *call_read(struct resource *queue, shmsync_call *started, int64_t timeout, int *result)
{
    shmsync_piece part;

    if ((*result = CALL_ON(queue, next_part(started, timeout, &part))) < 0)
        return NULL;
    if (!part.data) {
        *result = JOB_FINISHED;
        Py_RETURN_NONE;
    }
    uint8_t form = parcel_form(started->opaque[OPAQUE_PARCEL]);
    return message_load(message_copy(part, form), form);
}

static void call_close(Call *self)
{
    struct resource *queue = self->queue;

    self->closing = true;
    if (queue && !self->busy) {
        self->queue = NULL;
        LIST_REMOVE(self, link);
        shmsync_call_close(&self->call);
        resource_drop(queue);
    }
}

void calls_close(struct resource *queue)
{
    LIST_EACH_SAFE(started, &unclosed, link) {
        if (started->queue == queue)
            call_close(started);
    }
}

static PyObject *call_close_method(Call *self, PyObject *Py_UNUSED(unused))
{
    call_close(self);
    Py_RETURN_NONE;
}

/* Returns a list of no part or one, and whether more follow. */
static PyObject *call_next(Call *self, PyObject *seconds)
{
    int64_t timeout;
    int result;

    if (!timeout_convert(seconds, &timeout))
        return NULL;
    if (self->busy)
        return none_unless_failed(
            raise_last_error(FAIL(SHMSYNC_EBUSY, "another thread is reading this reply")));
    if (!self->queue)
        return none_unless_failed(raise_last_error(FAIL(
            SHMSYNC_ECLOSED, "job %lu was cancelled by the close of its queue", self->call.id)));

    self->busy = true;
    PyObject *part = call_read(self->queue, &self->call, timeout, &result);
    self->busy = false;
    if (self->closing || (result != SHMSYNC_PART && result != SHMSYNC_ETIMEDOUT))
        call_close(self);
    else if (self->queue->lineage == lineage)
        call_return_part(&self->call);

    if (part && result == JOB_FINISHED)
        return Py_BuildValue("[]O", (Py_DECREF(part), Py_False));
    return part ? Py_BuildValue("[N]O", part, result == SHMSYNC_PART ? Py_True : Py_False) : NULL;
}

static PyObject *call_get_target(Call *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(job_target(self->call.opaque, 0));
}

static void call_dealloc(Call *self)
{
    call_close(self);
    instance_free((PyObject *)self);
}

static PyMethodDef methods[] = {
    METHOD("next", call_next, METH_O, NULL),
    METHOD("close", call_close_method, METH_NOARGS, NULL),
    {0},
};

static PyGetSetDef properties[] = {{"target", (getter)call_get_target, NULL, NULL, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods}, {Py_tp_getset, properties}, {Py_tp_dealloc, call_dealloc}, {0}};

PyType_Spec call_spec = TYPE_SPEC("Call", Call, slots);
