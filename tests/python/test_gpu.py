"""The GPU calls, on the test driver unless there is a real one. It fails a process that leaks."""

import os
from pathlib import Path

import pytest
from rig import Child

import shmsync

CUDA = """
        import ctypes
        from ctypes import byref, c_size_t, c_uint64, c_void_p
        cuda = ctypes.CDLL("libcuda.so.1")
        context, stream = c_void_p(), c_void_p()
        assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
                    or cuda.cuCtxSetCurrent(context) or cuda.cuStreamCreate(byref(stream), 1))
"""


@pytest.fixture
def gpu(monkeypatch):
    if os.path.exists("/dev/nvidiactl"):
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
        import ml_dtypes, numpy
        tensors = {"w": numpy.array([1, 2], ml_dtypes.bfloat16)}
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
    assert reader.line() == "803f0040 (2, 0) <shmsync.Memory 4 bytes on cuda:0 read-only>"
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
