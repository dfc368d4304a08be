"""The GPU calls, through the driver alone: the test driver, unless there is a real one."""

import os
from pathlib import Path

import pytest
from rig import Child

import shmsync
from shmsync._arrays import span_of

CUDA = """
        import ctypes, weakref
        from ctypes import byref, c_size_t, c_uint64, c_void_p
        os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"
        cuda = ctypes.CDLL("libcuda.so.1")
        context, stream = c_void_p(), c_void_p()
        assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
                    or cuda.cuCtxSetCurrent(context) or cuda.cuStreamCreate(byref(stream), 1))
        live = getattr(cuda, "fake_cuda_live", lambda: 0)  # what the test driver has handed out
        SIZE = 8 << 20

        def keep_busy(address, on=stream):
            for filler in range(100, 0, -1):
                assert not cuda.cuMemsetD8Async(c_uint64(address), filler, c_size_t(SIZE), on)

        class Array:
            def __init__(self, shape=(SIZE,), typestr="|u1", strides=None, first=0):
                address = c_uint64()
                assert not cuda.cuMemAlloc_v2(byref(address), c_size_t(SIZE))
                self.address = address.value
                layout = dict(shape=shape, typestr=typestr, strides=strides)
                self.__cuda_array_interface__ = dict(data=(self.address + first, False), **layout)
"""


@pytest.fixture
def gpu(monkeypatch):
    if os.path.exists("/dev/nvidiactl") or "SHMSYNC_TEST_HAS_DRIVER" in os.environ:
        return
    driver = Path(shmsync.__file__).parents[2] / "tests/gpu/driver"
    if not (driver / "libcuda.so.1").exists():
        pytest.skip("there is no GPU, and the test driver needs the CUDA toolkit")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))


def test_without_a_gpu_the_error_says_so():
    child = Child(
        """
        print(shmsync.gpu_available())
        try:
            space.buffer("b", device="cuda")
        except shmsync.GpuError as error:
            print(error)
        """,
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
    )
    assert child.line() == "False"
    assert "driver" in child.line()


@pytest.mark.usefixtures("gpu", "space")
def test_tensors_are_loaded_once_onto_a_gpu_and_outlive_their_loader(daemon):
    loader = Child("""
        import numpy
        tensors = {"w": numpy.array([1, 2], numpy.float16)}
        space.tensors("w", lambda: tensors, device="cuda:0", framework="bytes")
        space.detach()
    """)
    assert loader.wait() == 0
    assert daemon.object("w")["kind"] == "gpu_buffer"
    reader = Child("""
        import asyncio, ctypes
        buffer = space.buffer("w", device="cuda")
        part = asyncio.run(buffer.tensors_async(framework="bytes"))["w"]
        print(part.read().hex(), part.__dlpack_device__(), part)

        capsule = part.__dlpack__()
        pointer = ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype = ctypes.POINTER(ctypes.c_uint64)
        words = pointer(ctypes.py_object(capsule), b"dltensor")
        print(words[0] == part.address, words[1])
        for misuse in lambda: memoryview(part), lambda: part.write(b"x"):
            try:
                misuse()
            except BufferError:
                print("refused")
        del part, capsule
        space.detach()
    """)
    assert reader.line() == "003c0040 (2, 0) <shmsync.Memory 4 bytes on cuda:0 read-only>"
    assert [reader.line() for _ in range(3)] == ["True 2", "refused", "refused"]
    assert reader.wait() == 0


@pytest.mark.usefixtures("gpu")
def test_a_stream_waits_signals_and_is_released_by_a_fault(space, daemon):
    go, done = space.signaler("go"), space.semaphore("done")
    child = Child(
        CUDA
        + """
        go, done = space.semaphore("go"), space.signaler("done")
        go.register(); done.register()
        for _ in range(2):
            go.wait_stream(stream.value)
            done.signal_stream(stream.value)
        print()
        cuda.cuStreamSynchronize(stream)
        try:
            go.check_stream()
        except shmsync.AbortedError as error:
            print(error.fault.reason)
        space.detach()
        cuda.cuStreamDestroy_v2(stream)
    """
    )
    child.line()
    assert done.value == 0
    go.signal()
    assert done.wait() == 1
    go.abort("enough")
    assert [child.line(), child.wait()] == ["enough", 0]
    with pytest.raises(shmsync.AbortedError):
        done.wait()


@pytest.mark.usefixtures("gpu", "space")
def test_a_device_handle_points_at_its_place_in_a_buffer():
    child = Child("""
        import struct
        buffer = space.buffer("counts", 64, writable=True, device="cuda")
        handle = space.signaler("s").device_handle(signals=True, buffer=buffer, offset=8)
        print(struct.unpack("4Q", handle)[0] - buffer.memory.address)
        space.detach()
    """)
    assert [child.line(), child.wait()] == ["8", 0]


