// shmsync.hpp, through the static library. `shmsync run` gives it a daemon.
#include <csignal>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <shmsync.hpp>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

using namespace shmsync;
using namespace std::chrono_literals;

#define CHECK(condition) verify(static_cast<bool>(condition), __LINE__)

// The library leaves common names to the program.
extern "C" int handle_open()
{
    return 0;
}

static void verify(bool holds, int line)
{
    if (!holds) {
        std::fprintf(stderr, "line %d failed (last error: %s)\n", line, shmsync_last_error());
        _exit(1);
    }
}

template <class Exception, class Function> static Exception thrown_by(Function function)
{
    try {
        function();
    } catch (const Exception &error) {
        return error;
    }
    throw std::logic_error("nothing was thrown");
}

template <class Function> static void in_child_that_dies(Function function)
{
    pid_t child = fork();
    if (child == 0) {
        Space space("", "victim");
        function(space);
    }
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
}

template <class... T>
constexpr bool move_only = ((!std::is_copy_constructible_v<T> &&
                             std::is_nothrow_move_constructible_v<T> &&
                             std::is_move_assignable_v<T>)&&...);
static_assert(move_only<Space, Semaphore, Signaler, Event, Barrier, Atomic, Lock, Mutex, Permit,
                        Once, Buffer, ChannelWriter, ChannelReader, Queue, Worker, Job>);
static_assert(Timeout(std::chrono::hours::max()).ns == SHMSYNC_FOREVER);
static_assert(Timeout(-1s).ns == 0 && Timeout(1.5ms).ns == 1500000);

static void counters(Space &space)
{
    Semaphore waiter(space, "sem");
    Signaler first(space, "sem");
    Signaler signaler = std::move(first);
    CHECK(std::strstr(thrown_by<TimedOut>([&] { waiter.wait(1ms); }).what(), "'sem'"));
    signaler.signal(2);
    waiter.wait();
    CHECK(waiter.poll() && !waiter.poll() && waiter.value() == 2);
    // NOLINTNEXTLINE(bugprone-use-after-move): that is what is checked
    CHECK(thrown_by<Error>([&] { first.signal(); }).code() == SHMSYNC_EINVAL);

    Event event(space, "event");
    event.set();
    event.wait(0s);
    Atomic atomic(space, "atomic");
    uint64_t expected = 0;
    CHECK(atomic.fetch_add(5) == 0 && atomic.exchange(7) == 5);
    CHECK(!atomic.compare_exchange(expected, 1) && expected == 7 && atomic.load() == 7);
    CHECK(thrown_by<Error>([&] { Event(space, "atomic"); }).code() == SHMSYNC_EMISMATCH);
    auto span = space.doing("counting");
}

static void locks(Space &space)
{
    Mutex mutex(space, "mutex");
    Lock lock(space, "lock", 2);
    in_child_that_dies([](Space &own) {
        Mutex its_mutex(own, "mutex");
        Lock its_lock(own, "lock", 2);
        std::lock_guard guard(its_mutex);
        Permit permits[] = {its_lock.acquire(), its_lock.acquire()};
        raise(SIGKILL);
    });
    {
        std::unique_lock guard(mutex);
        CHECK(mutex.owner_died() && std::string(mutex.owner_died()->label) == "victim");
        std::thread([&] { CHECK(!std::unique_lock(mutex, 1ms)); }).join();
    }
    CHECK(std::unique_lock(mutex, std::try_to_lock) && !mutex.owner_died());

    Permit one = lock.acquire();
    Permit other = lock.acquire();
    CHECK(one.owner_died() && one.number() + other.number() == 1);
    uint32_t freed = one.number();
    one = std::move(other);
    CHECK(lock.acquire(0s).number() == freed);
}

static void values(Space &space)
{
    Once once(space, "once");
    thrown_by<std::range_error>(
        [&] { once.call([]() -> std::string { throw std::range_error(""); }); });
    CHECK(thrown_by<Error>([&] { once.call([] { return std::string(5000, 'x'); }); }).code() < 0);
    CHECK(!once.value() && once.call([] { return "made"; }) == "made");
    CHECK(once.call([] { return "again"; }) == "made" && once.wait() == "made");

    Buffer buffer(space, "buffer");
    Buffer reader(space, "buffer");
    thrown_by<std::range_error>(
        [&] { buffer.create(3, [](void *) { throw std::range_error(""); }); });
    buffer.create(
        3, [](void *data) { std::memcpy(data, "ok", 3); }, "meta");
    const shmsync_view &view = reader.wait();
    CHECK(std::string(static_cast<char *>(view.data)) == "ok" && view.metadata_size == 4);
}

static void messages(Space &space)
{
    ChannelWriter writer(space, "channel");
    ChannelReader reader(space, "channel");
    writer.send("one");
    writer.send("");
    CHECK(reader.recv() == "one" && reader.recv().empty());

    Worker worker(space, "jobs");
    std::thread serving([&] {
        Job first = worker.take();
        Job job = std::move(first);
        job.send("re: ");
        job.reply(job.message());
        thrown_by<int>([&] {
            Job failing = worker.take();
            throw 1;
        });
        CHECK(worker.take().message() == "dropped");
        worker.take().finish();
    });
    Queue queue(space, "jobs");
    CHECK(queue.call("hello") == "re: hello");
    CHECK(thrown_by<Error>([&] { queue.call("bad"); }).code() == SHMSYNC_EFAILED);
    CHECK(thrown_by<Error>([&] { queue.call("dropped"); }).code() == SHMSYNC_EFAILED);
    CHECK(queue.call("unanswered").empty());
    serving.join();
}

static void endings(Space &space)
{
    Barrier barrier(space, "barrier", 2, 0);
    thrown_by<int>([&] {
        Barrier other(space, "barrier", 2, 1);
        throw 1;
    });
    CHECK(thrown_by<Broken>([&] { barrier.wait(); }).code() == SHMSYNC_EABORTED);

    Space watcher("left");
    {
        Space tidy("left", "tidy", SHMSYNC_VITAL);
    }
    CHECK(shmsync_wait_ended(watcher.get(), SHMSYNC_FOREVER) == SHMSYNC_ECLOSED);
    CHECK(thrown_by<Broken>([&] { watcher.check(); }).code() == SHMSYNC_ECLOSED);

    thrown_by<int>([] {
        Space thrower("", "thrower", SHMSYNC_VITAL);
        throw 1;
    });
    shmsync_fault fault =
        thrown_by<Broken>([&] { check(shmsync_wait_ended(space.get(), SHMSYNC_FOREVER)); }).fault();
    CHECK(fault.code == SHMSYNC_EPEERDIED && std::string(fault.label) == "thrower");
    CHECK(std::strstr(fault.reason, "exception"));
}

int main()
try {
    Space space;
    for (auto part : {counters, locks, values, messages, endings})
        part(space);
    return handle_open();
} catch (...) {
    CHECK(false);
}
