// Channels and queues for C++, whose messages are bytes. shmsync.hpp includes this.
#ifndef SHMSYNC_MESSAGES_HPP
#define SHMSYNC_MESSAGES_HPP

#include "shmsync.hpp"

namespace shmsync
{

namespace detail
{
using Channel = Handle<shmsync_channel, shmsync_channel_close, shmsync_channel_abort>;
}

class ChannelWriter : public detail::Channel
{
  public:
    ChannelWriter(Space &space, const std::string &name, uint32_t readers = 1,
                  const shmsync_channel_options &options = {}, uint32_t flags = 0)
        : Handle(shmsync_channel_open_writer, space.get(), name.c_str(), readers, &options, flags)
    {
    }
    void wait_connected(Timeout timeout = {})
    {
        check(shmsync_channel_wait_connected(get(), timeout.ns));
    }
    void send(std::string_view message, Timeout timeout = {})
    {
        check(shmsync_channel_send(get(), message.data(), message.size(), timeout.ns));
    }
};

class ChannelReader : public detail::Channel
{
  public:
    ChannelReader(Space &space, const std::string &name, uint32_t rank = 0, uint32_t flags = 0)
        : Handle(shmsync_channel_open_reader, space.get(), name.c_str(), rank, flags)
    {
    }

    // Lends the next message to `read`, as a std::string_view, and returns what that returns.
    template <class Read> auto borrow(Read &&read, Timeout timeout = {})
    {
        shmsync_piece message{};
        check(shmsync_channel_borrow(get(), timeout.ns, &message));
        detail::Finally release([this] { shmsync_channel_release(get()); });
        return read(detail::view_of(message));
    }
    std::string recv(Timeout timeout = {})
    {
        return borrow([](std::string_view message) { return std::string(message); }, timeout);
    }
};

// Destroying a job that has not been answered or finished fails it. Its Worker must outlast it.
class [[nodiscard]] Job
{
  public:
    Job(Job &&other) noexcept : job_(std::exchange(other.job_, {})), death_(other.death_)
    {
    }
    Job &operator=(Job other) noexcept
    {
        std::swap(job_, other.job_);
        death_ = other.death_;
        return *this;
    }
    ~Job()
    {
        if (job_.queue)
            shmsync_job_fail(&job_, unwinding_ ? detail::thrown : "the worker dropped the job");
    }

    shmsync_job *get() noexcept
    {
        return &job_;
    }
    // It is lent until the job is over.
    std::string_view message() const noexcept
    {
        return detail::view_of(job_.message);
    }
    const Death &owner_died() const noexcept
    {
        return death_;
    }
    bool cancelled() const
    {
        return check(shmsync_job_cancelled(&job_));
    }
    void send(std::string_view part, Timeout timeout = {})
    {
        check(shmsync_job_send(&job_, part.data(), part.size(), timeout.ns));
    }
    void reply(std::string_view reply, Timeout timeout = {})
    {
        check(shmsync_job_reply(&job_, reply.data(), reply.size(), timeout.ns));
        job_ = {};
    }
    void finish()
    {
        check(shmsync_job_finish(&job_));
        job_ = {};
    }
    void fail(const std::string &text)
    {
        check(shmsync_job_fail(&job_, text.c_str()));
        job_ = {};
    }

  private:
    friend class Worker;
    Job(const shmsync_job &job, int result) : job_(job), death_(detail::death_of(result))
    {
    }

    shmsync_job job_;
    Death death_;
    detail::Unwinding unwinding_;
};

// A handle that sends jobs.
class Queue : public detail::Handle<shmsync_queue, shmsync_queue_close>
{
  public:
    Queue(Space &space, const std::string &name, const shmsync_queue_options &options = {},
          uint32_t flags = 0)
        : Handle(shmsync_queue_open, space.get(), name.c_str(), &options, flags)
    {
    }
    void put(std::string_view message, Timeout timeout = {})
    {
        check(shmsync_queue_put(get(), message.data(), message.size(), timeout.ns));
    }

    // Lends each part of the reply to `read`. The timeout is for each part.
    template <class Read> void stream(std::string_view message, Read &&read, Timeout timeout = {})
    {
        exchange(message, read, [timeout] { return timeout.ns; });
    }

    // The timeout is for the whole reply.
    std::string call(std::string_view message, Timeout timeout = {})
    {
        auto start = std::chrono::steady_clock::now();
        auto left = [=] {
            return Timeout(std::chrono::nanoseconds(timeout.ns) -
                           (std::chrono::steady_clock::now() - start))
                .ns;
        };
        std::string reply;
        exchange(
            message, [&reply](std::string_view part) { reply += part; }, left);
        return reply;
    }

  protected:
    using Handle::Handle;

  private:
    template <class Read, class Left>
    void exchange(std::string_view message, Read &&read, Left left)
    {
        shmsync_piece piece{message.data(), message.size()};
        shmsync_call call{};
        detail::Finally close([&call] { shmsync_call_close(&call); });

        check(shmsync_queue_start(get(), &piece, 1, left(), &call));
        for (bool more = true; more;) {
            more = check(shmsync_call_next(&call, left(), &piece)) == SHMSYNC_PART;
            if (piece.data)
                read(detail::view_of(piece));
        }
    }
};

class Worker : public Queue
{
  public:
    Worker(Space &space, const std::string &name, const shmsync_queue_options &options = {},
           uint32_t flags = 0)
        : Queue(shmsync_queue_open_worker, space.get(), name.c_str(), &options, flags)
    {
    }
    Job take(Timeout timeout = {}) &
    {
        shmsync_job job{};
        int result = check(shmsync_queue_take(get(), timeout.ns, &job));
        return {job, result};
    }
};

} // namespace shmsync

#endif
