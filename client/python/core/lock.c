#include "client/python/core/lock.h"

#include <string.h>

#include "shm/lock.h"

#define CODE_IS_GENERATOR 0x20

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

static bool is_generator(PyFrameObject *frame)
{
    static PyObject *last_code;
    static bool last_answer;
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    PyObject *earlier = last_code;

    if (code != earlier) {
        PyObject *flags = PyObject_GetAttrString(code, "co_flags");
        last_answer = flags && (PyLong_AsLong(flags) & CODE_IS_GENERATOR);
        Py_XDECREF(flags);
        PyErr_Clear();
    }
    last_code = code;
    Py_XDECREF(earlier);
    return last_answer;
}

/* Takes `fault`, which may be NULL. A permit of a lock that was closed meanwhile is gone again. */
static bool lock_record(Lock *self, uint32_t permit, bool in_block, PyObject *fault)
{
    PyObject *earlier = self->owner_died;

    self->owner_died = fault;
    Py_XDECREF(earlier);
    if (UNLIKELY(self->object.closed))
        return object_reopen(&self->object);

    PyFrameObject *frame = in_block || self->permits > 1 ? PyEval_GetFrame() : NULL;
    struct held held = {permit, in_block, frame && is_generator(frame), pthread_self(), frame};
    if (self->held_count < self->permits)
        self->held[self->held_count++] = held;
    object_pin(&self->object, true);
    return true;
}

static COLD bool deadlock_is_refused(Lock *self, bool in_block)
{
    PyObject *result =
        PyObject_CallMethod((PyObject *)self, "_refuse_deadlock", "N", PyBool_FromLong(in_block));
    Py_XDECREF(result);
    return !result;
}

/* A try never calls back, so it needs none of what a CALL sets up. */
static ALWAYS_INLINE int permit_try(Lock *self, uint32_t *permit)
{
    return object_is_open(&self->object)
               ? shmsync_lock_acquire(self->object.resource->pointer, 0, permit)
               : SHMSYNC_ECLOSED;
}

/* The rest of lock_take(), after a try whose result was `taken`. */
static int lock_take_after(Lock *self, int taken, struct terms terms, uint32_t *permit)
{
    if (UNLIKELY(taken < 0)) {
        if (taken == SHMSYNC_ETIMEDOUT && terms.timeout == NEVER &&
            deadlock_is_refused(self, terms.in_block))
            return SHMSYNC_EDEADLK;
        int result = taken = greenlet_wait(&self->object, GOAL_PERMIT, 0, &terms.timeout, permit);
        if (result == WAIT_PENDING)
            result = CALL(self, (taken = shmsync_lock_acquire(pointer, terms.timeout, permit),
                                 terms.quiet && taken == SHMSYNC_ETIMEDOUT ? 0 : taken));
        if (result < 0 || taken < 0)
            return result;
    }

    PyObject *fault = UNLIKELY(taken == SHMSYNC_OWNER_DIED) ? fault_if_owner_died(taken) : NULL;
    if (UNLIKELY(taken == SHMSYNC_OWNER_DIED && !fault)) {
        if (object_is_open(&self->object))
            binding_return_permit(self->object.resource->pointer, *permit);
        return SHMSYNC_ENOMEM;
    }
    return lock_record(self, *permit, terms.in_block, fault) ? 1 : SHMSYNC_ECLOSED;
}

int lock_take(Lock *self, struct terms terms, uint32_t *permit)
{
    return lock_take_after(self, permit_try(self, permit), terms, permit);
}

static PyObject *bool_unless_failed(int result)
{
    return result < 0 ? NULL : PyBool_FromLong(result);
}

static NOINLINE PyObject *lock_acquire_with(Lock *self, PyObject *const *args, Py_ssize_t count,
                                            PyObject *keywords)
{
    static const char *const names[] = {"block", "timeout", "blocking", NULL};
    PyObject *given[] = {Py_True, Py_None, Py_True};
    int64_t timeout;
    uint32_t permit;

    if (!arguments_sort(args, count, keywords, names, 0, given) ||
        !acquire_timeout_convert(given[1], &timeout))
        return NULL;
    int block = PyObject_IsTrue(given[0]);
    if (block > 0)
        block = PyObject_IsTrue(given[2]);
    if (block < 0)
        return NULL;
    return bool_unless_failed(
        lock_take(self, (struct terms){.timeout = block ? timeout : 0, .quiet = true}, &permit));
}

