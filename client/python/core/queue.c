#include "client/python/core/message.h"

/* ---- Sending ---- */

static int packed_send(shmsync_queue *queue, const struct packed *packed, int64_t timeout,
                       shmsync_call *call, uint64_t flags)
{
    int64_t deadline = queue->depth ? deadline_of(timeout) : 0;
    int result;
    void *data;

    packed_prepare(packed);
    while ((result = shmsync_queue_reserve(queue, packed->size, timeout, call, &data)) == 0) {
        packed_write(packed, data);
        if (LIKELY((result = call_send(call, packed->size, packed->form, flags)) == 0))
            break;
        shmsync_call_close(call);
        if (result != WAIT_PENDING)
            break;
        timeout = time_left(deadline);
    }
    return result;
}

/* Returns a use of the queue, or NULL with an exception. */
static struct resource *message_send(Object *self, PyObject *message, int64_t timeout,
                                     shmsync_call *started, uint64_t flags)
{
    struct packed packed;

    if (!message_pack(message, &packed))
        return NULL;
    struct resource *queue = object_use(self);
    if (queue &&
        CALL_ON(queue, packed_send(queue->pointer, &packed, timeout, started, flags)) < 0) {
        resource_drop(queue);
        queue = NULL;
    }
    packed_free(&packed);
    return queue;
}

static PyObject *queue_put(Object *self, PyObject *const *args, Py_ssize_t count,
                           PyObject *keywords)
{
    shmsync_call started;
    PyObject *message;
    int64_t timeout;

    if (!message_parse(args, count, keywords, &message, &timeout))
        return NULL;
    if (must_use_hub(timeout))
        return method_in_hub((PyObject *)self, "_put", message, timeout);
    struct resource *queue = message_send(self, message, timeout, &started, 0);
    resource_drop(queue);
    return none_unless_failed(queue ? 0 : -1);
}

static PyObject *queue_start(Object *self, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords)
{
    shmsync_call started;
    PyObject *message;
    int64_t timeout;

    if (!message_parse(args, count, keywords, &message, &timeout))
        return NULL;
    struct resource *queue = message_send(self, message, timeout, &started, JOB_CALLED);
    return queue ? call_new(queue, &started) : NULL;
}

static PyObject *queue_call(Object *self, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords)
{
    shmsync_call started;
    PyObject *message;
    int64_t timeout;
    int result;

    if (!message_parse(args, count, keywords, &message, &timeout))
        return NULL;
    if (must_use_hub(timeout))
        return method_in_hub((PyObject *)self, "_call", message, timeout);
    int64_t deadline = deadline_of(timeout);
    struct resource *queue = message_send(self, message, timeout, &started, JOB_CALLED);
    if (!queue)
        return NULL;

    PyObject *reply = call_read(queue, &started, time_left(deadline), &result);
    shmsync_call_close(&started);
    resource_drop(queue);
    if (LIKELY(!reply || result != SHMSYNC_PART))
        return reply;
    Py_DECREF(reply);
    return PyObject_CallMethod((PyObject *)self, "_refuse_parts", NULL);
}

/* Returns a call that holds a slot if one is free, and is never sent. */
static PyObject *queue_hold_slot(Object *self, PyObject *Py_UNUSED(unused))
{
    struct resource *resource = object_use(self);
    if (!resource)
        return NULL;

    shmsync_queue *queue = resource->pointer;
    struct slot *slot = queue_find_free(&queue->view, queue->handle.ref);
    shmsync_call held = {.queue = queue,
                         .opaque[OPAQUE_SLOT] = slot ? slot_number(&queue->view, slot) + 1 : 0};
    return call_new(resource, &held);
}

/* ---- Taking ---- */

static PyObject *queue_take(Object *self, PyObject *const *args, Py_ssize_t count,
                            PyObject *keywords)
{
    shmsync_job job;
    int64_t timeout;

    if (!timeout_parse(args, count, keywords, &timeout))
        return NULL;
    if (must_use_hub(timeout))
        return method_in_hub((PyObject *)self, "_take", NULL, timeout);
    struct resource *queue = object_use(self);
    if (queue && CALL_ON(queue, shmsync_queue_take(queue->pointer, timeout, &job)) >= 0)
        return job_new(self, queue, &job);
    resource_drop(queue);
    return NULL;
}

