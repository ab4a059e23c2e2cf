"""The GRU against ncnn's, in f32 and with dynamic int8, on the cases of ncnn's own tests."""

import numpy as np
import pytest

import primlib as pl
from primlib import Arg
from primlib.reference import compute
from primlib.testing import Trial
from tests.conformance.cases.rnn import INT8, NCNN_CASES, ncnn_gru

ncnn = pytest.importorskip("ncnn")

TAGS = {"f32": 0, "s8": 0x000D4B38}


def draw_model(rng, directions, inputs, hidden, dtype):
    def weights(depth):
        dims = (directions, 3 * hidden, depth)
        if dtype == "s8":
            return rng.integers(-127, 128, dims, np.int8)
        return rng.uniform(-1.2, 1.2, dims).astype(np.float32)

    bias = rng.uniform(-1.2, 1.2, (directions, 4, hidden)).astype(np.float32)
    scales = rng.uniform(100, 200, (2 * (dtype == "s8"), directions, 3 * hidden))
    return [weights(inputs), bias, weights(hidden), *scales.astype(np.float32)]


def run_ncnn(model, way, x, h, dtype, folder):
    net = ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage, net.opt.num_threads = False, 1
    layer = f"0={h.shape[1]} 1={model[0].size} 2={way}" + " 8=2" * (dtype == "s8")
    net.load_param_mem(f"7767517\n3 4\nInput a 0 1 x\nInput b 0 1 h\nGRU g 2 2 x h y hy {layer}\n")
    tags = [np.uint32(TAGS[each]).tobytes() for each in (dtype, "f32", dtype)] + [b""] * 2
    parts = [tag + a.tobytes() + bytes(-a.nbytes % 4) for tag, a in zip(tags, model, strict=False)]
    (folder / "model").write_bytes(b"".join(parts))
    net.load_model(str(folder / "model"))
    extractor = net.create_extractor()
    for name, values in (("x", x), ("h", h)):
        roomy = np.pad(values.ravel(), (0, 3))  # ncnn's copy reads whole runs of 16 bytes.
        extractor.input(name, ncnn.Mat(roomy[: values.size].reshape(values.shape)).clone())
    return [np.array(extractor.extract(name)[1]) for name in ("y", "hy")]


@pytest.mark.parametrize("dtype", TAGS)
def test_outputs(dtype, engine, tmp_path):
    for seed, (states, way, sizes) in enumerate(NCNN_CASES):
        (inputs, steps, hidden), directions = sizes, 1 + way // 2
        rng = np.random.default_rng(seed)
        model = draw_model(rng, directions, inputs, hidden, dtype)
        peak = 10 if dtype == "s8" else 1.2
        x = rng.uniform(-peak, peak, (steps, inputs)).astype(np.float32)
        h = rng.uniform(-peak, peak, (directions, hidden)).astype(np.float32)
        y, last = run_ncnn(model, way, x, h * ("src_iter" in states), dtype, tmp_path)

        op = ncnn_gru(states, way, sizes, ("f32", dtype))
        pd = pl.PrimitiveDesc(op, engine, INT8 if dtype == "s8" else None)
        arrays = pl.rnn.from_ncnn_gru(*model) | {
            Arg.SRC_LAYER: x[:, None],
            Arg.SRC_ITER: h[:, None],
        }
        trial = Trial(pd, arrays)
        trial.execute()
        expected = {Arg.DST_LAYER: y[:, None], Arg.DST_ITER: last[None, :, None]}
        reference = compute(pd.problem, trial.inputs)
        for arg, actual in trial.outputs().items():
            for values in (actual, reference[arg].values):
                np.testing.assert_allclose(values, expected[arg], 1e-3, 1e-3, err_msg=str(op))


def test_arrays_of_the_wrong_shape_are_refused():
    weights, bias, recurrent = draw_model(np.random.default_rng(0), 2, 3, 5, "f32")
    for name, arrays in (
        ("bias_c", (weights, bias.ravel(), recurrent)),
        ("weight_xc", (weights[:1], bias, recurrent)),
        ("weight_hc", (weights, bias, weights)),
        ("weight_xc_scales", (weights, bias, recurrent, bias)),
    ):
        with pytest.raises(pl.InvalidArgumentsError, match=f"{name} has dims"):
            pl.rnn.from_ncnn_gru(*arrays)
