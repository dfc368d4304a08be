/* A job that this process has taken. Its message is copied at once, and unpickled when used. */
#include "client/python/core/message.h"

typedef struct Job {
    PyObject head;
    shmsync_job job;
    Object *owner;
    struct resource *queue; /* NULL once it is over */
    PyObject *message;
    PyObject *owner_died;
    uint8_t form; /* FORM_BYTES once the message is loaded */
    bool entered;
    bool busy;
    bool kept; /* see job_settle() */
    unsigned long thread;
    LIST_ENTRY(Job) link;
} Job;

static PyTypeObject *job_class;
static LIST_HEAD(, Job) unfinished;

/* Finishes what a JoinableQueue's get() gave, after a detach too. Only a death passes that on. */
static void job_settle(Job *self)
{
    shmsync_queue *queue = self->job.queue;
    uint64_t *slot = &self->job.opaque[OPAQUE_SLOT];

    if (self->kept && *slot && self->queue->lineage == lineage &&
        !atomic_load(&queue->handle.space->abandoned)) {
        queue_answer(&queue->view, slot_at(queue, *slot), JOB_FINISHED, 0);
        queue_ask_trim(queue, true);
        *slot = 0;
    }
}

static void on_process_exit(int status, void *Py_UNUSED(unused))
{
    LIST_EACH_SAFE(job, &unfinished, link) {
        if (status == 0)
            job_settle(job);
    }
}

PyObject *job_class_set(PyObject *Py_UNUSED(module), PyObject *type)
{
    on_exit(on_process_exit, NULL);
    job_class = (PyTypeObject *)Py_NewRef(type);
    Py_RETURN_NONE;
}

/* If the library has not ended the job, as after a detach, another worker gets it. */
static void job_let_go(Job *self)
{
    struct resource *queue = self->queue;

    if (!queue || self->busy)
        return;
    if (self->job.opaque[OPAQUE_SLOT]) {
        job_settle(self);
        job_give_back(&self->job);
    }
    self->queue = NULL;
    LIST_REMOVE(self, link);
    resource_drop(queue);
}

void jobs_give_back(struct resource *queue)
{
    LIST_EACH_SAFE(job, &unfinished, link) {
        if (job->queue == queue &&
            (job->kept || (!job->entered && job->thread == PyThread_get_thread_ident())))
            job_let_go(job);
    }
}

PyObject *job_new(Object *owner, struct resource *queue, shmsync_job *job)
{
    Job *self = (Job *)PyType_GenericAlloc(job_class, 0);
    if (!self) {
        job_give_back(job);
        resource_drop(queue);
        return NULL;
    }

    self->job = *job;
    self->owner = (Object *)Py_NewRef((PyObject *)owner);
    self->queue = queue;
    self->form = (uint8_t)job->opaque[OPAQUE_FORM];
    self->thread = PyThread_get_thread_ident();
    self->busy = true;
    LIST_INSERT_HEAD(&unfinished, self, link);
    self->owner_died =
        fault_if_owner_died(job->opaque[OPAQUE_BLAME] ? shmsync_job_owner_died(job) : 0);
    self->message = self->owner_died ? message_copy(job->message, self->form) : NULL;
    self->busy = false;
    if (LIKELY(self->message))
        return (PyObject *)self;
    job_let_go(self);
    Py_DECREF(self);
    return NULL;
}

/* ---- Answering ---- */

static bool job_check(const Job *self)
{
    if (UNLIKELY(self->busy))
        raise_last_error(FAIL(SHMSYNC_EBUSY, "another thread is answering job %lu", self->job.id));
    else if (UNLIKELY(!self->queue))
        raise_last_error(
            FAIL(SHMSYNC_EPERM, "job %lu is over, and no longer this worker's", self->job.id));
    return self->queue && !self->busy;
}

static int packed_send(shmsync_job *job, const struct packed *packed, bool last, int64_t timeout)
{
    void *data;

    packed_prepare(packed);
    int result = job_reserve(job, packed->size, timeout, &data);
    if (UNLIKELY(result < 0 || !data))
        return result == 0 && last ? shmsync_job_finish(job) : result;
    packed_write(packed, data);
    return job_commit(job, packed->size, packed->form, last);
}

static PyObject *job_answer(Job *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                            bool last)
{
    struct packed packed;
    PyObject *message;
    int64_t timeout;
    int result = -1;

    if (!message_parse(args, count, keywords, &message, &timeout))
        return NULL;
    if (must_use_hub(timeout))
        return method_in_hub((PyObject *)self, last ? "_reply" : "_send", message, timeout);
    if (!message_pack(message, &packed))
        return NULL;
    if (job_check(self)) {
        self->busy = true;
        result = CALL_ON(self->queue, packed_send(&self->job, &packed, last, timeout));
        self->busy = false;
    }
    packed_free(&packed);
    if (result == 0 && last)
        job_let_go(self);
    return none_unless_failed(result);
}

static PyObject *job_send(Job *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    return job_answer(self, args, count, keywords, false);
}

static PyObject *job_reply(Job *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    return job_answer(self, args, count, keywords, true);
}

/* Fails it with the bytes of a text, or finishes it after None. */
static PyObject *job_end(Job *self, PyObject *text)
{
    const char *bytes = text == Py_None ? "" : PyBytes_AsString(text);
    if (!bytes || !job_check(self))
        return NULL;

    int result = CALL_ON(self->queue, text == Py_None ? shmsync_job_finish(&self->job)
                                                      : shmsync_job_fail(&self->job, bytes));
    job_let_go(self);
    return none_unless_failed(result);
}

