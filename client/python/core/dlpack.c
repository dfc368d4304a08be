/* Lending a Memory through DLPack, as a vector of bytes. The structs are those of DLPack 1.0. */
#include "client/python/core/memory.h"

#define DEVICE_CPU 1
#define DEVICE_CUDA 2
#define TYPE_UNSIGNED 1
#define FLAG_READ_ONLY 1

struct tensor {
    void *data;
    int32_t device_type;
    int32_t device_ordinal;
    int32_t dimensions;
    uint8_t type;
    uint8_t bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides;
    uint64_t offset;
};

/* The consumer is given one of the two forms, and hands it back to end the loan. */
struct loan {
    union {
        struct {
            struct tensor tensor;
            void *context;
            void (*end)(struct loan *loan);
        } plain;
        struct {
            uint32_t major;
            uint32_t minor;
            void *context;
            void (*end)(struct loan *loan);
            uint64_t flags;
            struct tensor tensor;
        } versioned;
    };
    PyObject *memory;
    struct gpu_mapping *hold;
    int64_t shape;
    int64_t stride;
};

static const char *const capsule_names[] = {"dltensor", "dltensor_versioned"};

/* It is called on any thread, and perhaps when the interpreter has gone. */
static void loan_end(struct loan *loan)
{
    gpu_mapping_release(loan->hold);
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        Py_DECREF(loan->memory);
        PyGILState_Release(state);
    }
    free(loan);
}

/* A consumer that takes the loan renames the capsule. */
static void capsule_free(PyObject *capsule)
{
    for (size_t i = 0; i < COUNT_OF(capsule_names); i++) {
        if (PyCapsule_IsValid(capsule, capsule_names[i]))
            loan_end(PyCapsule_GetPointer(capsule, capsule_names[i]));
    }
}

PyObject *memory_export_dlpack(Memory *self, PyObject *versioned)
{
    const Memory *whole = memory_check(self);
    struct loan *loan = whole ? calloc(1, sizeof(*loan)) : NULL;
    if (!loan)
        return whole ? PyErr_NoMemory() : NULL;

    struct tensor tensor = {
        .data = self->data,
        .device_type = whole->device == ON_HOST ? DEVICE_CPU : DEVICE_CUDA,
        .device_ordinal = MAX(whole->device, 0),
        .dimensions = 1,
        .type = TYPE_UNSIGNED,
        .bits = CHAR_BIT,
        .lanes = 1,
        .shape = &loan->shape,
        .strides = &loan->stride,
    };
    loan->memory = Py_NewRef((PyObject *)self);
    loan->hold = gpu_mapping_hold(whole->hold);
    loan->shape = (int64_t)self->size;
    loan->stride = 1;
    if (versioned == Py_True) {
        loan->versioned.major = 1;
        loan->versioned.end = loan_end;
        loan->versioned.flags = whole->readonly ? FLAG_READ_ONLY : 0;
        loan->versioned.tensor = tensor;
    } else {
        loan->plain.tensor = tensor;
        loan->plain.end = loan_end;
    }

    PyObject *capsule = PyCapsule_New(loan, capsule_names[versioned == Py_True], capsule_free);
    if (!capsule)
        loan_end(loan);
    return capsule;
}
