/* Any bytes as a message. What is accepted must keep the promises that the daemon builds on. */
#include "shm/kinds.h"
#include "shm/wire.h"
#include "tests/fuzz/fuzz.h"

void target_prepare(void)
{
    /* Most of a request is its strings, so a mutation seldom lands on a number. */
    static const uint32_t edges[] = {0, 1, SHMSYNC_GROUP_MAX, SHMSYNC_GROUP_MAX + 1};
    struct wire_request request = {.name = "näme", .label = "label"};

    for (unsigned type = WIRE_HELLO; type <= WIRE_FAIL; type++) {
        request.head = wire_head((uint16_t)type);
        seed_add(&request, sizeof(request));
    }
    request.head.type = WIRE_OPEN;
    for (request.kind = KIND_SEMAPHORE; kind_name(request.kind); request.kind++) {
        for (size_t i = 0; i < COUNT_OF(edges) * COUNT_OF(edges); i++) {
            request.size = edges[i / COUNT_OF(edges)];
            request.rank = edges[i % COUNT_OF(edges)];
            seed_add(&request, sizeof(request));
        }
    }
}

static void open_check(const struct wire_request *request)
{
    REQUIRE(kind_name(request->kind) && !name_flaw(request->name));
    if (request->kind == KIND_LOCK || request->kind == KIND_BARRIER)
        REQUIRE(request->size >= 1 && request->size <= SHMSYNC_GROUP_MAX);
    if (request->kind == KIND_BARRIER)
        REQUIRE(request->rank < request->size);
    if (request->kind == KIND_CHANNEL)
        REQUIRE(request->size <= SHMSYNC_GROUP_MAX && request->rank <= SHMSYNC_GROUP_MAX &&
                !(request->flags & HANDLE_SIGNALER) == (request->rank < SHMSYNC_GROUP_MAX));
    if ((request->flags & HANDLE_SIGNALER) && request->kind != KIND_QUEUE)
        REQUIRE((request->kind == KIND_SEMAPHORE || request->kind == KIND_CHANNEL) &&
                request->size);
    REQUIRE(!(request->flags & HANDLE_CREATOR));
}

void target_run(const uint8_t *data, size_t size)
{
    struct wire_request request = {0};
    struct failure failure;

    /* As the socket does, this cuts a long message short and still gives its whole size. */
    input_take(&(struct input){data, size}, &request, sizeof(request));
    if (wire_check_request(&request, size, &failure) < 0) {
        require_fit_to_show(failure.message, MESSAGE_SIZE);
        return;
    }

    REQUIRE(size == sizeof(request));
    REQUIRE(memchr(request.name, '\0', NAME_SIZE) && memchr(request.label, '\0', NAME_SIZE));
    if (request.head.type == WIRE_HELLO)
        REQUIRE(!name_flaw(request.name) && !name_flaw(request.label));
    if (request.head.type == WIRE_OPEN)
        open_check(&request);
}
