// shmsync for C++17. This header is all there is: link libshmsync, whose shmsync.h has the rules.
//
// Every handle is move-only, and closes when it is destroyed. get() gives the C handle, for the
// calls that have no method here. An error is an exception, and a timeout is any std::chrono
// duration, by default for ever.
//
// What an exception destroys does not end cleanly. A Space abandons, so that the others hear of a
// death; a Signaler, a Barrier and a channel's ends abort; and an attempt or a Job fails.
#ifndef SHMSYNC_HPP
#define SHMSYNC_HPP

#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "shmsync.h"

namespace shmsync
{

// ---- Errors and timeouts ----

class Error : public std::runtime_error
{
  public:
    // By default, the thread's last error.
    explicit Error(int code, const std::string &text = shmsync_last_error())
        : std::runtime_error(text), code_(code)
    {
    }
    // One of SHMSYNC_E*.
    int code() const noexcept
    {
        return code_;
    }

  private:
    int code_;
};

class TimedOut : public Error
{
    using Error::Error;
};

// Somebody died, closed or aborted.
class Broken : public Error
{
  public:
    Broken(int code, const shmsync_fault &fault) : Error(code), fault_(fault)
    {
    }
    const shmsync_fault &fault() const noexcept
    {
        return fault_;
    }

  private:
    shmsync_fault fault_;
};

// Returns the result of a C call, or throws if it is an error.
inline int check(int result)
{
    if (result >= 0)
        return result;
    if (result == SHMSYNC_ETIMEDOUT)
        throw TimedOut(result);
    if (const shmsync_fault *fault = shmsync_last_fault())
        throw Broken(result, *fault);
    throw Error(result);
}

// A duration that is not positive never blocks, and one that is too long to count never expires.
struct Timeout {
    int64_t ns = SHMSYNC_FOREVER;

    constexpr Timeout() = default;
    template <class Rep, class Period> constexpr Timeout(std::chrono::duration<Rep, Period> time)
    {
        double wanted = std::chrono::duration<double, std::nano>(time).count();
        if (wanted < static_cast<double>(SHMSYNC_FOREVER))
            ns = wanted > 0 ? static_cast<int64_t>(wanted) : 0;
    }
};

// The fault of an earlier owner that died, or nothing.
using Death = std::optional<shmsync_fault>;

namespace detail
{

inline constexpr const char *thrown = "a C++ exception was thrown";

// Tells whether its owner is being destroyed by an exception.
class Unwinding
{
  public:
    Unwinding() = default;
    Unwinding(Unwinding &&) noexcept
    {
    }
    Unwinding &operator=(Unwinding &&) noexcept
    {
        return *this;
    }
    explicit operator bool() const noexcept
    {
        return std::uncaught_exceptions() > before_;
    }

  private:
    int before_ = std::uncaught_exceptions();
};

template <class T, void (*close)(T *), int (*abort)(T *, const char *) = nullptr> class Handle
{
  public:
    // NULL after a move, on which every method throws.
    T *get() const noexcept
    {
        return handle_.get();
    }

  protected:
    template <class Open, class... Arguments> explicit Handle(Open *open, Arguments... arguments)
    {
        T *handle = nullptr;
        check(open(arguments..., &handle));
        handle_.reset(handle);
    }

  private:
    struct Closer {
        Unwinding unwinding;

        void operator()(T *handle) const noexcept
        {
            if (auto *end = abort; end && unwinding)
                end(handle, thrown);
            close(handle);
        }
    };
    std::unique_ptr<T, Closer> handle_;
};

inline Death death_of(int result)
{
    const shmsync_fault *fault = shmsync_last_fault();
    return result == SHMSYNC_OWNER_DIED && fault ? Death(*fault) : std::nullopt;
}

inline bool in_time(int result)
{
    return result != SHMSYNC_ETIMEDOUT && check(result) >= 0;
}

inline std::string_view view_of(shmsync_piece piece)
{
    return {static_cast<const char *>(piece.data), piece.size};
}

// Runs a function when it is destroyed.
template <class Function> class Finally
{
  public:
    explicit Finally(Function function) : function_(std::move(function))
    {
    }
    Finally(const Finally &) = delete;
    Finally &operator=(const Finally &) = delete;
    ~Finally()
    {
        function_();
    }

  private:
    Function function_;
};

} // namespace detail

// ---- Spaces ----

class Space
{
  public:
    // An empty name or label means the default. `flags` are added to those of `options`.
    explicit Space(const std::string &name = "", const std::string &label = "", uint32_t flags = 0,
                   shmsync_options options = {})
    {
        shmsync_space *space = nullptr;
        options.label = label.empty() ? options.label : label.c_str();
        options.flags |= flags;
        shmsync::check(shmsync_attach(name.empty() ? nullptr : name.c_str(), &options, &space));
        space_.reset(space);
    }

