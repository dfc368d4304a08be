"""Whatever a state dict holds gives the right values, or a TypeError that names it."""

import subprocess
from collections.abc import Mapping

import ml_dtypes
import numpy as np
import pytest
from rig import PROGRAMS, Child

heavy = pytest.mark.heavy
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PendingDeprecationWarning")


@pytest.fixture
def torch():
    import torch

    return torch


class Lazy(Mapping):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter("0123")

    def __len__(self):
        return 4

    def __getitem__(self, name):
        return self.make(int(name))


def assert_refused(space, value, text):
    with pytest.raises(TypeError, match=rf"'fc\.weight'.*{text}"):
        space.tensors("w", lambda: {"fine": np.ones(2), "fc.weight": value})
    assert space.tensors("w", dict) == {}


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.ma.array([1, 2], mask=[False, True]), "mask"),
        (np.ma.masked, "mask"),
        (np.zeros(2, "i4,f4").view(np.recarray), "not a number"),
        (np.array([None]), "not a number"),
        ({"extra": "state"}, "is a dict"),
        (None, "is a NoneType"),
    ],
)
def test_what_numpy_cannot_store_is_named(space, value, text):
    assert_refused(space, value, text)


def test_odd_arrays_keep_their_values(space):
    class Boastful(np.ndarray):
        shape, nbytes = (1 << 20,), 8 << 20

    numbers = np.arange(1, 5)
    given = {
        "native": numbers,
        "same bytes, other order": numbers.view(numbers.dtype.newbyteorder()),
        "complex": np.array([1 + 2j], ">c8"),
        "reversed": numbers[::-1],
        "broadcast": np.broadcast_to(numbers[:1], 4),
        "unmasked": np.ma.array([1, 2]),
        "matrix": np.matrix([[1, 2]]),
        "boastful": np.ones(2).view(Boastful),
        "0-dim": np.array(7),
    }
    views = space.tensors("w", lambda: given)
    assert {n: v.tolist() for n, v in views.items()} == {n: v.tolist() for n, v in given.items()}


@pytest.mark.parametrize("dtype", ["int4", "float6_e2m3fn", "float8_e4m3fn"])
def test_a_reader_need_not_import_ml_dtypes(space, dtype):
    if not hasattr(ml_dtypes, dtype):
        pytest.skip(f"this ml_dtypes has no {dtype}")
    space.tensors("w", lambda: {"a": np.array([1, -2], getattr(ml_dtypes, dtype))})
    child = Child("""
        sys.modules["ml_dtypes"] = None
        try:
            space.tensors("w")
        except TypeError as error:
            print(error)
        del sys.modules["ml_dtypes"]
        array = space.tensors("w")["a"]
        print(array.dtype, array.astype(int))
    """)
    refusal = child.line()
    assert "'a'" in refusal
    assert "install ml_dtypes" in refusal
    assert child.line() == f"{dtype} [ 1 -2]"


@pytest.mark.parametrize("make", [np.float64, lambda n: np.full(1, n)])
def test_values_made_on_demand_are_not_taken_for_tied(space, make):
    views = space.tensors("w", lambda: Lazy(make))
    assert [view.item() for view in views.values()] == [0, 1, 2, 3]


def test_a_lazy_mapping_may_repeat_an_array_but_not_refill_it(space):
    scratch = np.zeros(3)

    def refill(number):
        scratch[:] = number % 3
        return scratch

    with pytest.raises(TypeError, match=r"'1'.*reused its memory"):
        space.tensors("w", lambda: Lazy(refill))
    views = space.tensors("w", lambda: Lazy(lambda _: scratch))
    assert len({view.ctypes.data for view in views.values()}) == 1


def shrunk(tensor, size):
    tensor.untyped_storage().resize_(size)
    return tensor


def wrapper(torch, **options):
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    return torch.Tensor._make_wrapper_subclass(Wrapper, (2,), **options)


def packed(torch):
    class Packed(torch.Tensor):
        shape = (4,)

    return torch.ones(2).as_subclass(Packed)


REFUSED = {
    "masked": (lambda t: t.masked.masked_tensor(t.ones(2), t.ones(2) > 0), "MaskedTensor"),
    "wrapper": (wrapper, "no data of its own"),
    "wrapper at an offset": (lambda t: wrapper(t, strides=(1,), storage_offset=4), "no data"),
    "packed": (packed, "another dtype or shape"),
    "uninitialised": (lambda t: t.nn.LazyLinear(2).state_dict()["weight"], "not initialised"),
    "nested": (lambda t: t.nested.nested_tensor([t.ones(1), t.ones(2)]), "nested"),
    "jagged": (lambda t: t.nested.nested_tensor([t.ones(1)], layout=t.jagged), "nested"),
    "sparse": (lambda t: t.ones(2).to_sparse(), "sparse"),
    "meta": (lambda t: t.ones(2, device="meta"), "without data"),
    "fake": (lambda t: t._subclasses.FakeTensorMode().from_tensor(t.ones(2)), "FakeTensor"),
    "functional": (lambda t: t._to_functional_tensor(t.ones(2)), "no data"),
    "zero": (lambda t: t._efficientzerotensor(2), "no data"),
    "batched": (lambda t: t._C._functorch._add_batch_dim(t.ones(2, 2), 0, 1), "no data"),
    "freed": (lambda t: shrunk(t.ones(4), 0), "freed"),
    "one byte short": (lambda t: shrunk(t.ones(8)[1::2], 31), "too small"),
    "without a scale": (lambda t: t.ones(2, dtype=t.uint8).view(t.quint8), "scale"),
}


