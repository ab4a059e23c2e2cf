"""What all functions share: the cache, the kinds of array, packing, and the edges of autograd."""

import copy
import dataclasses
import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import ml_dtypes
import numpy as np
import pytest

import primlib as pl
from primlib import functional as F


def normal(*dims, seed=0):
    return np.random.default_rng(seed).standard_normal(dims, np.float32)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True, timeout=300)


def test_nothing_imports_pytorch():
    run_python(
        "import sys, numpy, primlib\n"
        "assert 'primlib.functional' not in sys.modules\n"
        "primlib.functional.relu(numpy.ones(3))\n"
        "assert 'torch' not in sys.modules"
    )


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (F.conv2d, (normal(2, 3, 8, 8), normal(4, 3, 3, 3), None, [1, 1])),
        (F.softmax, (normal(2, 3), 1, 3, np.dtype(np.float16))),
        (F.scaled_dot_product_attention, (*[normal(2, 3, 8)] * 3, np.tri(3, dtype=bool))),
    ],
)
def test_a_repeated_call_stays_out_of_python(function, args):
    first, called = function(*args), []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame))
    second = function(*args)
    sys.setprofile(None)
    assert len(called) == 1
    assert np.array_equal(first, second)
    assert not np.shares_memory(first, second)


def test_calls_that_look_alike_keep_their_own_plans():
    x = normal(4, 4)
    assert not np.array_equal(F.softmax(x, 0), F.softmax(x, 1))
    assert np.allclose(F.softmax(x.T, 0), F.softmax(x, 1).T)
    assert np.array_equal(F.hardtanh(x, min_val=0.5), x.clip(0.5, 1))
    assert np.array_equal(F.hardtanh(x, max_val=0.5), x.clip(-1, 0.5))
    for slope in (np.float32(0.5), np.float32(0.25)):
        assert np.array_equal(F.leaky_relu(x, slope), np.maximum(x, slope * x))
    with pytest.raises(pl.InvalidArgumentsError, match=r"dim is 1\.0"):
        F.softmax(x, 1.0)
    for dtype in map(np.dtype, ("f2", "f4", "f8")):
        assert F.softmax(x, 0, dtype=dtype).dtype == dtype


def test_a_parameter_is_never_known_by_its_address():
    class Size:
        def __index__(self):
            return added

    x, size = normal(3), Size()
    for added in range(3):
        assert F.pad(x, (0, size)).shape == (3 + added,)


def test_normalize_over_all_axes():
    assert np.allclose(F.normalize(np.float32([[3], [4]]), dim=None), [[0.6], [0.8]])


@pytest.mark.parametrize("dims", [(1500, 7), (2, 3, 1100), (0, 4)])
def test_cross_entropy_of_many_targets_and_of_none(dims, torch):
    x = torch.tensor(normal(*dims))
    target = torch.randint(-1, dims[1], (dims[0], *dims[2:]))
    ours, theirs = (it.cross_entropy(x, target, ignore_index=-1) for it in (F, torch.nn.functional))
    torch.testing.assert_close(ours, theirs, equal_nan=True)


@pytest.mark.parametrize("width", [3, 15, 16, 17, 31, 32, 33, 70])
@pytest.mark.parametrize("tag", ["nchw", "nhwc"])
def test_mixes_keep_each_value_in_its_place(tag, width, cpu_engine, torch):
    x = normal(2, 3, 11, width)
    x[0, 1, 4, 1], x[1, 2, -1, -1], x[1, 0, 0, 0] = np.nan, np.inf, -0.0
    memory = pl.Memory.from_array(x).to(pl.MemoryDesc(x.shape, "f32", tag), cpu_engine)
    padded, widths = F.pad(memory, (2, 1, 1, 3), "reflect"), ((0, 0), (0, 0), (1, 3), (2, 1))
    assert padded.read().tobytes() == np.pad(x, widths, "reflect").tobytes()
    means = torch.nn.functional.adaptive_avg_pool2d(torch.tensor(x), (1, 19))
    np.testing.assert_allclose(F.adaptive_avg_pool2d(memory, (1, 19)).read(), means, atol=1e-6)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("width", [6, 38, 100, 1100])
