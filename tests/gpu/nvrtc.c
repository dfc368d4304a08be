/* Compiles stage.cu with NVRTC, as CuPy does. The arguments are the compiler's. */
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    static char log[1 << 20];
    nvrtcProgram program;
    size_t size = 0;

    if (nvrtcCreateProgram(&program, "#include <stage.cu>\n", "main.cu", 0, NULL, NULL))
        return EXIT_FAILURE;
    nvrtcResult result = nvrtcCompileProgram(program, argc - 1, (const char *const *)argv + 1);
    if (!nvrtcGetProgramLogSize(program, &size) && size <= sizeof(log) &&
        !nvrtcGetProgramLog(program, log))
        fputs(log, stderr);
    nvrtcDestroyProgram(&program);
    return result == NVRTC_SUCCESS && !log[0] ? EXIT_SUCCESS : EXIT_FAILURE;
}
