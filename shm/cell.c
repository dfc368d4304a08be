#include "shm/cell.h"

#include "shm/barrier.h"
#include "shm/lock.h"
#include "shm/once.h"
#include "shm/semaphore.h"

/* Cells are reused only at the same size, so there should be few sizes. */
static size_t array_size(uint32_t words)
{
    size_t size = CACHE_LINE;
    while (size < words * sizeof(uint64_t))
        size *= 2;
    return size;
}

uint32_t cell_size(enum object_kind kind, uint32_t size)
{
    size_t bytes = sizeof(struct object_cell);

    switch (kind) {
    case KIND_SEMAPHORE:
        bytes = sizeof(struct semaphore_cell);
        break;
    case KIND_ONCE:
    case KIND_BUFFER:
    case KIND_GPU_BUFFER:
        bytes = sizeof(struct once_cell);
        break;
    case KIND_LOCK:
    case KIND_BARRIER:
        bytes += array_size(size);
        break;
    case KIND_ATOMIC:
        break;
    }
    return (uint32_t)ROUND_UP(bytes, CELL_ALIGN);
}

void cell_release(struct arena_header *arena, const struct object_record *object, uint32_t handle,
                  uint64_t blame)
{
    void *cell = arena_at(arena, &object->record);

    if (kind_is_once(object->kind))
        once_release(cell, handle, blame, false);
    else if (object->kind == KIND_LOCK)
        lock_release_all(cell, object->size, handle, blame);

    wake_notify(arena, cell);
}
