"""Buffers, and the arrays and tensors on them."""

import gc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from rig import Child, eventually

import shmsync


def mappings(name):
    with open("/proc/self/maps") as maps:
        return sum(f"shmsync:{name} " in line for line in maps)


def test_a_writable_buffer_is_one_memory_in_every_process(space):
    buffer = space.buffer("b", 32, writable=True)
    array = buffer.numpy("int32", (2, 3), offset=8)
    array[1, 2] = 7
    child = Child("""
        view = space.buffer("b", 32, writable=True).buf.cast("i")
        view[2] = view[7] + 1
    """)
    assert child.wait() == 0
    assert array[0, 0] == np.frombuffer(buffer, "int32")[2] == np.from_dlpack(buffer)[8] == 8
    with pytest.raises(ValueError, match="has 32 bytes, not 64"):
        space.buffer("b", 64)


def test_a_published_buffer_is_read_only_and_has_its_metadata(space, peer):
    space.buffer("b").create(4, lambda memory: memory.write(b"abcd"), metadata=b"v1")
    buffer = peer.buffer("b")
    assert (bytes(buffer), buffer.metadata, buffer.generation) == (b"abcd", b"v1", 1)
    assert repr(buffer) == "<shmsync.Buffer 'b' in 'default' 4 bytes read-only>"
    for array in buffer.numpy(), np.from_dlpack(buffer):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
    with pytest.raises(TypeError, match="read-only"):
        buffer.memory.write(b"x")
    with pytest.raises(ValueError, match="writable=True"):
        peer.buffer("b", writable=True).wait()


@pytest.mark.parametrize("view", [memoryview, np.from_dlpack, lambda b: b.numpy()[1:]])
def test_a_view_keeps_the_buffer_after_a_close_and_then_frees_it(space, daemon, view):
    with space.buffer("kept", transient=True) as buffer:
        buffer.create(2, lambda memory: memory.write(b"xx"))
        kept = view(buffer)
    gc.collect()
    assert (kept[0], daemon.object("kept")["handles"]) == (ord("x"), 1)
    del kept
    assert (mappings("kept"), daemon.object("kept")) == (0, None)


def test_a_view_outlasts_a_detach(space):
    array = space.buffer("b", 8, writable=True).numpy()
    space.detach()
    array[:] = 3
    assert array.sum() == 24


def test_a_capsule_that_nobody_takes_lets_go(space):
    with space.buffer("lent", 8) as buffer:
        capsules = [buffer.__dlpack__(), buffer.__dlpack__(max_version=(1, 0))]
    assert mappings("lent") == 1
    capsules.clear()
    assert mappings("lent") == 0


def test_an_array_on_a_draft_survives_the_end_of_the_attempt(space, peer):
    arrays = []

    def fill(memory):
        arrays.append(memory.numpy())
        arrays[-1][:] = len(arrays)
        if len(arrays) == 1:
            raise OSError("first try")

    with pytest.raises(OSError, match="first try"):
        space.buffer("drafted").create(4096, fill)
    assert mappings("drafted") == 0
    space.buffer("drafted").create(4096, fill)
    assert (arrays[0].sum(), arrays[1][0]) == (0, 2)
    for array in arrays:
        array[:] = 9
    assert peer.buffer("drafted").wait().read() == b"\2" * 4096


def test_closing_fails_a_draft_that_has_a_view(space, peer):
    buffer = space.buffer("b")
    draft = buffer.begin()
    array = draft.allocate(8).numpy()
    buffer.close()
    array[0] = 1
    assert peer.buffer("b").begin(0).number == 2
    with pytest.raises(shmsync.ClosedError):
        draft.publish()


def test_tensors_are_loaded_once_and_tied_ones_stored_once(space, daemon):
    big = np.arange(2**18, dtype=np.float32).reshape(512, 512)
    given = {
        "big": big,
        "tied": big,
        "strided": big[:3, :4].T,
        "half": np.array([1.5, -2], ml_dtypes.bfloat16),
        "swapped": np.array([1, 2], ">i2"),
        "scalar": np.float64(2.5),
        "empty": np.zeros((0, 3), bool),
        'näme "x"': np.array([1j]),
    }
    views = space.tensors("w", lambda: given)
    assert list(views) == list(given)
    for name, array in given.items():
        assert (views[name].shape, views[name].dtype.name) == (array.shape, array.dtype.name)
        assert (views[name] == array).all()
    assert big.nbytes < daemon.object("w")["bytes"] < 2 * big.nbytes
    assert Child("print(space.tensors('w', lambda: 1 / 0)['big'][511, 511])").line() == "262143.0"


@pytest.mark.parametrize(
    ("loaded", "text"),
    [([], "dict of tensors"), ({"a": [1]}, "is a list"), ({"a": np.array(["x"])}, "not a number")],
)
def test_a_loader_that_returns_something_else_fails_its_attempt(space, loaded, text):
    with pytest.raises(TypeError, match=text):
        space.tensors("w", lambda: loaded)
    assert space.tensors("w", dict) == {}


def test_a_buffer_of_something_else_is_not_taken_for_tensors(space):
    space.buffer("w", 8)
    with pytest.raises(ValueError, match="does not hold tensors"):
        space.tensors("w")


def test_neither_numpy_nor_pytorch_is_needed(space):
    space.tensors("w", lambda: {"a": np.array([1, 2], "uint8")})
    child = Child("""
        sys.modules.update(numpy=None, torch=None)
        print(space.tensors("w", framework="bytes")["a"].read())
    """)
    assert child.line() == r"b'\x01\x02'"


@pytest.mark.heavy
def test_pytorch_tensors_share_one_copy_and_a_stray_write_stays_private(space, peer):
    import torch

    weight = torch.randn(64, 32).bfloat16()
    given = {"w": weight, "t": weight.T, "step": torch.tensor(3), "none": torch.zeros(0, 2)}
    mine, theirs = space.tensors("w", lambda: given), peer.tensors("w")
    for name, tensor in given.items():
        assert theirs[name].dtype == tensor.dtype
        assert torch.equal(theirs[name], tensor)
    assert (peer.tensors("w", framework="numpy")["w"] == weight.float().numpy()).all()

    mine["w"].zero_()
    assert torch.equal(theirs["w"], weight)

    shared = space.buffer("b", 16, writable=True)
    shared.torch(torch.float32, (2, 2))[1, 1] = 5
    assert peer.buffer("b").torch("float32")[3] == 5
    assert torch.from_dlpack(shared).data_ptr() == shared.memory.address


def test_freeing_one_starts_no_io_uring_thread(space, daemon):
    """Some releases of libuv would start one that spins, and the wheel brings its own."""
    with space.buffer("b", transient=True) as buffer:
        buffer.create(1, lambda memory: memory.write(b"x"))
    eventually(lambda: not daemon.object("b"))
    names = [comm.read_text() for comm in Path(f"/proc/{daemon.process.pid}/task").glob("*/comm")]
    assert "shmsyncd\n" in names
    assert not [name for name in names if name.startswith("iou-")]
