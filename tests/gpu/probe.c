/* Prints the first GPU's name and the driver's CUDA version, or why the library cannot use one. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "shmsync_cuda.h"

int main(void)
{
    char name[256] = "";
    int version = 0;

    if (shmsync_gpu_probe() < 0) {
        puts(shmsync_last_error());
        return EXIT_FAILURE;
    }
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*get_name)(char *, int, int) = dlsym(driver, "cuDeviceGetName");
    int (*get_version)(int *) = dlsym(driver, "cuDriverGetVersion");
    if (get_name(name, sizeof(name), 0) != 0 || get_version(&version) != 0) {
        puts("the driver does not name its first GPU");
        return EXIT_FAILURE;
    }
    printf("%s, CUDA %d.%d\n", name, version / 1000, version % 1000 / 10);
    return EXIT_SUCCESS;
}
