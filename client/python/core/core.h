/*
 * shmsync._core: the fast paths, and all that keeps misuse from reaching the C library. The Python
 * classes derive from these types and add the rest. The GIL guards every field here.
 */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "client/internal.h"
#include "shmsync_cuda.h"

/* From 3.13 the headers no longer choose the forms in which an older interpreter takes "y#". */
#if PY_VERSION_HEX >= 0x030D0000
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
PyAPI_FUNC(int) _PyArg_ParseTuple_SizeT(PyObject *, const char *, ...);
PyAPI_FUNC(PyObject *) _Py_BuildValue_SizeT(const char *, ...);
PyAPI_FUNC(PyObject *) _PyObject_CallFunction_SizeT(PyObject *, const char *, ...);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define PyArg_ParseTuple _PyArg_ParseTuple_SizeT
#define Py_BuildValue _Py_BuildValue_SizeT
#define PyObject_CallFunction _PyObject_CallFunction_SizeT
#endif

/* From 3.12 the headers' own forms count no reference, which an older interpreter needs. */
static inline PyObject *reference_to(PyObject *object)
{
    Py_INCREF(object);
    return object;
}
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#define Py_RETURN_NONE return reference_to(Py_None)
#define Py_RETURN_TRUE return reference_to(Py_True)

/* ---- Objects ---- */

/*
 * Something of the library's. Its object, each call in progress and each view of its memory use it,
 * and the last use closes it. So a close can come at any time.
 */
struct resource {
    void *pointer;
    void (*close)(void *pointer);
    size_t uses;
    unsigned lineage;
    LIST_ENTRY(resource) link; /* see exit.c */
};

/* Counts the forks between the import and this process. A resource of another lineage is stale. */
extern unsigned lineage;

typedef struct {
    PyObject head;
    struct resource *resource; /* NULL or stale: the class's _reopen() supplies one */
    bool closed;
    bool pinned;
} Object;

/* Gives the object a new resource. Closes `pointer` if it cannot, and then returns false. */
bool object_adopt(Object *self, void *pointer, void (*close)(void *pointer));

/* An object that others depend on must not be closed by the collector: that would look clean. */
static inline void object_pin(Object *self, bool pinned)
{
    if (self->pinned == pinned)
        return;
    self->pinned = pinned;
    if (pinned)
        Py_INCREF(self);
    else
        Py_DECREF(self);
}

static inline bool object_is_open(const Object *self)
{
    return LIKELY(self->resource) && LIKELY(self->resource->lineage == lineage);
}

/* Returns false with an exception. */
COLD bool object_reopen(Object *self);
void object_dealloc(PyObject *self);

/* The last step of any type's dealloc. */
void instance_free(PyObject *self);
void resource_free(struct resource *resource);

static inline void resource_drop(struct resource *resource)
{
    if (resource && UNLIKELY(--resource->uses == 0))
        resource_free(resource);
}

/* ---- Calling the library ---- */

struct call {
    struct resource *resource;
    PyThreadState *released; /* NULL while it has the GIL */
    struct call *outer;
};

extern _Thread_local struct call *current_call;
extern const struct binding python_binding;

/* Lets go of the GIL for the rest of the current call. The library does it before any wait. */
void call_release_gil(void);

/* Brackets Python code that runs inside the current call, and may switch to another greenlet. */
struct call *call_suspend(void);
void call_resume(struct call *call);

/* The hooks of the same names in `struct binding`. */
bool greenlet_yields(void);
enum binding_answer greenlet_sleep(shmsync_space *space, int64_t until);

/* As greenlet_yields(), outside a call. */
bool greenlet_can_yield(void);

/*
 * Comes before a library call that waits for `goal`. A greenlet waits here instead, through its
 * thread's poller, and gets what that call would return; a failure has been raised. WAIT_PENDING
 * leaves the rest to that call, with `*timeout`, which is 0 after any waiting. `permit` may be
 * NULL.
 */
int greenlet_wait(Object *self, uint32_t goal, uint64_t target, int64_t *timeout, uint32_t *permit);

/* Sleeps, in the hub if there is one. Returns false with an exception. */
bool greenlet_pause(int64_t duration);

bool greenlets_init(void);

/* What tells threads apart, whatever has been patched. */
PyObject *thread_id(PyObject *module, PyObject *unused);

/* "gevent" or "eventlet" if the caller can yield to its hub, and otherwise None. */
PyObject *greenlet_library(PyObject *module, PyObject *unused);

/* Raises the thread's last error as `code`, and returns that. */
COLD int raise_last_error(int code);

static inline void call_begin(struct call *call, struct resource *resource)
{
    *call = (struct call){.resource = resource, .outer = current_call};
    current_call = call;
    if (resource)
        resource->uses++;
}

static inline int call_end(struct call *call, int result)
{
    current_call = call->outer;
    if (call->released)
        PyEval_RestoreThread(call->released);
    if (UNLIKELY(result < 0))
        raise_last_error(result);
    resource_drop(call->resource);
    return result;
}

/*
 * Evaluates a library call, in which `pointer` is the object's own. A negative result has been
 * raised. CALL keeps the GIL on a fast path; CALL_BLOCKING never does, and may not touch Python.
 */
