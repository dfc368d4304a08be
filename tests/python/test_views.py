"""A view of a buffer stays one on its way to another process, or the attempt fails clearly."""

import copy
import gc
import io
import multiprocessing
import operator
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from rig import PATIENCE, Child, eventually, status
from test_buffers import mappings
from test_gpu import gpu  # noqa: F401

import shmsync

heavy = pytest.mark.heavy
FORK, SPAWN = multiprocessing.get_context("fork"), multiprocessing.get_context("spawn")


def dumps(thing):
    return bytes(ForkingPickler.dumps(thing))


def receiver(message, code):
    """Starts a process in which `receive()` unpickles the message."""
    prelude = f"""
        import pickle
        receive = lambda: pickle.loads({message!r})"""
    return Child(prelude + code, attach=None)


def failure_to_receive(message):
    code = """
        try:
            receive()
        except shmsync.Error as error:
            print(type(error).__name__, error)
    """
    return receiver(message, code).line()


def write_through_each(argument, queue, pipe):
    for view in argument, queue.get(), pipe.recv():
        view[0] = 1


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_arguments_queues_and_pipes_carry_views(space, method):
    context = multiprocessing.get_context(method)
    array = space.buffer("b", 4).numpy()
    queue, (theirs, ours) = context.Queue(), context.Pipe(duplex=False)
    child = context.Process(target=write_through_each, args=(array[1:], queue, theirs))
    child.start()
    queue.put(array[2:])
    ours.send(array[3:])
    child.join()
    assert (child.exitcode, array.tolist()) == (0, [0, 1, 1, 1])


@pytest.fixture(params=["Pool", "ProcessPoolExecutor"])
def call(request):
    """Calls a function in a worker that was forked before there was any buffer."""
    if request.param == "Pool":
        pool = FORK.Pool(1)
        yield lambda function, *args: pool.apply_async(function, args).get(PATIENCE)
        pool.terminate()
    else:
        with ProcessPoolExecutor(1, FORK) as executor:
            executor.submit(int).result()
            yield lambda function, *args: executor.submit(function, *args).result(PATIENCE)


def test_a_view_goes_to_a_pool_and_comes_back(call, space):
    array = space.buffer("b", 4).numpy()
    returned = call(operator.iadd, array[::-2], 5)
    assert array.tolist() == [0, 5, 0, 5]
    assert (returned.ctypes.data, returned.strides) == (array.ctypes.data + 3, (-2,))


def view_of_a_buffer_that_goes():
    with shmsync.attach() as space:
        view = space.buffer("gone", 4).numpy()
    eventually(lambda: not status(Path(space.dir))["spaces"])
    return view


def test_a_pool_survives_a_view_whose_buffer_is_gone(call):
    child_made, own = call(view_of_a_buffer_that_goes), view_of_a_buffer_that_goes()
    for use in lambda: child_made[0], lambda: np.sum(child_made), lambda: call(np.sum, own):
        with pytest.raises(shmsync.ClosedError, match=r"'gone' .* is no more"):
            use()
    assert call(abs, -1) == 1


def test_derived_arrays_keep_their_layout_and_share_one_mapping(space):
    buffer = space.buffer("b", 48)
    grid = buffer.numpy("int16", (4, 6))
    frozen = grid[1]
    frozen.flags.writeable = False
    views = [
        grid,
        grid.T,
        grid[::-1, 4::-2],
        grid[3, 5, ...],
        frozen,
        grid.view(">i4"),
        grid.view(ml_dtypes.bfloat16),
        grid.view("i2,u2")["f1"],
        grid.view("i2,u2").view(np.recarray),
        np.broadcast_to(grid[0], (2, 6)),
        np.frombuffer(buffer.buf[47:], "u1"),
        np.from_dlpack(buffer),
    ]
    describe = "[(type(v), v.dtype, v.strides, v.flags.writeable, v.tolist()) for v in views]"
    child = receiver(
        dumps(views),
        f"""
        views, again = receive(), receive()
        print(open("/proc/self/maps").read().count("shmsync:b ")); input()
        print({describe})
        del views, again
        print(open("/proc/self/maps").read().count("shmsync:b "))
        """,
    )
    assert child.line() == "1"
    grid.flat = range(24)
    child.proceed()
    assert [child.line(), child.line()] == [str(eval(describe)), "0"]


