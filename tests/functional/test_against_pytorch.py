"""Results, refusals, updates in place and gradients, on random calls of every function."""

import inspect
import itertools

import ml_dtypes
import numpy as np
import pytest

import primlib as pl
from primlib import functional as F
from tests.functional.draws import DRAWS, Draw

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CALLS = 12
TOLERANCES = {np.float32: 2e-5, np.float64: 1e-6, np.float16: 4e-3, ml_dtypes.bfloat16: 3e-2}
REFUSALS = RuntimeError, ValueError, IndexError, TypeError, ZeroDivisionError
KEEP_CHANNELS_LAST = ("2d", "batch_norm", "group_norm", "interpolate", "relu6")
EXACT = bool, np.int64
CONSTANTS = ("running_mean", "running_var", "attn_mask")
LACK_SOME_GRADIENTS = ("unfold", "normalize", "pairwise_distance")


def theirs(name):
    return torch.matmul if name == "matmul" else getattr(torch.nn.functional, name)


def strided(r, values):
    """The same values, transposed in memory, with gaps, or reversed."""
    order = r.of(range(values.ndim), r.sample(range(values.ndim), values.ndim))
    steps = [r.of(1, 1, 1, 1, 2, -1) if r.random() < 0.3 else 1 for _ in order]
    room = np.zeros([values.shape[axis] * abs(steps[axis]) for axis in order], values.dtype)
    view = room.transpose(np.argsort(order))[*(slice(None, None, step) for step in steps), ...]
    view[...] = values
    return view


def as_tensor(array):
    if any(stride < 0 for stride in array.strides):
        array = array.copy()
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def exact(array):
    if isinstance(array, torch.Tensor):
        return array.detach().double().numpy()
    return array.astype(np.float64)


class Call:
    def __init__(self, name, args, kwargs):
        self.name, self.args, self.kwargs = name, args, kwargs

    @classmethod
    def drawn(cls, name, r, dtype):
        call = cls(name, *DRAWS[name](r))
        return call.map(lambda it: it if it.dtype in EXACT else it.astype(dtype))

    @property
    def arrays(self):
        names = [*inspect.signature(getattr(F, self.name)).parameters][: len(self.args)]
        named = dict(zip(names, self.args, strict=True)) | self.kwargs
        return {name: it for name, it in named.items() if hasattr(it, "shape")}

    def map(self, convert):
        def each(it):
            if isinstance(it, np.generic):
                it = np.asarray(it)
            return convert(it) if hasattr(it, "shape") else it

        kwargs = {name: each(it) for name, it in self.kwargs.items()}
        return Call(self.name, [*map(each, self.args)], kwargs)

    def oracle(self):
        """Interpolation keeps its type, in which PyTorch finds its places."""
        real = np.float32 if self.name == "interpolate" else np.float64
        return self.map(lambda it: torch.tensor(it if it.dtype in EXACT else it.astype(real)))

    def run(self, function):
        results = function(*self.args, **self.kwargs)
        return results if isinstance(results, tuple) else (results,)

    def __repr__(self):
        shown = self.map(lambda it: f"{it.dtype}{tuple(it.shape)}")
        return f"{self.name}: {shown.args} {shown.kwargs}"


def assert_close(actual, expected, tolerance, call):
    assert tuple(actual.shape) == tuple(expected.shape), call
    expected = exact(expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(exact(actual), expected, 0, tolerance * scale, err_msg=repr(call))


def check_results(name, seed):
    r = Draw(f"{name} {seed}")
    dtype = r.of(*[np.float32] * 5, *TOLERANCES)
    call = Call.drawn(name, r, dtype)
    oracle, call = call.oracle(), call.map(lambda it: strided(r, it))
    call = call.map(as_tensor) if r.flag() else call
    try:
        expected = oracle.run(theirs(name))
    except REFUSALS:
        with pytest.raises(pl.InvalidArgumentsError):
            print(call, call.run(getattr(F, name)))
        return
    results, first = call.run(getattr(F, name)), call.args[0]
    tolerance = max(TOLERANCES[dtype], 2e-5 * (name == "interpolate"))
    assert (type(results[0]), results[0].dtype) == (type(first), first.dtype), call
    assert (results[0] is first) == (expected[0] is oracle.args[0]) or not first.shape[0], call
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, tolerance if result is results[0] else 0, call)
    for array, wanted in zip(call.arrays.values(), oracle.arrays.values(), strict=True):
        assert_close(array, wanted, tolerance, call)


def check_gradients(name, seed):
    r = Draw(f"gradients of {name} {seed}")
    drawn = Call.drawn(name, r, np.float32)
    floats = [key for key, it in drawn.arrays.items() if it.dtype not in EXACT]
    wanted = [key for key in floats if key not in CONSTANTS and r.random() < 0.8]
    found = []
    ours = drawn.map(lambda it: as_tensor(strided(r, it))), getattr(F, name)
    for call, function in (drawn.oracle(), theirs(name)), ours:
        leaves = [call.arrays[key].requires_grad_() for key in wanted]
        changes_input = name.endswith("_") or call.kwargs.get("inplace")
        try:
            result, *_ = (call.map(torch.clone) if changes_input else call).run(function)
            seed = torch.tensor(Draw(0).array(*result.shape), dtype=result.dtype)
            found.append([result, *torch.autograd.grad(result, leaves, seed)])
        except pl.UnimplementedError:
            assert name in LACK_SOME_GRADIENTS, call
            return
        except REFUSALS:
            if found:
                raise
            return
    for expected, actual in zip(*found, strict=True):
        assert_close(actual, expected, 1e-4, drawn)


@pytest.mark.parametrize("name", DRAWS)
def test_results(name):
    for seed in range(CALLS):
        check_results(name, seed)


@pytest.mark.parametrize("name", DRAWS)
def test_gradients(name):
    for seed in range(CALLS // 2):
        check_gradients(name, seed)


def test_every_function_is_drawn():
    others = {"Packed", "prepack", "dropout", "dropout1d", "dropout2d", "dropout3d"}
    assert set(F.__all__) - others == set(DRAWS)


@pytest.mark.parametrize("name", sorted(set(F.__all__) - {"Packed", "prepack"}))
def test_parameters_are_pytorchs(name):
    def listed(function):
        return [(it.name, it.default) for it in inspect.signature(function).parameters.values()]

    assert getattr(F, name).__name__ == name
    function = getattr(torch.nn.functional, f"_{name}", theirs(name))
    if inspect.isfunction(function):
        assert listed(getattr(F, name)) == listed(function)


@pytest.mark.parametrize("name", [name for name in DRAWS if not name.endswith("1d")])
def test_memory_formats(name):
    def formats(tensor):
        last = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
        return torch.contiguous_format, last or torch.contiguous_format

    for seed, choice in itertools.product(range(CALLS // 2), (0, 1)):
        call = Call.drawn(name, Draw(f"{name} {seed}"), np.float32).map(torch.tensor)
        x = call.args[0] = call.args[0].contiguous(memory_format=formats(call.args[0])[choice])
        try:
            expected, *_ = call.run(theirs(name))
        except REFUSALS:
            continue
        result, *_ = call.run(getattr(F, name))
        if not choice:
            assert result.is_contiguous(), call
        elif min(x.shape, default=0) > 1 and name.endswith(KEEP_CHANNELS_LAST):
            assert result.stride() == expected.stride(), call