#define CALL(self, expression)                                 \
    __extension__({                                            \
        Object *called = (Object *)(self);                     \
        int outcome = SHMSYNC_ECLOSED;                         \
        if (object_is_open(called) || object_reopen(called)) { \
            struct call call;                                  \
            void *pointer = called->resource->pointer;         \
            call_begin(&call, called->resource);               \
            outcome = call_end(&call, (expression));           \
        }                                                      \
        outcome;                                               \
    })
#define CALL_BLOCKING(self, expression) CALL(self, (call_release_gil(), (expression)))

/* For several calls that must reach one handle: a use of it, or NULL with an exception. */
static inline struct resource *object_use(Object *self)
{
    if (!object_is_open(self) && !object_reopen(self))
        return NULL;
    self->resource->uses++;
    return self->resource;
}

/* As CALL, on a resource of which the caller has a use. */
#define CALL_ON(resource, expression)  \
    __extension__({                    \
        struct call call;              \
        call_begin(&call, resource);   \
        call_end(&call, (expression)); \
    })

/* The same, for a call that belongs to no object. */
#define CALL_UNBOUND(expression)          \
    __extension__({                       \
        struct call unbound;              \
        call_begin(&unbound, NULL);       \
        call_release_gil();               \
        call_end(&unbound, (expression)); \
    })

void calls_init(void);

/* ---- Values ---- */

/* Sorts arguments into `out` by `names`, which ends in NULL. Those not given are left alone. */
bool arguments_sort(PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                    const char *const names[], Py_ssize_t required, PyObject *out[]);

/* Converters for "O&", which return 0 with an exception. */
int timeout_convert(PyObject *seconds, int64_t *ns);
int count_convert(PyObject *number, uint64_t *count);

/* The same for acquire(), where -1 is for ever, as in threading, and any other negative is 0. */
int acquire_timeout_convert(PyObject *seconds, int64_t *ns);

static inline double seconds_of(int64_t ns)
{
    return ns == NEVER ? HUGE_VAL : (double)ns / (double)SECOND;
}

/* For a method whose one argument is an optional timeout. */
bool timeout_parse(PyObject *const *args, Py_ssize_t count, PyObject *keywords, int64_t *ns);

static inline PyObject *none_unless_failed(int result)
{
    if (result < 0)
        return NULL;
    Py_RETURN_NONE;
}

PyObject *count_unless_failed(int result, uint64_t count);

/* The thread's last fault if `result` is SHMSYNC_OWNER_DIED, and otherwise None. */
PyObject *fault_if_owner_died(int result);
PyObject *fault_new(const shmsync_fault *fault);
PyObject *error_new(int code);
PyObject *member_new(const shmsync_member *member);

/* Is given the functions of _results.py when the package is imported, before any other call. */
PyObject *makers_set(PyObject *module, PyObject *args);

/* ---- Types ---- */

#define METHOD(name, function, flags, doc)                        \
    {                                                             \
        name, (PyCFunction)(void (*)(void))(function), flags, doc \
    }
#define BY_KEYWORD (METH_FASTCALL | METH_KEYWORDS)
#define TYPE_SPEC(name, type, slots)                                                            \
    {                                                                                           \
        "shmsync._core." name, sizeof(type), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots \
    }

extern PyType_Spec object_spec, handle_spec, space_spec, poller_spec, semaphore_spec, lock_spec,
    barrier_spec, atomic_spec, once_spec, buffer_spec, memory_spec, tenure_spec, rlock_spec,
    hold_spec, event_spec, channel_spec, loan_spec, queue_spec, call_spec, job_spec;
extern PyTypeObject *handle_type, *space_type, *semaphore_type, *buffer_type, *memory_type,
    *tenure_type, *lock_type, *loan_type, *call_type;

PyObject *object_close(Object *self, PyObject *unused);

/* Gives a class the methods of its base in this module, none of which it may override. */
PyObject *methods_repeat(PyObject *module, PyObject *args);

/* For a channel or a queue: ends its waits, and counts as closed while its memory is in use. */
PyObject *handle_close_at_once(Object *self, PyObject *unused);
PyObject *handle_cancel_method(Object *self, PyObject *cancelled);

/* For a semaphore, a barrier or a channel. Returns as CALL does, and 1 if the handle moved. */
int handle_renew_exclusively(Object *self, int (*renew)(void *pointer));

/* For the owner of an attempt. */
PyObject *tenure_new(Object *target, PyObject *unused);

/* Whether the object owns an attempt, with a tenure or before it has one. */
PyObject *attempt_is_owned(Object *target, PyObject *unused);

/* The result of a begin: None if there is a value, and otherwise a tenure and who died before. */
PyObject *tenure_if_chosen(Object *target, int result);

PyObject *semaphores_wait(PyObject *module, PyObject *args);

/*
 * A space that is attached is detached if the process exits with 0. One that has used a GPU stays
 * in the list until a collection takes it out, because freeing it waits for the GPU.
 */
extern LIST_HEAD(resource_list, resource) spaces;
void exit_track(struct resource *space);
void exit_untrack(struct resource *space);

/* Handlers run in reverse, so call it again to come before one that was registered since. */
void exit_init(void);

extern PyMethodDef gpu_functions[];

enum gpu_direction {
    TO_GPU,
    FROM_GPU,
    WITHIN_GPU,
};

/* Copies on the current context's GPU, and waits. Returns a library code. */
int gpu_copy(shmsync_space *space, void *to, const void *from, size_t size,
             enum gpu_direction direction);

/* For "O&". */
int pointer_convert(PyObject *number, void **pointer);
