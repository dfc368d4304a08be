#include "tests/soak/message.h"

#include <stdio.h>

#include "tests/soak/footprint.h"

size_t message_size(uint64_t seed)
{
    static const uint32_t bounds[] = {1, 64, 64, 64, 64, 512, 512, 8192, 8192, MESSAGE_LIMIT / 2};

    if (random_next(&seed) % 64 == 0)
        return MESSAGE_LIMIT;
    uint32_t bound = bounds[random_next(&seed) % COUNT_OF(bounds)];
    return random_next(&seed) % bound;
}

shmsync_piece message_make(uint64_t seed)
{
    static char data[MESSAGE_LIMIT];

    pattern_fill(data, message_size(seed), seed);
    return (shmsync_piece){data, message_size(seed)};
}

void message_check(shmsync_piece message, uint64_t seed)
{
    CHECK_EQ(message.size, message_size(seed));
    pattern_check(message.data, message.size, seed);
}

void spools_check(const char *name)
{
    char memfd[32];

    snprintf(memfd, sizeof(memfd), "memfd:shmsync:%s", name);
    CHECK(fd_count(getpid(), memfd) <= 2); /* the second is on its way to a new daemon */
    CHECK(mapping_count(getpid(), memfd) <= 1);
}