static PyObject *queue_get(Object *self, PyObject *const *args, Py_ssize_t count,
                           PyObject *keywords)
{
    shmsync_job job = {0};
    PyObject *copy = NULL;
    int64_t timeout;

    if (!timeout_parse(args, count, keywords, &timeout))
        return NULL;
    if (must_use_hub(timeout))
        return method_in_hub((PyObject *)self, "_get", NULL, timeout);
    struct resource *queue = object_use(self);
    if (queue && CALL_ON(queue, shmsync_queue_take(queue->pointer, timeout, &job)) >= 0) {
        copy = message_copy(job.message, (uint8_t)job.opaque[OPAQUE_FORM]);
        if (UNLIKELY(!copy || CALL_ON(queue, shmsync_job_finish(&job)) < 0)) {
            job_give_back(&job);
            Py_CLEAR(copy);
        }
    }
    resource_drop(queue);
    return message_load(copy, (uint8_t)job.opaque[OPAQUE_FORM]);
}

/* ---- The rest ---- */

static int goal_wait(shmsync_queue *queue, unsigned goal, size_t size, int64_t timeout)
{
    if (goal == GOAL_EMPTY)
        return queue_wait_empty(queue, timeout);
    return goal == GOAL_JOB ? shmsync_queue_poll_job(queue, timeout)
                            : shmsync_queue_poll_room(queue, size, timeout);
}

/* Runs the blocking form of the wait for `goal`. */
static PyObject *queue_wait(Object *self, PyObject *args)
{
    unsigned goal;
    uint64_t size;
    int64_t timeout;

    if (!PyArg_ParseTuple(args, "IO&O&", &goal, count_convert, &size, timeout_convert, &timeout))
        return NULL;
    int result = greenlet_wait(self, goal, size, &timeout, NULL);
    if (result == WAIT_PENDING)
        result = CALL(self, goal_wait(pointer, goal, size, timeout));
    return none_unless_failed(result);
}

/* Follows the open. Returns the handle's reference, and the queue's slots. */
static PyObject *queue_set_up(Object *self, PyObject *args)
{
    int64_t grace;
    unsigned depth;

    if (!PyArg_ParseTuple(args, "O&I", timeout_convert, &grace, &depth) || !object_reopen(self))
        return NULL;
    shmsync_queue *queue = self->resource->pointer;
    queue->grace = grace;
    queue->depth = depth;
    return Py_BuildValue("II", queue->handle.ref, queue->view.slots);
}

static PyObject *queue_qsize(Object *self, PyObject *Py_UNUSED(unused))
{
    int result = CALL(self, handle_check(pointer)
                                ?: (int)queue_count_waiting(&((shmsync_queue *)pointer)->view));
    return count_unless_failed(result, (uint64_t)result);
}

static PyObject *queue_close(Object *self, PyObject *unused)
{
    if (object_is_open(self)) {
        calls_close(self->resource);
        jobs_give_back(self->resource);
    }
    return handle_close_at_once(self, unused);
}

static PyMethodDef methods[] = {
    METHOD("put", queue_put, BY_KEYWORD,
           "put($self, message, timeout=None)\n--\n\n"
           "Send a job that wants no reply. Wait only while the queue is full."),
    METHOD(
        "call", queue_call, BY_KEYWORD,
        "call($self, message, timeout=None)\n--\n\n"
        "Send a job and return its reply, or None if it has none. Any exception cancels the job."),
    METHOD("take", queue_take, BY_KEYWORD,
           "take($self, timeout=None)\n--\n\nReturn the oldest Job, for a `with` block."),
    METHOD("get", queue_get, BY_KEYWORD,
           "get($self, timeout=None)\n--\n\n"
           "Take a job, finish it and return its message. A death after that loses the job."),
    METHOD("qsize", queue_qsize, METH_NOARGS,
           "qsize($self)\n--\n\nReturn how many jobs wait for a worker."),
    METHOD("_start_call", queue_start, BY_KEYWORD, NULL),
    METHOD("_hold_slot", queue_hold_slot, METH_NOARGS, NULL),
    METHOD("_wait", queue_wait, METH_VARARGS, NULL),
    METHOD("_set_up", queue_set_up, METH_VARARGS, NULL),
    METHOD("_cancel", handle_cancel_method, METH_O, NULL),
    METHOD("_close", queue_close, METH_NOARGS, NULL),
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};

PyType_Spec queue_spec = TYPE_SPEC("Queue", Object, slots);