/* A free mutex with no news takes the short way, which is what lock_record() would do for it. */
static PyObject *lock_acquire(Lock *self, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords)
{
    if (UNLIKELY(count || keywords || self->permits != 1))
        return lock_acquire_with(self, args, count, keywords);

    int taken = permit_try(self, NULL);
    if (UNLIKELY(taken != 0 || self->owner_died)) {
        struct terms terms = {.timeout = SHMSYNC_FOREVER};
        return bool_unless_failed(lock_take_after(self, taken, terms, &(uint32_t){0}));
    }

    self->held[0] = (struct held){.thread = pthread_self()};
    self->held_count = 1;
    object_pin(&self->object, true);
    Py_RETURN_TRUE;
}

static PyObject *lock_enter(Lock *self, PyObject *Py_UNUSED(unused))
{
    uint32_t permit = 0;
    int result =
        lock_take(self, (struct terms){.timeout = SHMSYNC_FOREVER, .in_block = true}, &permit);
    return count_unless_failed(result, permit);
}

/* Takes a permit if one is free, and returns it with its fault, or None. */
static PyObject *lock_try(Lock *self, PyObject *args)
{
    uint32_t permit = 0;
    int quiet;
    int in_block;

    if (!PyArg_ParseTuple(args, "pp", &quiet, &in_block))
        return NULL;
    int result = lock_take(self, (struct terms){0, quiet, in_block}, &permit);
    if (result <= 0)
        return none_unless_failed(result);
    return Py_BuildValue("IO", permit, self->owner_died ? self->owner_died : Py_None);
}

static PyObject *lock_record_method(Lock *self, PyObject *args)
{
    unsigned permit;
    PyObject *fault;
    int in_block;

    if (!PyArg_ParseTuple(args, "IOp", &permit, &fault, &in_block) ||
        !lock_record(self, permit, in_block, fault == Py_None ? NULL : Py_NewRef(fault)))
        return NULL;
    Py_RETURN_NONE;
}

/* The place in `held` of the permit, or else of the latest of this frame, this thread or any. */
static size_t held_find(const Lock *self, const uint64_t *permit)
{
    if (!permit && self->held_count <= 1)
        return 0;

    pthread_t thread = pthread_self();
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

/* Forgets the permit at that place, and returns it. */
static ALWAYS_INLINE uint32_t held_remove(Lock *self, size_t place)
{
    uint32_t permit = self->held[place].permit;

    if (place < --self->held_count)
        memmove(&self->held[place], &self->held[place + 1],
                (self->held_count - place) * sizeof(*self->held));
    object_pin(&self->object, self->held_count);
    return permit;
}

/* Frees a permit that a detach has spared. */
static void spared_release(struct handle *handle, uint32_t permit, uint64_t blame)
{
    lock_pass(handle->cell, permit, handle->ref, blame);
    handle_wake(handle);
    lock_pass_wake_on(handle->cell, handle->size);
}

static COLD PyObject *release_failed(Lock *self, uint32_t permit, int result)
{
    struct handle *handle = self->object.resource->pointer;

    if (!atomic_load(&handle->spared))
        return none_unless_failed(raise_last_error(result));
    spared_release(handle, permit, 0);
    return self->held_count || self->object.resource->uses > 1 ? Py_NewRef(Py_None)
                                                               : object_close(&self->object, NULL);
}

static ALWAYS_INLINE PyObject *permit_release(Lock *self, size_t place)
{
    uint32_t permit = held_remove(self, place);
    int result = shmsync_lock_release(self->object.resource->pointer, permit);
    if (UNLIKELY(result < 0))
        return release_failed(self, permit, result);
    Py_RETURN_NONE;
}

static NOINLINE PyObject *permit_find_and_release(Lock *self, const uint64_t *wanted)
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

    return permit_release(self, place);
}