def test_mixes_and_rows_with_gaps_past_the_caches(width, dtype, cpu_engine):
    small = copy.copy(cpu_engine)
    small._target = dataclasses.replace(cpu_engine._target, l2_bytes=64, l3_bytes=64)
    x = normal(3, 7, 9, width).round()
    memory = pl.Memory.from_array(x).to(pl.MemoryDesc(x.shape, dtype), small)
    doubled = F.interpolate(memory, scale_factor=2)
    assert np.array_equal(doubled.read(), x.repeat(2, 2).repeat(2, 3))
    values, gates = np.split(x, 2, axis=-1)
    assert np.allclose(F.glu(memory).read().astype(float), values / (1 + np.exp(-gates)), 1e-2)


@pytest.mark.parametrize(
    ("mode", "name"), [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
def test_the_borders_of_long_axes(mode, name):
    for x, pad in (
        (normal(2, 3, 9000)[..., ::-1], (200, 1)),
        (normal(2, 9000, 3), (0, 2, 5, 0)),
        (normal(0, 2, 9000), (1, 1)),
        (np.broadcast_to(np.float16(2), (1, 2**22)), (0, 1)),
    ):
        widths = [(0, 0)] * (x.ndim - len(pad) // 2) + np.reshape(pad, (-1, 2))[::-1].tolist()
        assert np.array_equal(F.pad(x, pad, mode), np.pad(x, widths, name))


def test_nan_fills():
    x = np.float32([1, -1])
    np.testing.assert_array_equal(F.pad(x, (1, 0), value=np.nan), [np.nan, 1, -1])
    np.testing.assert_array_equal(F.threshold(x, 0, np.nan), [1, np.nan])


@pytest.mark.parametrize(
    ("function", "x", "weight"),
    [
        (F.linear, normal(5, 70), normal(130, 70)),
        (F.matmul, normal(5, 70), normal(70, 130)),
        (F.conv2d, normal(1, 16, 9, 9), normal(32, 16, 3, 3)),
        (F.conv_transpose1d, normal(2, 4, 9), normal(4, 5, 3)),
        (F.prelu, normal(2, 4, 9), normal(4)),
    ],
)
def test_edits_reach_plain_weights_and_never_packed_ones(function, x, weight):
    packed, before = F.prepack(weight), function(x, weight)
    weight *= 2
    assert not np.allclose(function(x, weight), before)
    assert np.allclose(function(x, packed), before, atol=1e-3)
    assert np.allclose(function(x[:1], packed), before[:1], atol=1e-3)
    values = weakref.ref(packed.values)
    del packed
    gc.collect()
    assert values() is None
    for _ in range(3):  # A new one is likely to take the address of the last.
        weight += 1
        assert np.allclose(function(x, F.prepack(weight)), function(x, weight), atol=1e-2)


def test_no_plan_keeps_packed_weights_alive(torch):
    packed = F.prepack(torch.randn(4, 4))
    for batch in (2, 0):
        F.linear(torch.randn(batch, 4, requires_grad=True), packed).sum().backward()
        F.mse_loss(pl.Memory.from_array(normal(4, 4)), packed)
    values = weakref.ref(packed.values)
    del packed
    gc.collect()
    assert values() is None


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr("primlib.tracing.calls.CACHE_ENTRIES", 8)
    packed = F.prepack(normal(1))
    for width in range(1, 30):
        F.prelu(normal(width), packed)
    (plans,) = packed.caches.values()
    assert len(plans) <= 8


def test_threads_share_plans():
    inputs = [normal(64, 300 + seed % 3, seed=seed) for seed in range(48)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(inputs, pool.map(F.relu, inputs), strict=True):
            assert np.array_equal(y, np.maximum(x, 0))


def test_arrays_that_kernels_cannot_read_are_copied():
    x = normal(3, 4)
    unaligned = np.frombuffer(bytearray(b"0" + x.tobytes()), np.float32, offset=1).reshape(3, 4)
    for odd in (unaligned, x.astype(">f4")):
        assert np.array_equal(F.relu(odd), np.maximum(x, 0))
        with pytest.raises(pl.InvalidArgumentsError, match="input is read-only"):
            F.relu(odd, inplace=True)


def test_memories_on_every_engine(engine):
    def on_engine(array):
        return pl.Memory.from_array(array).to(pl.MemoryDesc(array.shape, "f32"), engine)

    x, weight = normal(3, 5), normal(4, 5)
    y = F.softmax(F.linear(on_engine(x), F.prepack(on_engine(weight))), -1)
    assert y.engine.kind == engine.kind
    assert np.allclose(F.l1_loss(on_engine(x), on_engine(2 * x)).read(), np.abs(x).mean())
    assert np.allclose(y.read(), F.softmax(x @ weight.T, -1), atol=1e-5)


def test_arrays_on_two_devices(gpu):
    weight = pl.Memory(pl.MemoryDesc((4, 5), "f32"), gpu)
    with pytest.raises(pl.InvalidArgumentsError, match="weight is on GPU 0; expected it with inp"):
        F.linear(normal(3, 5), weight)


def test_verbose_reports_new_plans(monkeypatch, capsys):
    monkeypatch.setenv("PRIMLIB_VERBOSE", "1")
    F.softmax(normal(3, 1237), 1)
    assert "SoftmaxForward" in capsys.readouterr().out


X, W = normal(1, 4, 5, 5), normal(6, 4, 3, 3)
INVALID, LACKING = pl.InvalidArgumentsError, pl.UnimplementedError


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.relu([1.0]), INVALID, "input is of type list"),
        (lambda: F.relu(F.prepack(X)), INVALID, "input is of type Packed"),
        (lambda: F.relu(np.arange(3)), LACKING, "dtype of input is int64"),
        (lambda: F.relu(X.astype(ml_dtypes.float4_e2m1fn)), LACKING, "input holds f4_e2m1"),
        (lambda: F.softmax(X, 1, dtype=ml_dtypes.float8_e5m2), LACKING, "dtype is"),
        (lambda: F.pad(X, reversed((1, 2))), INVALID, "pad is <reversed"),
        (lambda: F.normalize(X, out=F.prepack(X)), INVALID, "out is packed"),
        (lambda: F.matmul(X, X, out=np.broadcast_to(X[0, 0], X.shape)), INVALID, "out has elem"),
        (lambda: F.pixel_shuffle(normal(*[1] * 12), 1), INVALID, "at most 12"),
        (lambda: F.relu(np.ma.array(X)), LACKING, "masked"),
        (lambda: F.relu(np.broadcast_to(X, X.shape), True), INVALID, "input is read-only"),
        (lambda: F.relu(X, colour=1), TypeError, "relu.*colour"),
        (lambda: F.conv2d(X, W.astype(np.float64)), INVALID, "weight holds f64; expected f32"),
        (lambda: F.conv2d(X, W, stride=0), INVALID, "stride is 0"),
        (lambda: F.conv2d(X, W, stride=np.ones(2, np.int32)), INVALID, "stride is an array"),
        (lambda: F.conv2d(X, W, stride=2, padding="same"), INVALID, "stride is 2"),
        (lambda: F.conv2d(X, W, groups=4), INVALID, "groups is 4"),
        (lambda: F.conv2d(X, W, dilation=3), INVALID, "input has shape"),
        (lambda: F.max_pool2d(X, 2, padding=2), INVALID, "half of kernel_size"),
        (
            lambda: F.nll_loss(X[0, 0], np.arange(5) + 1),
            INVALID,
            "target has 5; expected 0 to 4",
        ),
        (lambda: F.nll_loss(X[0, 0], np.arange(5) - 2**32), INVALID, "target has -4294967296"),
        (lambda: F.cross_entropy(X[0, 0], np.ones(5, np.int32)), INVALID, "int64 classes"),
        (lambda: F.softmax(X, 4), INVALID, "dim is 4"),
        (lambda: F.layer_norm(X, [4]), INVALID, "normalized_shape"),
        (lambda: F.batch_norm(X, None, None), INVALID, "running_mean"),
        (lambda: F.dropout(X, 1.5, training=False), INVALID, "p is 1.5"),
        (lambda: F.celu(X, np.inf), LACKING, "alpha is inf"),
        (lambda: F.local_response_norm(X, 2, beta=np.inf), LACKING, "beta is inf"),
        (lambda: F.rrelu(X, training=True), LACKING, "training"),
        (lambda: F.interpolate(X, 3, mode="lanczos", antialias=True), LACKING, "mode"),
        (lambda: F.scaled_dot_product_attention(X, X, X, dropout_p=0.1), LACKING, "dropout_p"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_out_may_be_an_input():
    x = normal(40, 40)
    expected = x @ x
    assert F.matmul(x, x, out=x) is x
    assert np.allclose(x, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "dims", "shared"),
    [
        (F.dropout, (50, 40), ()),
        (F.dropout1d, (2000, 3), (1,)),
        (F.dropout2d, (50, 40, 2, 3), (2, 3)),
        (F.dropout3d, (2000, 2, 2, 2), (1, 2, 3)),
    ],
)
def test_dropout(function, dims, shared, torch):
    x = np.full(dims, 3, np.float32)
    y = function(x, 0.25)
    assert np.allclose(np.unique(y), [0, 4])
    assert 0.2 < (y == 0).mean() < 0.3
    assert np.array_equal(y.min(shared), y.max(shared))
    assert not np.array_equal(function(x, 0.25), y)
    assert function(x, training=False) is x
    assert not function(x, 1.0).any()
    assert function(x, 0.25, inplace=True) is x
    assert not x.all()

    x = torch.ones(dims, requires_grad=True)
    first, second = ((torch.manual_seed(1), function(x, 0.25))[1] for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_no_gradient_is_dropped(torch):
    x = torch.randn(1, 2, 4, 4, requires_grad=True)
    plain = x.detach()
    with torch.no_grad():
        assert not F.tanh(x).requires_grad
    assert F.tanh(x).requires_grad
    with pytest.raises(LACKING, match="create_graph"):
        torch.autograd.grad(F.tanh(x).sum(), x, create_graph=True)
    with pytest.raises(LACKING, match="no gradient for attn_mask"):
        F.scaled_dot_product_attention(plain, plain, plain, x)
    with pytest.raises(INVALID, match="only tensors"):
        F.matmul(plain.numpy(), x)
    with pytest.raises(INVALID, match="out is to be written"):
        F.matmul(x, x, out=plain.clone())
    with pytest.raises(RuntimeError, match="leaf"):
        F.relu_(x)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(LACKING, match="tangent"):
        F.tanh(torch.autograd.forward_ad.make_dual(plain, plain))
    with pytest.raises(LACKING, match=r"torch\.func"):
        torch.func.vmap(F.tanh)(plain)
    with pytest.raises(LACKING, match="trace"):
        torch.jit.trace(lambda it: F.tanh(it), plain)
    with pytest.raises(LACKING, match="make_fx"):
        import_module("torch.fx.experimental.proxy_tensor").make_fx(lambda it: F.tanh(it))(plain)


@pytest.mark.parametrize("p", [0.5, 1.5, 2, 3])
@pytest.mark.parametrize(("name", "options"), [("normalize", {"dim": 2}), ("lp_pool1d", {})])
def test_norms_of_zeros_have_gradients(name, options, p, torch):
    x = torch.tensor([[[0.0, 0], [1, 2]]], requires_grad=True)
    args = (x, p) if options else (x, p, 2)
    ours, theirs = (
        torch.autograd.grad(getattr(it, name)(*args, **options).sum(), x)[0]
        for it in (F, torch.nn.functional)
    )
    assert ours.isfinite().all()
    torch.testing.assert_close(ours, theirs.nan_to_num())


def test_autograd_notices_a_write_in_place(torch):
    y = torch.randn(5, requires_grad=True).exp()
    F.relu_(y.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_unusual_tensors(torch):
    x = torch.randn(3, 4)
    F.relu(x)
    assert torch.equal(F.relu(x._neg_view()), (-x).relu())
    assert torch.equal(F.relu(x[:1].expand(3, 4)), x[:1].expand(3, 4).relu())
    assert F.softmax(x, 1, dtype=torch.bfloat16).dtype == torch.bfloat16
    with pytest.raises(INVALID, match="inplace"):
        F.relu_(x[:1].expand(3, 4))
    for unusual in (x.to_sparse(), x.to("meta"), x.to_mkldnn(), x.to(torch.complex64)):
        with pytest.raises(pl.Error):
            F.relu(unusual)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="it counts Linux's threads")
@pytest.mark.usefixtures("torch")
def test_tensors_share_pytorchs_threads_except_after_a_fork():
    run_python(
        "import os, torch, primlib as pl\n"
        "torch.set_num_threads(2), pl.set_num_threads(2)\n"
        "x = torch.randn(1000, 1000)\n"
        "expected, before = x.relu().numpy(), len(os.listdir('/proc/self/task'))\n"
        "assert (pl.functional.relu(x).numpy() == expected).all()\n"
        "assert len(os.listdir('/proc/self/task')) == before\n"
        "if not os.fork(): os._exit(int((pl.functional.relu(x).numpy() != expected).any()))\n"
        "assert os.wait()[1] == 0"
    )
