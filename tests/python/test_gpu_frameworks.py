"""PyTorch and CuPy on a real GPU. Their runtime does not run on the test driver."""

import importlib.util
import os
from pathlib import Path

import pytest
from rig import Child

import shmsync

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="there is no GPU")

TORCH = """
        import torch

        def keep_busy():
            torch.cuda._sleep(200_000_000)
"""


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


@needs("torch")
@pytest.mark.usefixtures("space")
def test_torch_tensors_go_into_a_gpu_buffer_and_reach_another_process():
    tensors = """
        grid = torch.arange(12, device="cuda").view(3, 4)
        tensors = {"turned": grid.t(), "half": grid.bfloat16(), "host": grid.cpu()}
"""
    loader = Child(
        TORCH
        + tensors
        + """
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            keep_busy()
            tensors["late"] = torch.full([5], 7, device="cuda")
            torch.Tensor.cpu = lambda self: sys.exit("it left the GPU") if self.is_cuda else self
            space.tensors("w", lambda: tensors, device="cuda")
    """
    )
    assert loader.wait() == 0
    reader = Child(
        TORCH
        + tensors
        + """
        shared = space.tensors("w", device="cuda")
        assert shared.pop("late").tolist() == [7] * 5
        for name, tensor in tensors.items():
            assert shared[name].dtype == tensor.dtype and torch.equal(shared[name], tensor.cuda())
    """
    )
    assert reader.wait() == 0


@needs("torch")
@pytest.mark.usefixtures("space")
def test_torch_tensor_is_shared_finished_and_whole_and_outlives_its_once():
    owner = Child(
        TORCH
        + """
        tensor = torch.zeros(4, 6, dtype=torch.bfloat16, device="cuda")
        values = torch.arange(24, device="cuda").view(4, 6)
        keep_busy()
        tensor.copy_(values)
        once = space.once("kv")
        once.begin().publish_gpu(tensor[1:3, ::2].t())
        input()
        once.close()
        del tensor
        others = [torch.ones(4, 6, dtype=torch.bfloat16, device="cuda") for _ in range(100)]
        torch.cuda.synchronize()
        print(); input()
    """
    )
    importer = Child("""
        once = space.once("kv")
        once.wait()
        tensor = once.map_tensor()
        while True:
            print(tensor.dtype, tensor.stride(), tensor.int().tolist())
            input()
    """)
    expected = "torch.bfloat16 (2, 6) [[6, 12], [8, 14], [10, 16]]"
    assert importer.line() == expected
    owner.proceed()
    owner.line()
    importer.proceed()
    assert importer.line() == expected


@needs("torch")
@pytest.mark.usefixtures("space")
def test_torch_expandable_segments_are_refused_by_name():
    child = Child(
        """
        import torch
        try:
            space.once("kv").begin().publish_gpu(torch.ones(4, device="cuda"))
        except shmsync.GpuError as error:
            print(error)
        """,
        env={**os.environ, "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    )
    assert "expandable_segments:False" in child.line()


@needs("torch")
@pytest.mark.parametrize("stream", ["default_stream", "Stream"])
def test_torch_graph_is_replayed_between_a_wait_and_a_signal(space, stream):
    go, done = space.signaler("go"), space.semaphore("done")
    child = Child(
        TORCH
        + f"""
        go, done = space.semaphore("go"), space.signaler("done")
        go.register(); done.register()
        memory = space.buffer("runs", 1, writable=True, device="cuda").memory
        runs, spare = memory.torch(), space.buffer("spare", 1, device="cuda").torch()

        graph = torch.cuda.CUDAGraph()
        runs.add_(0)
        with torch.cuda.graph(graph):
            runs.add_(1)
            del spare
        graph.replay()
        torch.cuda.synchronize()

        stream = torch.cuda.{stream}()
        with torch.cuda.stream(stream):
            for _ in range(3):
                go.wait_stream(stream)
                graph.replay()
                done.signal_stream(stream)
            print(stream.query())
            print(memory.read()[0])
        go.check_stream()
    """
    )
    assert [child.line(), done.value] == ["False", 0]
    go.signal(3)
    assert [child.line(), child.wait(), done.value] == ["4", 0, 3]
    with pytest.raises(shmsync.ClosedError):
        done.wait_value(4)


@needs("cupy")
def test_cupy_arrays_and_streams_are_shared_and_ordered(space):
    go, done = space.signaler("go"), space.semaphore("done")
    owner = Child("""
        import cupy
        go, done = space.semaphore("go"), space.signaler("done")
        go.register(); done.register()
        array = cupy.arange(6, dtype="int16").reshape(2, 3)
        array += 0
        space.buffer("copy", device="cuda").create(12, lambda memory: memory.write(array))
        space.once("kv").begin().publish_gpu(array[::-1, 1:])

        with cupy.cuda.Stream(non_blocking=True) as stream:
            go.wait_stream(stream)
            array += 10
            done.signal_stream(stream)
        print(); input()
    """)
    owner.line()
    go.signal()
    done.wait()
    importer = Child("""
        import cupy
        print(space.once("kv").map_tensor().tolist())
        print(cupy.from_dlpack(space.buffer("copy", device="cuda").wait()).view("int16").tolist())
    """)
    assert [importer.line(), importer.line()] == ["[[14, 15], [11, 12]]", "[0, 1, 2, 3, 4, 5]"]
    assert importer.wait() == 0


@needs("cupy")
def test_cupy_kernel_waits_inside_a_replayed_graph(space):
    go, done = space.signaler("go"), space.semaphore("done")
    source = (Path(__file__).parents[1] / "gpu/stage.cu").read_text()
    child = Child(f"""
        import cupy, numpy
        stage = cupy.RawKernel({source!r}, "stage", options=("-I" + shmsync.get_include(),))
        go, done = space.semaphore("go"), space.signaler("done")
        handles = [go.device_handle(), done.device_handle(signals=True)]
        sems = [numpy.frombuffer(handle, [("words", "u8", 4)]) for handle in handles]
        runs = cupy.zeros(1, "int32")
        stage((1,), (1,), (*sems, numpy.uint64(0)))
        cupy.cuda.Device().synchronize()

        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            stage((1,), (1,), (*sems, runs))
            graph = stream.end_capture()
            for _ in range(3):
                graph.launch()
            print()
            print(runs.item())
    """)
    child.line()
    for number in 1, 2, 3:
        assert done.value == number - 1
        go.signal()
        assert done.wait() == number
    assert [child.line(), child.wait()] == ["3", 0]
