/* Prints the first GPU's name, or why there is none. */
#include <dlfcn.h>
#include <stdio.h>

#include "shmsync_cuda.h"

#define EXIT_SKIP 77

int main(void)
{
    char name[256] = "";

    if (shmsync_gpu_probe() < 0) {
        puts(shmsync_last_error());
        return EXIT_SKIP;
    }
    int (*get_name)(char *, int, int) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDeviceGetName");
    if (!get_name || get_name(name, sizeof(name), 0) != 0) {
        puts("the driver that was found is not a real one");
        return EXIT_SKIP;
    }
    puts(name);
    return 0;
}
