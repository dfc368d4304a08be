#include "client/python/core/message.h"

#include "shm/paths.h"

PyTypeObject *handle_type, *space_type, *semaphore_type, *buffer_type, *memory_type, *tenure_type,
    *lock_type, *loan_type, *call_type;

static bool types_add(PyObject *module)
{
    static PyTypeObject *object_type;
    static const struct {
        PyType_Spec *spec;
        PyTypeObject **base;
        PyTypeObject **place;
    } types[] = {
        {&memory_spec, NULL, &memory_type},
        {&object_spec, NULL, &object_type},
        {&space_spec, &object_type, &space_type},
        {&poller_spec, &object_type, NULL},
        {&handle_spec, &object_type, &handle_type},
        {&semaphore_spec, &handle_type, &semaphore_type},
        {&lock_spec, &handle_type, &lock_type},
        {&rlock_spec, &lock_type, NULL},
        {&hold_spec, NULL, NULL},
        {&tenure_spec, NULL, &tenure_type},
        {&barrier_spec, &handle_type, NULL},
        {&atomic_spec, &handle_type, NULL},
        {&once_spec, &handle_type, NULL},
        {&buffer_spec, &handle_type, &buffer_type},
        {&event_spec, &handle_type, NULL},
        {&channel_spec, &handle_type, NULL},
        {&loan_spec, NULL, &loan_type},
        {&queue_spec, &handle_type, NULL},
        {&call_spec, NULL, &call_type},
        {&job_spec, NULL, NULL},
    };

    for (size_t i = 0; i < COUNT_OF(types); i++) {
        PyObject *base = types[i].base ? (PyObject *)*types[i].base : NULL;
        PyObject *type = PyType_FromSpecWithBases(types[i].spec, base);
        if (!type || PyModule_AddType(module, (PyTypeObject *)type) < 0)
            return false;
        if (types[i].place)
            *types[i].place = (PyTypeObject *)type;
    }
    return true;
}

static bool constants_add(PyObject *module)
{
    /* clang-format off */
#define PUBLIC(name) {#name, SHMSYNC_##name},
#define INTERNAL(name) {#name, name},
#define GOAL(NAME, name) INTERNAL(GOAL_##NAME)
#define KIND(NAME, name) INTERNAL(KIND_##NAME)
    static const struct {
        const char *name;
        long value;
    } constants[] = {
        PUBLIC(ETIMEDOUT) PUBLIC(EPEERDIED) PUBLIC(EABORTED) PUBLIC(ECLOSED) PUBLIC(ECANCELED)
        PUBLIC(EFORKED) PUBLIC(EINVAL) PUBLIC(EMISMATCH) PUBLIC(EBUSY) PUBLIC(ENOENT) PUBLIC(EPERM)
        PUBLIC(EDEADLK) PUBLIC(EFAILED) PUBLIC(EAGAIN) PUBLIC(ERANGE) PUBLIC(ENODAEMON)
        PUBLIC(EPROTO) PUBLIC(ENOGPU) PUBLIC(EGPU) PUBLIC(EQUOTA) PUBLIC(ELOST) PUBLIC(CLUSTER)
        PUBLIC(VITAL) PUBLIC(OBSERVER) PUBLIC(JOIN) PUBLIC(PERSIST) PUBLIC(TRANSIENT) PUBLIC(IDLE)
        PUBLIC(RENEW) PUBLIC(BOUND) PUBLIC(WRITABLE) PUBLIC(EXISTING) PUBLIC(ANYONE)
        PUBLIC(GROUP_MAX) PUBLIC(NAME_MAX) PUBLIC(MEMBER_JOINED) PUBLIC(MEMBER_LEFT)
        PUBLIC(MEMBER_DIED) PUBLIC(MEMBER_GONE)
        INTERNAL(HANDLE_SIGNALER) INTERNAL(HANDLE_ONLOOKER) INTERNAL(HANDLE_DISPOSABLE)
        INTERNAL(HANDLE_NEXT_SET) INTERNAL(WAIT_OFFER) INTERNAL(ON_HOST)
        INTERNAL(WRITER_RANK) INTERNAL(SLOTS_MOST) INTERNAL(ATTEMPTS_MOST) INTERNAL(CAPACITY_MOST)
        INTERNAL(LIMIT_MOST) INTERNAL(FORM_BYTES) INTERNAL(FORM_PICKLE) INTERNAL(FORM_PIECES)
        INTERNAL(JOB_HAS_FAILED)
        KINDS(KIND) GOALS(GOAL)
    };
    /* clang-format on */

    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return false;
    }
    return PyModule_AddStringConstant(module, "VERSION", SHMSYNC_VERSION) == 0 &&
           PyModule_AddStringMacro(module, ATTACH_SOCKET) == 0;
}

static PyObject *kind_name_function(PyObject *Py_UNUSED(module), PyObject *args)
{
    unsigned kind;
    return PyArg_ParseTuple(args, "I", &kind) ? Py_BuildValue("z", kind_name(kind)) : NULL;
}

static PyMethodDef functions[] = {
    METHOD("set_makers", makers_set, METH_VARARGS, NULL),
    METHOD("set_packers", packers_set, METH_VARARGS, NULL),
    METHOD("set_job_class", job_class_set, METH_O, NULL),
    METHOD("kind_name", kind_name_function, METH_VARARGS, NULL),
    METHOD("repeat_methods", methods_repeat, METH_VARARGS, NULL),
    METHOD("wait_semaphores", semaphores_wait, METH_VARARGS, NULL),
    METHOD("greenlet_library", greenlet_library, METH_NOARGS, NULL),
    METHOD("thread_id", thread_id, METH_NOARGS, NULL),
    {0},
};

/* Its state is the process's, so a second interpreter would get the first one's objects. */
static int module_fill(PyObject *module)
{
    static PyObject *first;

    if (PyInterpreterState_GetID(PyInterpreterState_Get()) != 0) {
        PyErr_SetString(
            PyExc_ImportError,
            "shmsync does not work in a subinterpreter; import it in the main interpreter");
        return -1;
    }
    if (first)
        return PyDict_Merge(PyModule_GetDict(module), PyModule_GetDict(first), false);
    if (!greenlets_init() || !types_add(module) || !constants_add(module) ||
        PyModule_AddFunctions(module, gpu_functions) < 0)
        return -1;
    calls_init();
    exit_init();
    first = reference_to(module);
    return 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, module_fill}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "shmsync._core",
                                 .m_methods = functions, .m_slots = slots};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    return PyModuleDef_Init(&definition);
}