static PyObject *job_give_back_method(Job *self, PyObject *Py_UNUSED(unused))
{
    job_let_go(self);
    Py_RETURN_NONE;
}

static PyObject *job_retry_method(Job *self, PyObject *Py_UNUSED(unused))
{
    bool retried = self->queue && !self->busy && job_retry(&self->job);
    if (retried)
        job_let_go(self);
    return PyBool_FromLong(retried);
}

static PyObject *job_keep(Job *self, PyObject *Py_UNUSED(unused))
{
    self->kept = true;
    Py_RETURN_NONE;
}

static PyObject *job_enter(Job *self, PyObject *Py_UNUSED(unused))
{
    self->entered = true;
    return Py_NewRef((PyObject *)self);
}

static PyObject *job_exit(Job *self, PyObject *const *args, Py_ssize_t count)
{
    if (!self->queue || self->busy)
        Py_RETURN_NONE;
    if (count == 3 && args[1] != Py_None)
        return PyObject_CallMethod((PyObject *)self, "_fail_with", "(O)", args[1]);
    shmsync_job_finish(&self->job);
    job_let_go(self);
    Py_RETURN_NONE;
}

static PyObject *job_target_method(Job *self, PyObject *number)
{
    uint64_t size;
    return count_convert(number, &size) && job_check(self)
               ? PyLong_FromUnsignedLongLong(job_target(self->job.opaque, size))
               : NULL;
}

/*
 * The job of a member that has failed is left to be tried again. So is one that the interpreter's
 * end drops: the exit status will say whether that was an attempt.
 */
static void job_dealloc(Job *self)
{
    if (self->queue && !Py_IsInitialized())
        self->job.opaque[OPAQUE_SLOT] = 0;
    else if (self->queue && self->queue->lineage == lineage &&
             !atomic_load(&self->job.queue->handle.space->abandoned))
        shmsync_job_fail(&self->job, "the worker dropped it; take each job in a `with` block");
    job_let_go(self);
    Py_XDECREF(self->message);
    Py_XDECREF(self->owner_died);
    Py_XDECREF((PyObject *)self->owner);
    instance_free((PyObject *)self);
}

/* ---- Properties ---- */

static PyObject *or_none(PyObject *object)
{
    return Py_NewRef(object ? object : Py_None);
}

static PyObject *job_get_message(Job *self, void *Py_UNUSED(closure))
{
    if (LIKELY(self->form == FORM_BYTES))
        return or_none(self->message);

    PyObject *message = message_load(Py_NewRef(self->message), self->form);
    if (message && self->form != FORM_BYTES) { /* unless another thread has loaded it meanwhile */
        PyObject *copy = self->message;
        self->message = Py_NewRef(message);
        self->form = FORM_BYTES;
        Py_DECREF(copy);
    }
    return message;
}

static PyObject *job_get_id(Job *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(self->job.id);
}

static PyObject *job_get_attempt(Job *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLong(self->job.attempt);
}

static PyObject *job_get_owner_died(Job *self, void *Py_UNUSED(closure))
{
    return or_none(self->owner_died);
}

static PyObject *job_get_cancelled(Job *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(self->queue && shmsync_job_cancelled(&self->job) > 0);
}

static PyObject *job_get_done(Job *self, void *Py_UNUSED(closure))
{
    return PyBool_FromLong(!self->queue);
}

static PyObject *job_get_queue(Job *self, void *Py_UNUSED(closure))
{
    return or_none((PyObject *)self->owner);
}

static PyMethodDef methods[] = {
    METHOD("send", job_send, BY_KEYWORD,
           "send($self, message, timeout=None)\n--\n\n"
           "Send a part of the reply. After that the job cannot be tried again."),
    METHOD("reply", job_reply, BY_KEYWORD,
           "reply($self, message, timeout=None)\n--\n\nSend the reply, which ends the job."),
    METHOD("__enter__", job_enter, METH_NOARGS, NULL),
    METHOD("__exit__", job_exit, METH_FASTCALL, NULL),
    METHOD("_end", job_end, METH_O, NULL),
    METHOD("_give_back", job_give_back_method, METH_NOARGS, NULL),
    METHOD("_retry", job_retry_method, METH_NOARGS, NULL),
    METHOD("_keep", job_keep, METH_NOARGS, NULL),
    METHOD("_target", job_target_method, METH_O, NULL),
    {0},
};

static PyGetSetDef properties[] = {
    {"message", (getter)job_get_message, NULL, "What the caller sent.", NULL},
    {"id", (getter)job_get_id, NULL, "Its number in the queue, as in `shmsync status`.", NULL},
    {"attempt", (getter)job_get_attempt, NULL,
     "1, and 1 more for each time that it was tried before.", NULL},
    {"owner_died", (getter)job_get_owner_died, NULL, "The last of those deaths, or None.", NULL},
    {"cancelled", (getter)job_get_cancelled, NULL, "Whether its caller has given up or died.",
     NULL},
    {"done", (getter)job_get_done, NULL, "Whether it is over, and no longer this worker's.", NULL},
    {"_queue", (getter)job_get_queue, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods}, {Py_tp_getset, properties}, {Py_tp_dealloc, job_dealloc}, {0}};

PyType_Spec job_spec = TYPE_SPEC("Job", Job, slots);