@pytest.mark.usefixtures("gpu", "space")
def test_memory_that_exists_is_shared_until_its_owner_dies():
    owner = Child(
        CUDA
        + """
        address = c_uint64()
        assert not cuda.cuMemAlloc_v2(byref(address), c_size_t(4096))
        assert not cuda.cuMemsetD8Async(address, 7, c_size_t(4096), stream)
        cuda.cuStreamSynchronize(stream)
        space.once("kv").begin().publish_gpu((address.value + 16, 2))
        print(); input()
    """
    )
    owner.line()
    user = Child("""
        once = space.once("kv")
        for _ in range(2):
            print(once.map_gpu().read().hex())
        print(once.wait_dropped(1).pid)
        space.detach()
    """)
    assert [user.line(), user.line()] == ["0707", "0707"]
    owner.kill()
    assert [user.line(), user.wait()] == [str(owner.pid), 0]


@pytest.mark.usefixtures("gpu")
def test_a_normal_exit_after_a_signal_from_a_stream_is_a_clean_leave(space):
    done = space.semaphore("done")
    child = Child(
        CUDA
        + """
        done = space.signaler("done")
        done.register()
        keep_busy(Array().address)
        done.signal_stream(stream.value)
    """
    )
    assert [done.wait(), child.wait()] == [1, 0]
    with pytest.raises(shmsync.ClosedError):
        done.wait()


@pytest.mark.usefixtures("gpu", "space")
def test_stream_0_is_that_of_the_streams_own_gpu():
    child = Child(
        CUDA
        + """
        from types import SimpleNamespace as Like
        count = ctypes.c_int()
        cuda.cuDeviceGetCount(byref(count))
        last = count.value - 1
        go = space.signaler("go")
        go.register()

        def is_parked(gpu):
            assert not (cuda.cuDevicePrimaryCtxRetain(byref(context), gpu)
                        or cuda.cuCtxPushCurrent_v2(context))
            parked = cuda.cuStreamQuery(None) != 0
            go.signal()
            assert not (cuda.cuStreamSynchronize(None) or cuda.cuCtxPopCurrent_v2(byref(context)))
            return parked

        for like, gpu in [
            (0, 0),
            (Like(cuda_stream=0, device=Like(index=last)), last),  # PyTorch's
            (Like(ptr=0, device_id=last), last),  # CuPy's
            (Like(ptr=0, device_id=-1), 0),
        ]:
            go.wait_stream(like)
            assert is_parked(gpu), like
    """
    )
    assert child.wait() == 0


@pytest.mark.usefixtures("gpu", "space")
def test_streams_of_cuda_bindings_are_accepted():
    pytest.importorskip("cuda.bindings")
    child = Child(
        CUDA
        + """
        from cuda.bindings import driver, runtime
        done = space.signaler("done")
        done.register()
        for kind in driver.CUstream, runtime.cudaStream_t:
            done.signal_stream(kind(stream.value))
            print(done.wait())
    """
    )
    assert [child.line(), child.line(), child.wait()] == ["1", "2", 0]


@pytest.mark.usefixtures("gpu", "space")
def test_dropping_the_last_view_neither_waits_nor_spoils_a_capture():
    child = Child(
        CUDA
        + """
        go, graph = space.signaler("go"), c_void_p()
        go.register()
        views = [space.buffer(name, SIZE, writable=True, device="cuda").memory for name in "abc"]
        keep_busy(views[0].address)
        mapped = live()

        del views[0]
        go.wait_stream(stream.value)
        keep_busy(views[0].address)
        del views[0]
        space.buffer("other", device="cuda").close()
        go.signal()
        assert not cuda.cuStreamSynchronize(stream)

        space.buffer("d", 1, device="cuda").close()
        assert live() == max(mapped - 2, 0)
        space.detach()
        del go
        assert not cuda.cuStreamBeginCapture_v2(stream, 0)
        del views[0]  # and with it the last of the space
        assert not cuda.cuStreamEndCapture(stream, byref(graph))

        shmsync.attach().detach()
        assert live() <= 1  # the stream
    """
    )
    assert child.wait() == 0


