#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <stdio.h>

#include "shm/failure.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    target_prepare();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    target_run(data, size);
    return 0;
}

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
    abort();
}

void require_fit_to_show(const char *message, size_t capacity)
{
    AUTO_FREE char *clean = malloc(capacity);

    REQUIRE(clean && message[0] && memchr(message, '\0', capacity));
    text_clean(clean, capacity, message);
    REQUIRE(strcmp(clean, message) == 0);
}

void file_write(const char *path, const void *data, size_t size)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    REQUIRE(write(fd, data, size) == (ssize_t)size);
}

void seed_add(const void *data, size_t size)
{
    static unsigned count;
    const char *dir = getenv("SHMSYNC_FUZZ_SEEDS");
    char path[PATH_MAX];

    if (!dir)
        return;
    snprintf(path, sizeof(path), "%s/seed%u", dir, count++);
    file_write(path, data, size);
}

void seeds_add_texts(const char *const texts[], size_t count)
{
    for (size_t i = 0; i < count; i++)
        seed_add(texts[i], strlen(texts[i]));
}

bool input_take(struct input *input, void *out, size_t size)
{
    size_t taken = MIN(size, input->size);

    if (taken) {
        memcpy(out, input->data, taken);
        input->data += taken;
        input->size -= taken;
    }
    return taken == size;
}
