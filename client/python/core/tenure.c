/*
 * An exception from a signal handler can strike between any two steps of Python code. So being
 * chosen to initialise comes with a tenure, whose end fails the attempt if it is still under way.
 */
#include "client/python/core/core.h"

#include "shm/once.h"

typedef struct {
    PyObject head;
    Object *target;
    uint64_t state; /* of the once or buffer while the attempt runs */
    unsigned lineage;
} Tenure;

static uint64_t state_of(const struct handle *handle)
{
    struct once_cell *cell = handle->cell;
    return atomic_load(&cell->object.state);
}

static void attempt_drop(Object *target, uint64_t state)
{
    struct resource *resource = target->resource;
    struct handle *handle = resource->pointer;

    if (state_of(handle) != state)
        return;
    if (handle_check(handle) < 0) {
        handle_spare(handle, false);
        return;
    }
    resource->uses++;
    CALL_UNBOUND((handle->kind != KIND_ONCE && !handle_spans_hosts(handle)
                      ? shmsync_buffer_fail(resource->pointer)
                      : shmsync_once_fail(resource->pointer),
                  0));
    resource_drop(resource);
}

PyObject *tenure_new(Object *target, PyObject *Py_UNUSED(unused))
{
    if (!object_reopen(target))
        return NULL;

    uint64_t state = state_of(target->resource->pointer);
    Tenure *tenure = (Tenure *)PyType_GenericAlloc(tenure_type, 0);
    if (!tenure) {
        attempt_drop(target, state);
        return NULL;
    }
    tenure->target = (Object *)Py_NewRef((PyObject *)target);
    tenure->state = state;
    tenure->lineage = lineage;
    return (PyObject *)tenure;
}

PyObject *attempt_is_owned(Object *target, PyObject *Py_UNUSED(unused))
{
    const struct handle *handle = object_is_open(target) ? target->resource->pointer : NULL;
    uint64_t state = handle ? state_of(handle) : 0;
    return PyBool_FromLong(handle && once_owner(state) == handle->ref &&
                           once_phase(state) != ONCE_READY);
}

PyObject *tenure_if_chosen(Object *target, int result)
{
    if (result <= 0)
        return none_unless_failed(result);

    PyObject *tenure = tenure_new(target, NULL);
    return tenure ? Py_BuildValue("NN", tenure, fault_if_owner_died(result)) : NULL;
}

static void tenure_dealloc(Tenure *self)
{
    if (self->target && self->lineage == lineage && object_is_open(self->target))
        attempt_drop(self->target, self->state);
    Py_XDECREF((PyObject *)self->target);
    instance_free((PyObject *)self);
}

static PyObject *tenure_get_number(Tenure *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(once_attempt(self->state));
}

static PyGetSetDef properties[] = {{"number", (getter)tenure_get_number, NULL, NULL, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_getset, properties}, {Py_tp_dealloc, tenure_dealloc}, {0}};

PyType_Spec tenure_spec = TYPE_SPEC("Tenure", Tenure, slots);