PyObject *lock_give_back(Lock *self, const uint64_t *wanted)
{
    if (LIKELY(!wanted && self->held_count == 1 && object_is_open(&self->object)))
        return permit_release(self, 0);
    return permit_find_and_release(self, wanted);
}

void lock_put_back(Lock *self)
{
    if (!object_is_open(&self->object) || !self->held_count)
        return;

    void *lock = self->object.resource->pointer;
    uint32_t permit = held_remove(self, 0);
    if ((self->owner_died ? binding_return_permit : shmsync_lock_release)(lock, permit) < 0)
        handle_spare(lock, false);
}

static NOINLINE PyObject *lock_release_with(Lock *self, PyObject *const *args, Py_ssize_t count,
                                            PyObject *keywords)
{
    static const char *const names[] = {"permit", NULL};
    PyObject *given = Py_None;
    uint64_t permit;

    if (!arguments_sort(args, count, keywords, names, 0, &given) ||
        (given != Py_None && !count_convert(given, &permit)))
        return NULL;
    return lock_give_back(self, given == Py_None ? NULL : &permit);
}

static PyObject *lock_release(Lock *self, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords)
{
    return UNLIKELY(count || keywords) ? lock_release_with(self, args, count, keywords)
                                       : lock_give_back(self, NULL);
}

/* A block that a close, a detach or a fork has overtaken has nothing left to release. */
static PyObject *lock_exit(Lock *self, PyObject *const *Py_UNUSED(args),
                           Py_ssize_t Py_UNUSED(count))
{
    if (!object_is_open(&self->object))
        Py_RETURN_NONE;
    return lock_give_back(self, NULL);
}

/*
 * After a detach: gives up all that `threads` are not at work on, and returns whether any is left.
 * Outside a block a thread may never release, so only a failure, which nobody planned, waits for
 * it.
 */
static PyObject *lock_keep_for(Lock *self, PyObject *threads)
{
    if (!object_is_open(&self->object))
        return PyBool_FromLong(false);

    struct handle *handle = self->object.resource->pointer;
    for (size_t place = self->held_count; place--;) {
        PyObject *thread = PyLong_FromUnsignedLong((unsigned long)self->held[place].thread);
        int keep = thread ? PySequence_Contains(threads, thread) : -1;
        Py_XDECREF(thread);
        if (keep < 0)
            return NULL;
        if (!keep || !(self->held[place].in_block || atomic_load(&handle->space->abandoned)))
            spared_release(handle, held_remove(self, place), space_own_blame(handle->space));
    }

    /* The cell also knows of a permit whose thread has yet to get the GIL back. */
    struct lock_cell *cell = handle->cell;
    bool kept = false;
    for (uint32_t permit = 0; permit < handle->size; permit++)
        kept |= atomic_load(&cell->permits[permit]) == handle->ref;
    return PyBool_FromLong(kept);
}

/* Whether `with` blocks of this thread have all that the object holds. */
static PyObject *lock_is_in_own_blocks(Lock *self, PyObject *Py_UNUSED(unused))
{
    bool all = object_is_open(&self->object) && self->held_count;
    for (size_t place = 0; all && place < self->held_count; place++)
        all = self->held[place].in_block && !self->held[place].in_generator &&
              self->held[place].thread == pthread_self();
    return PyBool_FromLong(all);
}

/* The reference of the handle that holds a permit, or with None of this one. */
static PyObject *lock_handle_of(Lock *self, PyObject *number)
{
    uint64_t permit = 0;
    if ((number != Py_None && !count_convert(number, &permit)) || !object_reopen(&self->object))
        return NULL;

    const struct handle *handle = self->object.resource->pointer;
    struct lock_cell *cell = handle->cell;
    return PyLong_FromUnsignedLong(
        number == Py_None ? handle->ref
                          : permit_holder(atomic_load(&cell->permits[permit % handle->size])));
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
    METHOD("_try", lock_try, METH_VARARGS, NULL),
    METHOD("_record", lock_record_method, METH_VARARGS, NULL),
    METHOD("_keep_permits_of", lock_keep_for, METH_O, NULL),
    METHOD("_is_in_own_blocks", lock_is_in_own_blocks, METH_NOARGS, NULL),
    METHOD("_handle_of", lock_handle_of, METH_O, NULL),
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
