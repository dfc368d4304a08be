"""What a message is, by each way that one can travel."""

import pickle
import subprocess
import threading
import tracemalloc

import numpy
import pytest
from rig import PROGRAMS, UNDER_ASAN, in_thread

import shmsync

MIB = 1 << 20


class Unloadable:
    def __init__(self, ballast):
        self.ballast = ballast

    def __reduce__(self):
        return divmod, (1, 0), self.ballast


@pytest.fixture(params=["channel", "job", "reply"])
def way(request, space, peer):
    """A function that sends one message of up to 16 MiB, and one that receives it."""
    if request.param == "channel":
        return space.channel_writer("x", limit=16 * MIB).send, peer.channel_reader("x").recv
    jobs, work = space.queue("x", limit=16 * MIB), peer.queue("x", worker=True)
    if request.param == "job":
        return jobs.put, work.get
    replies = []

    def send(message):
        parts = jobs.stream(None)
        work.take().reply(message)
        replies.append(parts)

    return send, lambda: next(replies.pop(0))


def carry(way, message):
    send, receive = way
    send(message)
    return receive()


def peak_of(function, *arguments):
    """The most that Python and NumPy allocated, and the result."""
    tracemalloc.start()
    try:
        result = function(*arguments)
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


def test_bytes_of_every_size_arrive_as_they_are(way):
    noise = numpy.random.default_rng(0).bytes(16 * MIB)
    for size in 0, 1, 48, 49, 7168, 7169, 128 << 10, 4 * MIB - 16, 4 * MIB - 15, 16 * MIB:
        assert carry(way, noise[:size]) == noise[:size]
    assert carry(way, pickle.dumps(1)) == pickle.dumps(1)


def test_a_memoryview_of_any_layout_arrives_as_bytes(way):
    grid = numpy.arange(12, dtype="u2").reshape(3, 4)
    for array in grid, grid.T, grid[:, ::2], grid[:0], numpy.array(1.5):
        arrived = carry(way, memoryview(array))
        assert (type(arrived), arrived) == (bytes, array.tobytes())


def test_anything_else_keeps_its_type(way):
    for message in None, "", 0, bytearray(b"x" * 5000), numpy.bytes_(b"x"), {"a": [(1, b"b")]}:
        arrived = carry(way, message)
        assert (type(arrived), arrived) == (type(message), message)


def test_arrays_arrive_in_memory_of_their_own(way):
    grid = numpy.arange(6000.0).reshape(60, 100)
    objects = numpy.array([None, "x"])
    sent = [grid, grid.T, grid[::2, ::3], grid[0, :3], grid[:0], grid.astype("M8[s]"), objects]
    arrived = carry(way, sent)
    carry(way, numpy.zeros(20000))
    for mine, theirs in zip(sent, arrived, strict=True):
        numpy.testing.assert_array_equal(theirs, mine, strict=True)
        assert theirs.flags.writeable
        assert theirs.flags.aligned


def test_an_array_is_copied_once_on_each_side(way):
    send, receive = way
    array = numpy.arange(MIB)
    assert peak_of(send, {"x": array})[0] < MIB
    peak, arrived = peak_of(receive)
    assert array.nbytes <= peak < array.nbytes + MIB
    assert (arrived["x"] == array).all()


def test_a_message_above_the_limit_is_refused_at_once(way):
    for message in bytes(16 * MIB + 1), numpy.zeros(16 * MIB, "u1"):
        with pytest.raises(shmsync.UsageError, match="limit"):
            way[0](message)
    assert carry(way, "next") == "next"


def test_an_object_that_cannot_be_pickled_sends_nothing(way):
    with pytest.raises(TypeError, match="cannot pickle"):
        way[0]([numpy.zeros(1000), threading.Lock()])
    assert carry(way, "next") == "next"


@pytest.mark.parametrize("ballast", [None, numpy.zeros(1000)], ids=["plain", "buffers"])
def test_one_that_cannot_be_unpickled_is_raised_once_and_blocks_nothing(way, ballast):
    with pytest.raises(ZeroDivisionError):
        carry(way, Unloadable(ballast))
    assert carry(way, "next") == "next"


