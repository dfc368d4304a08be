/* When the GIL is let go, and how Python's signal handlers get to run during a wait. */
#include "client/python/core/core.h"

unsigned lineage;
_Thread_local struct call *current_call;

static unsigned long importer;

/* Handlers run on Python's main thread. That is the process's, unless Python is embedded. */
static bool may_run_handlers(void)
{
    return PyThread_get_thread_ident() == importer || syscall(SYS_gettid) == getpid();
}

void call_release_gil(void)
{
    struct call *call = current_call;
    if (call && !call->released)
        call->released = PyEval_SaveThread();
}

struct call *call_suspend(void)
{
    struct call *call = current_call;
    if (call->released)
        PyEval_RestoreThread(call->released);
    current_call = NULL;
    return call;
}

void call_resume(struct call *call)
{
    current_call = call;
    if (call->released)
        call->released = PyEval_SaveThread();
}

/* The wait goes on around the handlers, so it keeps its deadline and its place in a queue. */
static enum binding_answer on_interrupted(void)
{
    struct call *call = current_call;
    if (!call || !call->released || !may_run_handlers())
        return BINDING_NEVER_STOPS;

    call_suspend();
    bool raised = PyErr_CheckSignals() < 0;
    call_resume(call);
    return raised ? BINDING_STOP : BINDING_GO_ON;
}

const struct binding python_binding = {
    .blocking = call_release_gil,
    .interrupted = on_interrupted,
    .yields = greenlet_yields,
    .sleep = greenlet_sleep,
    .collects = true,
};

static void after_fork(void)
{
    lineage++;
}

void calls_init(void)
{
    importer = PyThread_get_thread_ident();
    pthread_atfork(NULL, NULL, after_fork);
}
