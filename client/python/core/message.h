/* A message, between a Python object and the bytes in a spool. _messages.py does the pickling. */
#pragma once

#include "client/python/core/memory.h"

enum form {
    FORM_BYTES,
    FORM_PICKLE,
    FORM_PIECES, /* a pickle and its buffers */
};

/* In place of SHMSYNC_EFAILED, which Python raises as an initialiser's. */
#define JOB_HAS_FAILED (-1000)

/* A copy of this many bytes is worth letting go of the GIL for. */
#define LONG_COPY ((size_t)128 << 10)

/* On its way out. It can be written without the GIL. */
struct packed {
    size_t size;
    uint8_t form;
    shmsync_piece bytes;       /* all of a plain one, which the caller keeps alive */
    struct buffer_view *views; /* or else its pieces */
    size_t count;
};

bool message_pack_slowly(PyObject *message, struct packed *packed);

/* Returns false with an exception. Otherwise packed_free() must follow. */
static inline bool message_pack(PyObject *message, struct packed *packed)
{
    char *data;
    Py_ssize_t size;

    if (UNLIKELY(!PyBytes_CheckExact(message)))
        return message_pack_slowly(message, packed);
    PyBytes_AsStringAndSize(message, &data, &size);
    *packed = (struct packed){.size = (size_t)size, .bytes = {data, (size_t)size}};
    return true;
}

/* Comes before the library is asked for room, which may have to be reserved. */
static inline void packed_prepare(const struct packed *packed)
{
    if (UNLIKELY(packed->size >= LONG_COPY))
        call_release_gil();
}

static inline void packed_write(const struct packed *packed, void *to)
{
    pieces_copy(to, &packed->bytes, 1);
    for (size_t i = 0; i < packed->count; i++)
        to = mempcpy(to, packed->views[i].data, (size_t)packed->views[i].size);
}

static inline void packed_free(struct packed *packed)
{
    while (UNLIKELY(packed->count))
        PyBuffer_Release(&packed->views[--packed->count]);
    if (UNLIKELY(packed->views))
        free(packed->views);
}

/* Copies a message that is lent. message_load() makes the object of that, and takes the copy. */
PyObject *message_copy(shmsync_piece message, uint8_t form);
PyObject *message_load(PyObject *copy, uint8_t form);

/* Sorts the arguments of a method that takes a message and an optional timeout. */
bool message_parse(PyObject *const *args, Py_ssize_t count, PyObject *keywords, PyObject **message,
                   int64_t *timeout);

static inline bool must_use_hub(int64_t timeout)
{
    return UNLIKELY(timeout && greenlet_can_yield());
}

/* Has a greenlet run the awaitable form of a method through its hub. `argument` may be NULL. */
PyObject *method_in_hub(PyObject *self, const char *method, PyObject *argument, int64_t timeout);

/* These are given what they need when the package is imported. */
PyObject *packers_set(PyObject *module, PyObject *args);
PyObject *job_class_set(PyObject *module, PyObject *type);

/* What Channel.reserve() and borrow() return. A reader's ignores the size. */
PyObject *loan_new(Object *channel, bool writable, uint64_t size, int64_t timeout);

/* These two take the use of `queue`, and end the call or the job if they fail. */
PyObject *call_new(struct resource *queue, shmsync_call *call);
PyObject *job_new(Object *owner, struct resource *queue, shmsync_job *job);

/* The next part of a reply, or else NULL with an exception. `*result` is the library's. */
PyObject *call_read(struct resource *queue, shmsync_call *started, int64_t timeout, int *result);

/* Cancels the calls on `queue` that call_new() has made. Its object must still use it. */
void calls_close(struct resource *queue);

/* Gives back the jobs that this thread has taken from `queue`, and has in no `with` block. */
void jobs_give_back(struct resource *queue);
