/* Bytes on the host or on a GPU, which stay mapped for as long as anything refers to them. */
#pragma once

#include "client/python/core/core.h"

#define ON_HOST (-1)

enum memory_origin {
    MEMORY_PUBLISHED,  /* the handle's own mapping */
    MEMORY_DRAFT,      /* being filled; on the host it is a mapping of its own */
    MEMORY_PAST_DRAFT, /* the same, once that attempt has ended */
    MEMORY_SLICE,
};

typedef struct Memory {
    PyObject head;
    enum memory_origin origin;
    char *data;
    size_t size;
    int device;
    bool readonly;
    bool lost; /* a GPU draft that was given up */
    unsigned lineage;
    struct resource *resource; /* of the handle */
    struct gpu_mapping *hold;  /* of a GPU draft, which may fail while it is in use */
    struct Memory *whole;      /* of a slice */
} Memory;

/* Fills in an empty Memory, which from then on uses `resource`. */
void memory_set(Memory *self, enum memory_origin origin, struct resource *resource,
                const shmsync_view *view, int device, bool readonly);

/* For "O&". */
int empty_memory_convert(PyObject *object, Memory **memory);

/* Returns the Memory that owns the bytes, or NULL with an exception if they cannot be used. */
const Memory *memory_check(const Memory *self);

#define WANTS_WRITABLE 0x1 /* PyBUF_WRITABLE */
#define FOR_READING 0x100  /* PyBUF_READ */

/* Py_buffer, which the stable ABI declares only from 3.11. It was the same in 3.10. */
struct buffer_view {
    void *data;
    PyObject *owner;
    Py_ssize_t size;
    Py_ssize_t item_size;
    int readonly;
    int dimensions;
    char *format;
    Py_ssize_t *shape;
    Py_ssize_t *strides;
    Py_ssize_t *suboffsets;
    void *internal;
};
#define SLOT_GET_BUFFER 1
#define SLOT_RELEASE_BUFFER 2

int PyObject_GetBuffer(PyObject *object, struct buffer_view *view, int flags);
void PyBuffer_Release(struct buffer_view *view);
int PyBuffer_FillInfo(struct buffer_view *view, PyObject *owner, void *data, Py_ssize_t size,
                      int readonly, int flags);

int memory_get_buffer(Memory *self, struct buffer_view *view, int flags);
PyObject *memory_export_dlpack(Memory *self, PyObject *versioned);