def test_views_of_tensors_stay_read_only_and_need_no_attached_sender(space, peer):
    views = peer.tensors("w", lambda: {"a": np.arange(1 << 16)})
    peer.detach()
    message = dumps(views)
    child = receiver(message, "\n        a = receive()['a']; print(a[-1], a.flags.writeable)")
    assert len(message) < 1000
    assert child.line() == "65535 False"


def test_a_memory_pickles_as_its_very_buffer_whatever_became_of_the_name(space):
    memory = space.buffer("b", 4).memory
    space.unlink("b")
    other = space.buffer("b", 4).memory
    message = pickle.dumps(memory.slice(1).slice(1, 1))
    child = receiver(message, "\n        part = receive(); part.write(b'x'); print(len(part))")
    assert child.line() == "1"
    assert (memory.read(), other.read()) == (b"\0\0x\0", bytes(4))
    with pytest.raises(TypeError, match="only the memory of a buffer"):
        pickle.dumps(shmsync.Memory())


def test_a_view_of_a_buffer_that_is_gone_says_so(space):
    message = dumps(space.buffer("b", 4, transient=True).numpy())
    space.buffer("b", 4)
    assert failure_to_receive(message).startswith("ClosedError the buffer 'b' that this process")


def test_a_view_is_not_of_a_later_generation_and_waits_for_none(daemon):
    with shmsync.attach(connect_timeout=0.5) as space:
        message = dumps(space.buffer("b", 4).numpy())
        daemon.restart()
        assert failure_to_receive(message).startswith("TimeoutError")
        space.buffer("b", 4)
        assert failure_to_receive(message).endswith("'b' was lost, and has been made anew")


def test_a_draft_is_refused_until_it_is_published(space):
    draft = space.buffer("b", writable=True).begin()
    memory = draft.allocate(4)
    array = memory.numpy()
    for view in memory.slice(1), array:
        with pytest.raises(shmsync.UsageError, match=r"draft of buffer 'b'.*publish it first"):
            dumps(view)
    draft.publish()
    assert receiver(dumps(array), "\n        receive()[1] = 7").wait() == 0
    assert array[1] == 7


def test_a_failed_draft_is_no_buffer(space):
    with space.buffer("b").begin() as draft:
        memory = draft.allocate(4)
        array = memory.numpy()
    with pytest.raises(BufferError, match="not mapped"):
        dumps(memory)
    assert dumps(array) == pickle.dumps(array)


def test_a_subclass_with_state_of_its_own_is_refused(space):
    with pytest.raises(TypeError, match="MaskedArray on a shmsync buffer would arrive as a copy"):
        dumps(np.ma.array(space.buffer("b", 2).numpy(), mask=[0, 1]))


def test_other_arrays_and_other_pickles_are_copies(space):
    view = space.buffer("b", 4).numpy()
    for other in view.copy(), view[:0], np.ones(1 << 20, "u1"), np.ma.array([1]), np.array([None]):
        assert dumps(other) == pickle.dumps(other)
    copies = pickle.loads(pickle.dumps(view)), copy.deepcopy(view)
    view[0] = 1
    assert [array[0] for array in copies] == [0, 0]


def test_an_earlier_override_still_has_its_say(space):
    child = Child("""
        import pickle
        from multiprocessing.reduction import ForkingPickler
        ForkingPickler.reducer_override = lambda _, x: (str, ("z",)) if x == 1j else NotImplemented
        space.buffer("b", 4)
        print(pickle.loads(ForkingPickler.dumps(1j)))
    """)
    assert child.line() == "z"


@pytest.mark.usefixtures("gpu", "space")
def test_gpu_memory_stays_a_view_and_a_foreign_array_on_it_is_refused():
    sender = Child("""
        from multiprocessing.reduction import ForkingPickler
        memory = space.buffer("b", 4, device="cuda").memory

        class Foreign:
            __cuda_array_interface__ = {"data": (memory.address + 1, False)}

        try:
            ForkingPickler.dumps(Foreign())
        except TypeError as error:
            print(error)
        print(ForkingPickler.dumps(memory.slice(2)).hex()); input()
        print(memory.read().hex())
        del memory
        space.detach()
    """)
    assert sender.line().startswith("a Foreign on a shmsync buffer")
    assert receiver(bytes.fromhex(sender.line()), "\n        receive().write(b'A')").wait() == 0
    sender.proceed()
    assert [sender.line(), sender.wait()] == ["00004100", 0]