    shmsync_space *get() const noexcept
    {
        return space_.get();
    }
    void detach() noexcept
    {
        shmsync_detach(space_.release());
    }
    void abandon(const std::string &reason) noexcept
    {
        shmsync_abandon(space_.release(), reason.c_str());
    }
    void abort(const std::string &reason)
    {
        shmsync::check(shmsync_abort(get(), reason.c_str()));
    }
    void check() const
    {
        shmsync::check(shmsync_check(get()));
    }
    void unlink(const std::string &name)
    {
        shmsync::check(shmsync_unlink(get(), name.c_str()));
    }
    void expect(const std::string &label, int32_t pid)
    {
        shmsync::check(shmsync_expect(get(), label.c_str(), pid));
    }
    void exit_with_space(Timeout grace)
    {
        shmsync::check(shmsync_exit_with_space(get(), grace.ns));
    }

    // Marks what this thread does, until the result is destroyed. The space must outlast that.
    [[nodiscard]] auto doing(const std::string &what, const char *const *waits_for = nullptr) &
    {
        uint64_t span = 0;
        shmsync::check(shmsync_doing_begin(get(), what.c_str(), waits_for, &span));
        return detail::Finally([this, span] { shmsync_doing_end(get(), span); });
    }

  private:
    struct Leaver {
        detail::Unwinding unwinding;

        void operator()(shmsync_space *space) const noexcept
        {
            if (unwinding)
                shmsync_abandon(space, detail::thrown);
            else
                shmsync_detach(space);
        }
    };
    std::unique_ptr<shmsync_space, Leaver> space_;
};

// ---- Semaphores, events, barriers and atomics ----

// A handle that waits.
class Semaphore : public detail::Handle<shmsync_sem, shmsync_sem_close, shmsync_sem_abort>
{
  public:
    Semaphore(Space &space, const std::string &name, uint32_t flags = 0)
        : Handle(shmsync_sem_open, space.get(), name.c_str(), flags)
    {
    }
    void wait(Timeout timeout = {})
    {
        check(shmsync_sem_wait(get(), timeout.ns));
    }
    void wait_value(uint64_t value, Timeout timeout = {})
    {
        check(shmsync_sem_wait_value(get(), value, timeout.ns));
    }
    [[nodiscard]] bool poll()
    {
        return check(shmsync_sem_poll(get()));
    }
    uint64_t value() const
    {
        uint64_t value = 0;
        check(shmsync_sem_value(get(), &value));
        return value;
    }

