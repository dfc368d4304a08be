#include "client/core/gate.h"

#include <pthread.h>
#include <sys/mman.h>

#include "client/base/error.h"

/* A gate that the handler wipes. These are reused and never freed, so their list needs no lock. */
struct listed_gate {
    _Atomic uint32_t word;
    _Atomic bool taken;
    struct listed_gate *next;
};

static _Atomic(struct listed_gate *) listed_gates;

static void gates_wipe(void)
{
    for (struct listed_gate *gate = atomic_load(&listed_gates); gate; gate = gate->next)
        atomic_store(&gate->word, 0);
}

static int handler_error;

static void handler_install(void)
{
    handler_error = pthread_atfork(NULL, NULL, gates_wipe);
}

static int gate_enlist(struct listed_gate *page, _Atomic uint32_t **out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct listed_gate *gate = atomic_load(&listed_gates);

    pthread_once(&once, handler_install);
    if (handler_error) {
        munmap(page, sizeof(*page));
        return FAIL_ERRNO(handler_error, "cannot install a fork handler");
    }
    while (gate && atomic_exchange(&gate->taken, true))
        gate = gate->next;
    if (gate) {
        munmap(page, sizeof(*page));
    } else {
        gate = page;
        atomic_store(&gate->taken, true);
        while (!atomic_compare_exchange_weak(&listed_gates, &gate->next, gate))
            continue;
    }
    atomic_store(&gate->word, GATE_OPEN);
    *out = &gate->word;
    return 0;
}

int gate_create(_Atomic uint32_t **out)
{
    struct listed_gate *page =
        mmap(NULL, sizeof(*page), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return FAIL_ERRNO(errno, "cannot map a page");
    if (madvise(page, sizeof(*page), MADV_WIPEONFORK) < 0)
        return gate_enlist(page, out);

    atomic_store(&page->word, GATE_OPEN);
    *out = &page->word;
    return 0;
}

void gate_free(_Atomic uint32_t *gate)
{
    struct listed_gate *page = (struct listed_gate *)gate;

    if (page && !atomic_exchange(&page->taken, false))
        munmap(page, sizeof(*page));
}