def test_a_receiver_that_is_no_member_does_not_keep_the_space(daemon):
    with shmsync.attach() as space:
        code = """
        view = receive(); print(); input()
        print(view[0])
        """
        array = space.buffer("b", 4).numpy()
        child = receiver(dumps(array), code)
        child.line()
    with shmsync.attach() as space:
        assert (len(space.members()), daemon.object("b")) == (1, None)
    array[0] = 7
    child.proceed()
    assert child.line() == "7"


def test_a_receiver_that_is_a_member_keeps_a_transient_buffer(space):
    array = space.buffer("b", 4, transient=True).numpy()
    array[0] = 7
    child = Child(f"import pickle; view = pickle.loads({dumps(array)!r}); print(); input()")
    child.line()
    del array
    assert space.buffer("b", 4).buf[0] == 7


def test_a_view_of_a_persistent_buffer_needs_no_member():
    with shmsync.attach() as space:
        message = dumps(space.buffer("b", 4, persist=True).numpy())
    assert receiver(message, "\n        print(receive().size)").line() == "4"


@heavy
def test_derived_tensors_stay_views_on_both_sides(space):
    import torch

    buffer = space.buffer("b", 64)
    grid = buffer.torch("float32", (4, 4))
    model = torch.nn.Linear(4, 3)
    model.load_state_dict({"weight": grid[1:], "bias": grid[0, 1:]}, assign=True)
    views = [
        grid.T[1:, ::2],
        grid[2, 2],
        grid[:0],
        grid[0].expand(2, 4),
        grid.view(torch.bfloat16),
        grid.view(torch.complex64).conj(),
        grid.view(torch.complex64).conj().imag,
        grid[1].detach().requires_grad_(),
        grid.as_subclass(torch.nn.parameter.Buffer),
        torch.from_numpy(buffer.numpy("int32")[3:]),
    ]
    describe = """[grid.tolist()] + [(type(v), v.dtype, v.stride(), v.requires_grad, v.tolist())
                                     for v in [*views, *model.parameters()]]"""
    child = receiver(
        dumps((views, model, grid.numpy())),
        f"""
        views, model, grid = receive()
        print(open("/proc/self/maps").read().count("shmsync:b ")); input()
        print({describe})
        """,
    )
    assert child.line() == "1"
    buffer.numpy("float32")[:] = range(16)
    child.proceed()
    assert child.line() == str(eval(describe))
    assert grid.data_ptr() == buffer.memory.address


@heavy
def test_share_memory_leaves_a_writable_view_in_its_buffer_and_copies_a_read_only_one(space):
    import torch

    view = space.buffer("model", 16).torch("float32")
    address = view.data_ptr()
    gc.collect()
    assert (view.share_memory_().data_ptr(), view.is_shared()) == (address, True)
    del view
    assert mappings("model") == 0

    weights = space.tensors("w", lambda: {"w": torch.ones(2)})["w"]
    address = weights.data_ptr()
    assert weights.share_memory_().data_ptr() != address


@heavy
def test_a_tensor_that_was_written_privately_arrives_with_its_own_values(space):
    import torch

    views = space.tensors("w", lambda: {name: torch.zeros(1 << 14) for name in "ab"})
    assert views["a"].sum() == 0
    views["b"].data[-1] = 1
    address = views["a"].data_ptr()
    with SPAWN.Pool(1) as pool:
        assert pool.apply(np.sum, (views["b"].numpy(),)) == 1
        assert [pool.apply(torch.sum, (views[name],)) for name in "ab"] == [0, 1]
        pool.close(), pool.join()  # a worker that is killed leaves PyTorch's socket behind
    assert views["a"].data_ptr() == address


@heavy
def test_saved_and_deep_copied_tensors_are_copies(space):
    import torch

    view, file = space.buffer("b", 4).torch(), io.BytesIO()
    torch.save(view, file)
    file.seek(0)
    copies = torch.load(file), pickle.loads(pickle.dumps(view)), copy.deepcopy(view)
    view[0] = 1
    assert [(tensor[0], tensor.is_shared()) for tensor in copies] == [(0, False)] * 3