  protected:
    Semaphore(Space &space, const std::string &name, uint32_t signalers, uint32_t flags)
        : Handle(shmsync_sem_open_signaler, space.get(), name.c_str(), signalers, flags)
    {
    }
};

class Signaler : public Semaphore
{
  public:
    Signaler(Space &space, const std::string &name, uint32_t signalers = 1, uint32_t flags = 0)
        : Semaphore(space, name, signalers, flags)
    {
    }
    void signal(uint64_t n = 1)
    {
        check(shmsync_sem_add(get(), n));
    }
    void advance(uint64_t value)
    {
        check(shmsync_sem_advance(get(), value));
    }
};

class Event : public detail::Handle<shmsync_event_handle, shmsync_event_close>
{
  public:
    Event(Space &space, const std::string &name, uint32_t flags = 0)
        : Handle(shmsync_event_open, space.get(), name.c_str(), flags)
    {
    }
    void set()
    {
        check(shmsync_event_set(get()));
    }
    void clear()
    {
        check(shmsync_event_clear(get()));
    }
    bool is_set() const
    {
        return check(shmsync_event_is_set(get()));
    }
    void wait(Timeout timeout = {})
    {
        check(shmsync_event_wait(get(), timeout.ns));
    }
};

class Barrier : public detail::Handle<shmsync_barrier, shmsync_barrier_close, shmsync_barrier_abort>
{
  public:
    Barrier(Space &space, const std::string &name, uint32_t parties, uint32_t rank,
            uint32_t flags = 0)
        : Handle(shmsync_barrier_open, space.get(), name.c_str(), parties, rank, flags)
    {
    }
    void wait(Timeout timeout = {})
    {
        check(shmsync_barrier_wait(get(), timeout.ns));
    }
};

class Atomic : public detail::Handle<shmsync_atomic, shmsync_atomic_close>
{
  public:
    Atomic(Space &space, const std::string &name, uint32_t flags = 0)
        : Handle(shmsync_atomic_open, space.get(), name.c_str(), flags)
    {
    }
    void store(uint64_t value)
    {
        check(shmsync_atomic_store(get(), value));
    }
    uint64_t load() const
    {
        uint64_t value = 0;
        check(shmsync_atomic_load(get(), &value));
        return value;
    }
    uint64_t fetch_add(uint64_t n)
    {
        check(shmsync_atomic_add(get(), n, &n));
        return n;
    }
    uint64_t exchange(uint64_t value)
    {
        check(shmsync_atomic_exchange(get(), value, &value));
        return value;
    }
    bool compare_exchange(uint64_t &expected, uint64_t desired)
    {
        return check(shmsync_atomic_compare_exchange(get(), &expected, desired));
    }
};

// ---- Locks ----

// Holds a permit until it is destroyed. Its Lock must outlast it.
class [[nodiscard]] Permit
{
  public:
    uint32_t number() const noexcept
    {
        return lock_.get_deleter().number;
    }
    // What the permit guards may need repair.
    const Death &owner_died() const noexcept
    {
        return death_;
    }
    void release() noexcept
    {
        lock_.reset();
    }

  private:
    friend class Lock;
    struct Releaser {
        uint32_t number;
        void operator()(shmsync_lock *lock) const noexcept
        {
            shmsync_lock_release(lock, number);
        }
    };
    Permit(shmsync_lock *lock, uint32_t number, int result)
        : lock_(lock, Releaser{number}), death_(detail::death_of(result))
    {
    }

    std::unique_ptr<shmsync_lock, Releaser> lock_;
    Death death_;
};

class Lock : public detail::Handle<shmsync_lock, shmsync_lock_close>
{
  public:
    Lock(Space &space, const std::string &name, uint32_t permits = 1, uint32_t flags = 0)
        : Handle(shmsync_lock_open, space.get(), name.c_str(), permits, flags)
    {
    }
    Permit acquire(Timeout timeout = {}) &
    {
        uint32_t number = 0;
        int result = check(shmsync_lock_acquire(get(), timeout.ns, &number));
        return {get(), number, result};
    }
};

// A Lock of one permit, for std::lock_guard, std::unique_lock and std::scoped_lock.
class Mutex : public detail::Handle<shmsync_lock, shmsync_lock_close>
{
  public:
    Mutex(Space &space, const std::string &name, uint32_t flags = 0)
        : Handle(shmsync_lock_open, space.get(), name.c_str(), 1U, flags)
    {
    }
    void lock()
    {
        try_lock_for(Timeout());
    }
    void unlock() noexcept
    {
        shmsync_lock_release(get(), 0);
    }
    bool try_lock()
    {
        return try_lock_for(std::chrono::seconds(0));
    }
    bool try_lock_for(Timeout timeout)
    {
        int result = shmsync_lock_acquire(get(), timeout.ns, nullptr);
        if (!detail::in_time(result))
            return false;
        if (result == SHMSYNC_OWNER_DIED || std::exchange(told_, false)) {
            death_ = detail::death_of(result);
            told_ = false;
        }
        return true;
    }
    template <class Clock, class Duration>
    bool try_lock_until(std::chrono::time_point<Clock, Duration> time)
    {
        return try_lock_for(time - Clock::now());
    }
    // For the holder: as Permit::owner_died(). It lasts until this has been asked, since
    // std::scoped_lock may take a mutex and give it up again.
    const Death &owner_died() noexcept
    {
        told_ = true;
        return death_;
    }