@pytest.mark.usefixtures("gpu", "space")
def test_a_failed_fill_is_unmapped_after_its_work_and_its_tensors():
    child = Child(
        CUDA
        + """
        import contextlib
        buffer, kept = space.buffer("b", device="cuda"), []

        def fill(memory):
            keep_busy(memory.address)
            kept.append(len(kept) and (memory.address, memory.__dlpack__()))
            raise KeyError

        counts = []
        for _ in range(2):
            with contextlib.suppress(KeyError):
                buffer.create(SIZE, fill)
            counts.append(live())
        assert counts in ([2, 3], [0, 0])  # two streams, and then a mapping

        keep_busy(kept[1][0])
        kept.clear()
        buffer.close()
        assert not cuda.cuStreamQuery(stream) and live() == counts[0]
    """
    )
    assert child.wait() == 0


@pytest.mark.usefixtures("gpu", "space")
def test_reads_and_writes_come_after_the_work_on_stream_0():
    child = Child(
        CUDA
        + """
        memory = space.buffer("b", SIZE, writable=True, device="cuda").memory
        keep_busy(memory.address, None)
        print(memory.slice(0, 2).read().hex())

        keep_busy(memory.address, None)
        memory.write(b"\\7")
        print(memory.slice(0, 2).read().hex())

        memory.write(bytes(4))
        source = Array((1,), "<u2")
        keep_busy(source.address, None)
        memory.write(source, 1)
        print(memory.slice(0, 4).read().hex())

        memory.write(b"\\7\\7")
        source.__cuda_array_interface__["stream"] = stream.value
        keep_busy(source.address)
        memory.write(source, 2)
        memory.write(memory.slice(0, 1), 4)
        space.detach()
        print(memory.slice(0, 5).read().hex())
        try:
            memory.write(Array((2,), strides=(2,)))
        except ValueError as error:
            print(error)
    """
    )
    assert [child.line() for _ in range(4)] == ["0101", "0701", "00010100", "0707010107"]
    assert "not contiguous" in child.line()


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("ending", ["close", "kill", "exit"])
def test_shared_storage_is_kept_until_its_importer_lets_go(ending):
    owner = Child(
        CUDA
        + """
        import threading
        once, array, freed = space.once("kv"), Array((3, 2), "<u2", (-8, 2), 16), threading.Event()
        weakref.finalize(array, freed.set)
        keep_busy(array.address)
        once.begin().publish_gpu(array)
        del array
        while not input():
            space.detach()
            print(freed.is_set())
        print(freed.wait())
    """
    )
    importer = Child("""
        once = space.once("kv")
        once.wait()
        memory, layout = once._import("cuda")
        print(memory.read().hex(), layout.decode())
        space.detach()
        print()
        if input():
            del memory
            once.close()
            input()
    """)
    contents, layout = importer.line().split(" ", 1)
    assert contents == "01" * 20
    assert '"dtype": "<u2", "item_size": 2, "shape": [3, 2], "strides": [-8, 2]' in layout
    importer.line()

    owner.proceed()
    assert owner.line() == "False"
    if ending == "kill":
        importer.kill()
    else:
        print("close" * (ending == "close"), file=importer.process.stdin, flush=True)
    print("wait", file=owner.process.stdin, flush=True)
    assert owner.line() == "True"


@pytest.mark.usefixtures("gpu")
def test_a_parked_stream_keeps_its_semaphore_and_holds_up_no_detach(space, daemon):
    go = space.signaler("go")
    child = Child(
        CUDA
        + """
        def park():
            go = space.semaphore("go")
            go.register()
            go.wait_value_stream(2, stream.value)

        memory = space.buffer("b", 1, device="cuda").memory
        park()
        del memory
        print(); input()
        space.detach()
        print("left")
    """
    )
    child.line()
    go.signal()
    assert not go.broken
    daemon.kill()
    child.proceed()
    assert child.line() == "left"
    daemon.start()


def test_the_headers_come_with_the_package():
    assert "class device_sem" in Path(shmsync.get_include(), "shmsync_device.cuh").read_text()


@pytest.mark.heavy
def test_the_layout_of_a_tensor_gives_the_same_tensor(space):
    torch = pytest.importorskip("torch")

    class AsIfOnGpu(torch.Tensor):
        is_cuda = True

    memory = space.buffer("b", 48, writable=True).memory
    whole = memory.torch("bfloat16", (4, 6)).copy_(torch.arange(24).view(4, 6))
    for tensor in whole, whole[1:3, ::2].t(), whole[2, 3], whole[1].expand(2, 6):
        span = span_of(tensor.as_subclass(AsIfOnGpu))
        again = memory.slice(span.address - memory.address, span.size)._array(span.layout)
        assert torch.equal(again, tensor)
        assert (again.dtype, again.stride()) == (tensor.dtype, tensor.stride())
        assert span.layout.is_contiguous() == tensor.is_contiguous()
