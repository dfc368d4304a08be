#include "client/python/core/core.h"

/* The resource is a reference that outlasts the membership, so a detach can overlap other calls. */
static void space_drop_reference(void *space)
{
    space_release_or_free(space);
}

static int64_t option_of(PyObject *seconds, int64_t ns)
{
    if (seconds == Py_None)
        return 0;
    return ns ? ns : SHMSYNC_NONE;
}

static PyObject *space_attach(Object *self, PyObject *args)
{
    static char *daemon;
    struct binding binding = python_binding;
    shmsync_options options = {0};
    const char *name;
    const char *program;
    PyObject *dir;
    PyObject *spin;
    PyObject *timeout;
    int64_t spin_ns;
    int64_t timeout_ns;

    if (!PyArg_ParseTuple(args, "zOsIOOyO&", &name, &dir, &options.label, &options.flags, &spin,
                          &timeout, &program, timeout_convert, &binding.linger) ||
        !timeout_convert(spin, &spin_ns) || !timeout_convert(timeout, &timeout_ns) ||
        (dir != Py_None && !PyArg_Parse(dir, "y", &options.dir)))
        return NULL;
    if (program[0] && !daemon && !(daemon = strdup(program)))
        return PyErr_NoMemory();
    binding.daemon = program[0] ? daemon : NULL;
    options.spin_ns = option_of(spin, spin_ns);
    options.connect_timeout_ns = option_of(timeout, timeout_ns);

    shmsync_space *space = NULL;
    if (CALL_UNBOUND(binding_attach(&binding, name, &options, &space)) < 0)
        return NULL;

    PyObject *place = Py_BuildValue("syNIi", space->name, space->link.dir,
                                    PyBool_FromLong(space->link.dir_is_default),
                                    space->catalog->owner, space->lock_fd);
    space_retain(space);
    if (!object_adopt(self, space, space_drop_reference)) {
        shmsync_detach(space);
        Py_XDECREF(place);
        return NULL;
    }
    space_release_or_free(space);
    exit_track(self->resource);
    object_pin(self, true);
    return place;
}

/* With a reason it abandons the space, and with None it detaches. */
static PyObject *space_leave(Object *self, PyObject *reason)
{
    const char *text = NULL;
    if (reason != Py_None && !PyArg_Parse(reason, "y", &text))
        return NULL;

    struct resource *resource = object_is_open(self) ? self->resource : NULL;
    PyObject *result = object_close(self, NULL);
    if (resource) {
        shmsync_space *space = resource->pointer;
        resource->uses++;
        space_retain(space);
        CALL_UNBOUND((text ? shmsync_abandon(space, text) : shmsync_detach(space), 0));
        resource->uses--;
        if (!atomic_load(&space->gpu))
            exit_untrack(resource);
    }
    return result;
}

/* Detaches, and attaches again at its next use. */
static PyObject *space_leave_for_now(Object *self, PyObject *Py_UNUSED(unused))
{
    PyObject *result = space_leave(self, Py_None);
    self->closed = false;
    return result;
}

static PyObject *space_report_failure(Object *self, PyObject *args)
{
    const char *reason;
    unsigned status;

    if (!PyArg_ParseTuple(args, "yI", &reason, &status))
        return NULL;
    return none_unless_failed(CALL_BLOCKING(
        self, (binding_report_failure(pointer, reason[0] ? reason : NULL, status), 0)));
}

static PyObject *space_abort(Object *self, PyObject *args)
{
    const char *reason;
    if (!PyArg_ParseTuple(args, "y", &reason))
        return NULL;
    return none_unless_failed(CALL_BLOCKING(self, shmsync_abort(pointer, reason)));
}

static PyObject *space_unlink(Object *self, PyObject *args)
{
    const char *name;
    if (!PyArg_ParseTuple(args, "s", &name))
        return NULL;
    return none_unless_failed(CALL_BLOCKING(self, shmsync_unlink(pointer, name)));
}

static PyObject *space_expect(Object *self, PyObject *args)
{
    const char *label;
    int pid;
    int any_label;

    if (!PyArg_ParseTuple(args, "sip", &label, &pid, &any_label))
        return NULL;
    return none_unless_failed(CALL_BLOCKING(
        self, (any_label ? binding_expect_process : shmsync_expect)(pointer, label, pid)));
}

static PyObject *space_get_member_id(Object *self, void *Py_UNUSED(closure))
{
    uint64_t id = 0;
    int result = CALL(self, shmsync_member_id(pointer, &id));
    return count_unless_failed(result, id);
}

static PyObject *space_get_address(Object *self, void *Py_UNUSED(closure))
{
    return PyLong_FromVoidPtr(object_is_open(self) ? self->resource->pointer : NULL);
}

static PyObject *space_check_method(Object *self, PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL(self, shmsync_check(pointer)));
}