  private:
    Death death_;
    bool told_ = false;
};

// ---- Onces and buffers ----

class Once : public detail::Handle<shmsync_once, shmsync_once_close>
{
  public:
    Once(Space &space, const std::string &name, uint32_t flags = 0)
        : Handle(shmsync_once_open, space.get(), name.c_str(), flags)
    {
    }

    // Returns the value, which `make` returns as a string in the one caller that is chosen.
    template <class Make> std::string call(Make &&make, Timeout timeout = {})
    {
        for (;;) {
            if (check(shmsync_once_begin(get(), timeout.ns)))
                return publish(make);
            if (auto found = value())
                return *found;
        }
    }

    // Returns the value, and is never chosen.
    std::string wait(Timeout timeout = {})
    {
        for (;;) {
            check(shmsync_once_wait(get(), timeout.ns));
            if (auto found = value())
                return *found;
        }
    }

    // Does not wait.
    std::optional<std::string> value() const
    {
        char bytes[SHMSYNC_VALUE_MAX];
        size_t size = 0;
        int result = shmsync_once_get(get(), bytes, sizeof(bytes), &size, nullptr);
        if (result == SHMSYNC_EAGAIN)
            return std::nullopt;
        check(result);
        return std::string(bytes, size);
    }

  private:
    template <class Make> std::string publish(Make &make)
    try {
        std::string made(make());
        check(shmsync_once_publish(get(), made.data(), made.size()));
        return made;
    } catch (...) {
        shmsync_once_fail(get());
        throw;
    }
};

// A view lasts as long as its Buffer.
class Buffer : public detail::Handle<shmsync_buffer, shmsync_buffer_close>
{
  public:
    Buffer(Space &space, const std::string &name, uint32_t flags = 0)
        : Handle(shmsync_buffer_open, space.get(), name.c_str(), flags)
    {
    }

    // In the one caller that is chosen, `fill` gets a void * to `size` zeroed bytes.
    template <class Fill>
    const shmsync_view &create(size_t size, Fill &&fill, std::string_view metadata = {},
                               Timeout timeout = {}) &
    {
        if (check(shmsync_buffer_begin(get(), timeout.ns))) {
            try {
                void *data = nullptr;
                check(shmsync_buffer_allocate(get(), size, &data));
                fill(data);
                check(shmsync_buffer_publish(get(), metadata.data(), metadata.size()));
            } catch (...) {
                shmsync_buffer_fail(get());
                throw;
            }
        }
        if (view().size != size)
            throw Error(SHMSYNC_EMISMATCH, "the buffer has " + std::to_string(view().size) +
                                               " bytes, not " + std::to_string(size));
        return view();
    }

    const shmsync_view &wait(Timeout timeout = {}) &
    {
        check(shmsync_buffer_wait(get(), timeout.ns));
        return view();
    }

  private:
    const shmsync_view &view() const
    {
        const shmsync_view *view = nullptr;
        check(shmsync_buffer_view(get(), &view));
        return *view;
    }
};

} // namespace shmsync

#include "shmsync_messages.hpp"

#endif
