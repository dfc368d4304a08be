#include "client/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/random.h>

#define DRIVER "libcuda.so.1"

struct driver cu;

static pthread_once_t loading = PTHREAD_ONCE_INIT;
static struct failure load_failure;
static int load_result;
static pid_t loaded_in;
static uint64_t process_token;

static const char *error_text(int error)
{
    const char *text = NULL;
    if (cu.GetErrorString)
        cu.GetErrorString(error, &text);
    return text ? text : "unknown error";
}

/* dlsym() would give the oldest form of many calls, so each is asked for by its own version. */
static int functions_find(cu_lookup *lookup)
{
    static const struct {
        const char *name;
        int version;
        size_t offset;
    } wanted[] = {
#define X(name, version, parameters) {"cu" #name, version, offsetof(struct driver, name)},
        CU_FUNCTIONS(X)
#undef X
    };

    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        void *function = NULL;
        int status;
        int error =
            lookup(wanted[i].name, &function, wanted[i].version, CU_LEGACY_STREAM_LOOKUP, &status);
        if (error == CU_STUB)
            return FAIL(SHMSYNC_ENOGPU, DRIVER " is the toolkit's stub; take its directory off "
                                               "$LD_LIBRARY_PATH, and install the NVIDIA driver");
        if (error || !function)
            return FAIL(SHMSYNC_ENOGPU, "the CUDA driver has no %s; upgrade it to 12.0 or later",
                        wanted[i].name);
        memcpy((char *)&cu + wanted[i].offset, &function, sizeof(function));
    }
    return 0;
}

static int driver_load(void)
{
    void *library = dlopen(DRIVER, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return FAIL(SHMSYNC_ENOGPU,
                    "no CUDA driver (%s); install the NVIDIA driver, or give this container a GPU",
                    dlerror());

    cu_lookup *lookup = (cu_lookup *)dlsym(library, "cuGetProcAddress_v2");
    if (!lookup)
        return FAIL(SHMSYNC_ENOGPU, "the CUDA driver is too old; upgrade it to 12.0 or later");
    int result = functions_find(lookup);
    if (result < 0)
        return result;

    if (getrandom(&process_token, sizeof(process_token), 0) != sizeof(process_token))
        return FAIL_ERRNO(errno, "cannot get random bytes");

    int error = cu.Init(0);
    if (error == CU_NO_DEVICE)
        return FAIL(SHMSYNC_ENOGPU, "the CUDA driver finds no GPU; see nvidia-smi and "
                                    "$CUDA_VISIBLE_DEVICES");
    if (error)
        return FAIL(SHMSYNC_ENOGPU, "the CUDA driver cannot start: %s (%d)%s", error_text(error),
                    error, error == CU_NOT_INITIALISED ? "; was it used before a fork?" : "");
    return 0;
}

static void driver_load_once(void)
{
    load_result = driver_load();
    load_failure = *last_failure();
    loaded_in = getpid();
}

int shmsync_gpu_probe(void)
{
    pthread_once(&loading, driver_load_once);
    if (load_result < 0)
        *last_failure() = load_failure;
    else if (loaded_in != getpid())
        return FAIL(SHMSYNC_ENOGPU,
                    "CUDA was started before this process was forked, and cannot be "
                    "used here; fork first, or start the process with exec");
    return load_result;
}

uint64_t driver_process_token(void)
{
    return process_token;
}

int driver_fail(int error, const char *doing, const char *name)
{
    return FAIL(error == CU_OUT_OF_MEMORY ? SHMSYNC_ENOMEM : SHMSYNC_EGPU,
                "cannot %s '%s': %s (CUDA error %d)", doing, name, error_text(error), error);
}

bool driver_error_is_fatal(int error)
{
    return error == CU_UNCORRECTABLE || error == CU_CONTAINED || error == CU_ILLEGAL_ADDRESS ||
           error == CU_LAUNCH_TIMEOUT || error == CU_CONTEXT_DESTROYED || error == CU_ASSERT ||
           (error >= CU_STACK_ERROR && error <= CU_LAUNCH_FAILED);
}

int driver_find_device(const uint8_t uuid[UUID_SIZE])
{
    int count = 0;

    cu.DeviceGetCount(&count);
    for (int ordinal = 0; ordinal < count; ordinal++) {
        cu_uuid found;
        int device;
        if (cu.DeviceGet(&device, ordinal) == CU_OK && cu.DeviceGetUuid(&found, device) == CU_OK &&
            memcmp(found.bytes, uuid, UUID_SIZE) == 0)
            return device;
    }
    return -1;
}
