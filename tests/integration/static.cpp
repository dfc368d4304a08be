// The header compiles as C++, and the static library works and leaves common names to the program.
#include <cstdio>
#include <shmsync.h>

extern "C" int handle_open()
{
    return 0;
}

int main()
{
    shmsync_options options{};
    shmsync_space *space = nullptr;
    shmsync_sem *sem = nullptr;

    options.spin_ns = SHMSYNC_NONE;
    bool works = shmsync_attach(nullptr, &options, &space) == 0 &&
                 shmsync_sem_open_signaler(space, "s", SHMSYNC_ANYONE, 0, &sem) == 0 &&
                 shmsync_sem_signal(sem) == 0 && shmsync_sem_wait(sem, SHMSYNC_FOREVER) == 0;
    if (!works)
        std::puts(shmsync_last_error());
    shmsync_sem_close(sem);
    shmsync_detach(space);
    return works ? handle_open() : 1;
}
