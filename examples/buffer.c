/* The first worker loads the weights. All map that one copy, and so do their replacements. */
#include "example.h"

#define WORKERS 3

struct shape {
    size_t rows;
    size_t columns;
};

static void load(shmsync_buffer *buffer)
{
    struct shape shape = {1024, 1024};
    void *memory;

    must(shmsync_buffer_allocate(buffer, shape.rows * shape.columns * sizeof(float), &memory));
    float *weights = memory;
    for (size_t i = 0; i < shape.rows * shape.columns; i++)
        weights[i] = (float)(i % shape.columns);
    must(shmsync_buffer_publish(buffer, &shape, sizeof(shape)));
}

static void worker(int number)
{
    shmsync_space *space = attach_as("worker", number);
    shmsync_buffer *buffer;
    const shmsync_view *view;

    must(shmsync_buffer_open(space, "weights", 0, &buffer));
    if (must(shmsync_buffer_begin(buffer, SHMSYNC_FOREVER)) > 0) {
        printf("worker%d loads the weights\n", number);
        load(buffer);
    }

    must(shmsync_buffer_view(buffer, &view));
    const struct shape *shape = view->metadata;
    const float *weights = view->data;
    require(view->generation == 1 && weights[shape->columns + 7] == 7, "all see the first load");
    printf("worker%d maps %zu x %zu weights\n", number, shape->rows, shape->columns);

    shmsync_buffer_close(buffer);
    shmsync_detach(space);
}

int main(void)
{
    shmsync_space *space = attach_as("launcher", -1); /* keeps the space between the two sets */

    run_workers(worker, WORKERS);
    printf("all workers have left; starting new ones\n");
    run_workers(worker, WORKERS);
    shmsync_detach(space);
    return 0;
}