@heavy
@pytest.mark.parametrize("kind", REFUSED)
def test_what_pytorch_cannot_store_is_named(space, torch, kind):
    make, text = REFUSED[kind]
    assert_refused(space, make(torch), text)


@heavy
def test_a_distributed_tensor_is_named(space, torch):
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        shard = distribute_tensor(torch.ones(4), init_device_mesh("cpu", (2,)), [Shard(0)])
        assert_refused(space, shard, "DTensor")
    finally:
        torch.distributed.destroy_process_group()


@heavy
def test_a_storage_that_a_lazy_mapping_frees_later_is_named(space, torch):
    made = [torch.ones(1)]

    def gather(_):
        shrunk(made[-1], 0)
        made.append(torch.ones(4))
        return made[-1]

    with pytest.raises(TypeError, match=r"'0'.*freed"):
        space.tensors("w", lambda: Lazy(gather))


@heavy
def test_odd_tensors_keep_their_values(space, torch):
    class Plain(torch.Tensor):
        pass

    class Doubled(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, function, types, args, kwargs=None):
            args = [2 * numbers if isinstance(arg, cls) else arg for arg in args]
            return function(*args, **kwargs or {})

    numbers, wave = torch.tensor([1.0, 2.0]), torch.tensor([1 + 2j])
    cases = {
        "numbers": (numbers, [1, 2]),
        "subclass": (numbers.as_subclass(Plain), [1, 2]),
        "dispatching": (torch.Tensor._make_subclass(Doubled, numbers), [2, 4]),
        "parameter": (torch.nn.Parameter(numbers + 1), [2, 3]),
        "with a gradient": (torch.ones(1, requires_grad=True) * 3, [3]),
        "expanded": (numbers[:1].expand(2), [1, 1]),
        "wave": (wave, [1 + 2j]),
        "conjugate": (wave.conj(), [1 - 2j]),
        "imaginary": (wave.imag, [2]),
        "negative": (wave.conj().imag, [-2]),
        "0-dim": (numbers[1], 2),
        "empty": (torch.ones(2, 0), [[], []]),
        "float8": (numbers.to(torch.float8_e4m3fn).expand(2, 2).T, [[1, 1], [2, 2]]),
    }
    views = space.tensors("w", lambda: {name: case[0] for name, case in cases.items()})
    assert {n: v.tolist() for n, v in views.items()} == {n: c[1] for n, c in cases.items()}
    assert views["subclass"].data_ptr() == views["numbers"].data_ptr()


@heavy
def test_tensors_on_a_device_without_addresses_are_not_taken_for_tied(space):
    child = Child("""
        import torch, torch._lazy.ts_backend
        torch._lazy.ts_backend.init()
        one, two = (torch.full((2,), n).to("lazy") for n in (1, 2))
        views = space.tensors("w", lambda: {"one": one, "two": two, "tied": one})
        print(one.data_ptr(), *(view.tolist() for view in views.values()))
        print(views["one"].data_ptr() == views["tied"].data_ptr())
    """)
    assert [child.line(), child.line()] == ["0 [1, 1] [2, 2] [1, 1]", "True"]


@heavy
def test_a_framework_that_lacks_the_dtype_names_the_tensor(space, torch):
    raw = torch.tensor([[1, 2], [3, 4]], dtype=torch.uint8)
    given = {"long": np.ones(1, np.longdouble), "bits": raw.view(torch.bits4x2)}
    assert torch.equal(space.tensors("w", lambda: given)["bits"].view(torch.uint8), raw)
    for framework, name in ("torch", "long"), ("numpy", "bits"):
        with pytest.raises(TypeError, match=f"'{name}' cannot be viewed with .*{framework}"):
            space.tensors("w", framework=framework)


def test_the_example_in_cpp_reads_what_python_published(space):
    tensors = {"w": np.full((2, 3), 1.5, np.float32), "ids": np.arange(5)}
    space.tensors("weights", lambda: tensors)
    printed = subprocess.check_output([PROGRAMS.parents[2] / "examples/tensors"], text=True)
    assert printed.splitlines() == ["w: float32[2][3], sum 9", "ids: int64[5]"]