static PyObject *space_wait_ended(Object *self, PyObject *seconds)
{
    int64_t timeout;
    return timeout_convert(seconds, &timeout)
               ? none_unless_failed(CALL_BLOCKING(self, shmsync_wait_ended(pointer, timeout)))
               : NULL;
}

static PyObject *space_exit_with(Object *self, PyObject *seconds)
{
    int64_t grace;
    return timeout_convert(seconds, &grace)
               ? none_unless_failed(CALL(self, shmsync_exit_with_space(pointer, grace)))
               : NULL;
}

/* `labels` is a tuple of bytes. */
static PyObject *space_begin_doing(Object *self, PyObject *args)
{
    const char *what;
    PyObject *labels;
    unsigned task;
    uint64_t span = 0;

    if (!PyArg_ParseTuple(args, "yO!I", &what, &PyTuple_Type, &labels, &task))
        return NULL;
    AUTO_FREE const char **peers = calloc((size_t)PyTuple_Size(labels) + 1, sizeof(*peers));
    if (!peers)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyTuple_Size(labels); i++) {
        if (!(peers[i] = PyBytes_AsString(PyTuple_GetItem(labels, i))))
            return NULL;
    }
    if (CALL(self, binding_doing_begin(pointer, what, peers, task, &span)) < 0)
        return NULL;
    const shmsync_space *space = self->resource->pointer;
    return Py_BuildValue("KK", (unsigned long long)space->member, (unsigned long long)span);
}

/* After a fork or a detach the object may be another member, to which the span means nothing. */
static PyObject *space_end_doing(Object *self, PyObject *args)
{
    unsigned long long member;
    unsigned long long span;

    if (!PyArg_ParseTuple(args, "KK", &member, &span))
        return NULL;
    if (object_is_open(self) && ((shmsync_space *)self->resource->pointer)->member == member)
        shmsync_doing_end(self->resource->pointer, span);
    Py_RETURN_NONE;
}

static PyObject *space_cancel(Object *self, PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL(self, shmsync_cancel(pointer)));
}

static PyObject *space_cancel_clear(Object *self, PyObject *Py_UNUSED(unused))
{
    return none_unless_failed(CALL(self, shmsync_cancel_clear(pointer)));
}

/* The caller frees `*members`, also after a failure. */
static int members_list(shmsync_space *space, shmsync_member **members, size_t *count)
{
    int result;

    for (size_t room = 0;
         (result = shmsync_members(space, *members, room, count)) == SHMSYNC_ERANGE;) {
        free(*members);
        room = 2 * *count;
        *members = calloc(room, sizeof(**members));
        if (!*members)
            return FAIL_ERRNO(ENOMEM, "cannot list the members");
    }
    return result;
}

static PyObject *space_members(Object *self, PyObject *Py_UNUSED(unused))
{
    AUTO_FREE shmsync_member *members = NULL;
    size_t count = 0;

    if (CALL(self, members_list(pointer, &members, &count)) < 0)
        return NULL;
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && members && i < count; i++) {
        PyObject *member = member_new(&members[i]);
        if (!member || PyList_SetItem(list, (Py_ssize_t)i, member) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyMethodDef methods[] = {
    METHOD("_attach", space_attach, METH_VARARGS, NULL),
    METHOD("_leave", space_leave, METH_O, NULL),
    METHOD("_leave_for_now", space_leave_for_now, METH_NOARGS, NULL),
    METHOD("_report_failure", space_report_failure, METH_VARARGS, NULL),
    METHOD("_abort", space_abort, METH_VARARGS, NULL),
    METHOD("_unlink", space_unlink, METH_VARARGS, NULL),
    METHOD("_expect", space_expect, METH_VARARGS, NULL),
    METHOD("_wait_ended", space_wait_ended, METH_O, NULL),
    METHOD("_exit_with_space", space_exit_with, METH_O, NULL),
    METHOD("_begin_doing", space_begin_doing, METH_VARARGS, NULL),
    METHOD("_end_doing", space_end_doing, METH_VARARGS, NULL),
    METHOD("_members", space_members, METH_NOARGS, NULL),
    METHOD("check", space_check_method, METH_NOARGS,
           "check($self)\n--\n\nRaise the fault that ended the space, if it has ended."),
    METHOD("cancel", space_cancel, METH_NOARGS,
           "cancel($self)\n--\n\n"
           "Fail this member's waits, present and future, with CancelledError."),
    METHOD("cancel_clear", space_cancel_clear, METH_NOARGS,
           "cancel_clear($self)\n--\n\nLet new waits work again."),
    {0},
};

static PyGetSetDef properties[] = {
    {"member_id", (getter)space_get_member_id, NULL, "The `Member.id` of this member.", NULL},
    {"_address", (getter)space_get_address, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};

PyType_Spec space_spec = TYPE_SPEC("Space", Object, slots);