def test_a_job_that_cannot_be_unpickled_fails_for_its_caller(space, peer):
    calling = in_thread(space.queue("q").call, Unloadable(None))
    with pytest.raises(ZeroDivisionError), peer.queue("q", worker=True).take() as job:
        job.reply(job.message)
    with pytest.raises(shmsync.JobFailedError, match="ZeroDivisionError"):
        calling.result()


def test_no_reference_to_a_message_is_kept(way):
    memory = bytearray(5000)
    for _ in range(3):
        with memoryview(memory) as view:
            carry(way, view)
        carry(way, numpy.frombuffer(memory, "u1"))
        memory.append(0)  # which a view that lives on would forbid

    def churn():
        for _ in range(300):
            carry(way, bytes(1000))
            carry(way, [numpy.zeros(200)])

    churn()
    assert peak_of(churn)[0] < 100_000


ECHO = r"""
#include <shmsync.h>

int main(void)
{
    shmsync_space *space;
    shmsync_channel *in;
    shmsync_queue *jobs;
    char text[64];
    size_t size;

    return shmsync_attach(NULL, NULL, &space) ||
           shmsync_channel_open_reader(space, "c", 0, 0, &in) ||
           shmsync_queue_open(space, "q", NULL, 0, &jobs) ||
           shmsync_channel_recv(in, text, sizeof(text), &size, SHMSYNC_FOREVER) ||
           shmsync_queue_call(jobs, text, size, text, sizeof(text), &size, SHMSYNC_FOREVER) ||
           shmsync_queue_put(jobs, text, size, SHMSYNC_FOREVER);
}
"""


def test_c_reads_and_writes_the_same_bytes(space, tmp_path):
    library = PROGRAMS.parents[2] / "libshmsync.so.0"
    if UNDER_ASAN or not library.exists():
        pytest.skip("it needs a plain build of libshmsync")
    link = [library, f"-Wl,-rpath,{library.parent}", "-o", tmp_path / "echo"]
    command = ["cc", f"-I{shmsync.get_include()}", "-xc", "-", "-xnone", *link]
    subprocess.run(command, input=ECHO.encode(), check=True)

    work = space.queue("q", worker=True)
    space.channel_writer("c").send(b"a\0b")
    with subprocess.Popen([tmp_path / "echo"]) as echo:
        with work.take() as job:
            job.send(job.message)
            job.reply(memoryview(b"!"))
        assert (work.get(), echo.wait()) == (b"a\0b!", 0)


@pytest.mark.heavy
def test_tensors_of_every_sort_arrive_equal(way):
    import torch

    grid = torch.randn(60, 100)
    tagged = grid.clone()
    tagged.tag = "kept"
    sent = [
        *(grid, grid.T, grid[5:7], grid[:0], grid[0, 0], grid[0].expand(3, 100), tagged),
        *(grid.bfloat16(), grid > 0, grid.cfloat().conj(), grid.to_sparse()),
        *(grid.clone().requires_grad_(), torch.nn.Parameter(grid)),
    ]
    for mine, theirs in zip(sent, carry(way, sent), strict=True):
        torch.testing.assert_close(theirs, mine, rtol=0, atol=0)
        assert (type(theirs), vars(theirs)) == (type(mine), vars(mine))
        assert (theirs.requires_grad, theirs.is_leaf) == (mine.requires_grad, True)
        theirs.detach().zero_()


@pytest.mark.heavy
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_tensor_is_copied_once_on_each_side_without_the_rest_of_its_storage(way, requires_grad):
    import torch

    send, receive = way
    tensor = torch.randn(4, 2 * MIB, requires_grad=requires_grad)[1]
    assert peak_of(send, {"x": tensor})[0] < MIB
    peak, arrived = peak_of(receive)
    assert tensor.nbytes <= peak < tensor.nbytes + MIB
    assert torch.equal(arrived["x"], tensor)
