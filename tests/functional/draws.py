"""Random calls of each function. About one in five is one that PyTorch refuses."""

import math
import random

import numpy as np

INF = math.inf


class Draw(random.Random):
    def array(self, *dims):
        return np.random.default_rng(self.getrandbits(32)).standard_normal(dims)

    def of(self, *choices):
        return self.choice(choices)

    def flag(self):
        return self.random() < 0.5

    def slip(self, right, *wrong):
        return self.choice(wrong) if self.random() < 0.04 else right

    def dims(self, count, most=6):
        return tuple(self.randint(1, most) for _ in range(count))

    def any_array(self, least=0):
        return self.array(*self.dims(self.randint(least, 4))) * 3

    def sizes(self, count, least, most):
        if self.flag():
            return self.slip(self.randint(least, most), least - 1)
        return tuple(self.randint(least, most) for _ in range(self.slip(count, count + 1)))

    def images(self, count, channels=None, batch=None):
        batch = self.slip(batch or self.of((), (1,), (3,)), (0,), (2, 2))
        return self.array(*batch, channels or self.of(1, 3, 17), *self.dims(count, 20 // count + 3))

    def vector(self, *dims):
        return self.array(*self.slip(dims, (dims[0] + 1, *dims[1:]))) if self.flag() else None

    def dim(self, x):
        return self.slip(self.randrange(-max(x.ndim, 1), max(x.ndim, 1)), 4, -5)


def convolution(r, count, transposed):
    groups, inputs, outputs = r.of(1, 1, 2, 3), r.of(1, 2, 5), r.of(1, 3, 8)
    first, second = (inputs, outputs) if transposed else (outputs, inputs)
    weight = r.array(groups * first, second, *r.dims(count, 3))
    options = {"stride": r.sizes(count, 1, 2), "padding": r.sizes(count, 0, 2)}
    options |= {"dilation": r.sizes(count, 1, 2), "groups": r.slip(groups, 0, groups + 1)}
    if transposed:
        options["output_padding"] = r.of(0, r.sizes(count, 0, 1))
    elif r.flag():
        options |= {"padding": r.slip(r.of("same", "valid"), "full"), "stride": r.slip(1, 2)}
    return (r.images(count, groups * inputs), weight, r.vector(groups * outputs)), options


def pooling(r, count, kind):
    options = {"stride": r.of(None, r.sizes(count, 1, 3)), "ceil_mode": r.flag()}
    x, kernel = r.images(count), r.sizes(count, r.of(1, 2), 3)
    if kind == "lp":
        kernel = r.randint(1, 3) if count == 1 else r.dims(count, 3)
        return (np.abs(x) + 0.1, r.of(1, 2, 3, 1.5, INF), kernel), options
    options["padding"] = r.of(0, r.slip(r.sizes(count, 0, 1), 2))
    if kind == "max":
        options |= {"dilation": r.of(1, r.sizes(count, 1, 2)), "return_indices": r.flag()}
    else:
        options["count_include_pad"] = r.flag()
        options |= {"divisor_override": r.slip(r.of(None, None, 3, -2), 0)} if count > 1 else {}
    return (x, kernel), options


def adaptive(r, count, kind):
    size = r.of(1, r.randint(1, 7), r.dims(r.slip(count, count + 1), 7))
    if count > 1 and r.random() < 0.2:
        size = (None, *r.dims(count - 1))
    x = r.images(count)
    x = r.of(x, r.array(*x.shape[:-1], r.randint(30, 90)))
    return (x, size), {"return_indices": r.flag()} if kind == "max" else {}


def running_norm(r, flag):
    x = r.array(*r.dims(r.slip(r.randint(3 if flag == "use_input_stats" else 2, 5), 1)))
    channels = x.shape[1] if x.ndim > 1 else 1
    running = r.of((None, None), *[(r.array(channels), np.abs(r.array(channels)) + 0.5)] * 3)
    options = {flag: r.flag(), "momentum": r.of(0.1, 0.7), "eps": r.of(1e-2, 0.1)}
    return (x, *running, r.vector(channels), r.vector(channels)), options


def group_norm(r):
    groups, each = r.dims(2, 4)
    x = r.array(r.randint(1, 3), groups * each, *r.dims(r.randint(0, 3)))
    return (x, r.slip(groups, 7), r.vector(groups * each), r.vector(groups * each), 0.01), {}


def layer_norm(r, parameters):
    x = r.any_array(least=1)
    shape = r.slip(x.shape[r.randrange(x.ndim) :], (9,))
    return (x, shape, *(r.vector(*shape) for _ in range(parameters))), {"eps": 0.01}


def linear(r):
    inputs, outputs = r.dims(2, 40)
    x = r.array(*r.dims(r.randint(0, 3)), r.slip(inputs, inputs + 1))
    if r.random() < 0.15:
        return (x, r.array(inputs)), {}
    return (x, r.array(outputs, inputs), r.of(r.vector(outputs), r.array(1))), {}


def bilinear(r):
    batch, (a, b, c) = r.dims(r.randint(0, 2)), r.dims(3)
    return (r.array(*batch, a), r.array(*batch, b), r.array(c, a, b), r.of(None, r.array(c))), {}


def matmul(r):
    (m, k, n), batch = r.dims(3, 20), r.dims(2, 3)

    def factor(*dims):
        own = [r.slip(r.of(size, 1), 5) for size in batch][r.randint(0, 2) :]
        return r.array(r.slip(k, k + 1)) if r.random() < 0.2 else r.array(*own, *dims)

    return (factor(m, k), factor(k, n)), {}


def attention(r):
    (queries, keys, width, values), batch = r.dims(4, 20), r.dims(r.randint(0, 3), 3)
    options = {"scale": r.of(None, 0.3), "enable_gqa": bool(batch) and r.flag()}
    heads = (*batch[:-1], batch[-1] * r.slip(2, 1)) if options["enable_gqa"] else batch
    mask = r.array(*r.of((), heads, heads[-1:]), r.of(1, queries), r.slip(keys, keys + 1))
    options |= r.of({}, {"is_causal": True}, {"attn_mask": mask}, {"attn_mask": mask > -1})
    key, value = r.array(*batch, keys, r.slip(width, 21)), r.array(*batch, keys, values)
    return (r.array(*heads, queries, width), key, value), options


def interpolate(r):
    count = r.randint(1, 3)
    smooth = [("linear",), ("bilinear", "bicubic"), ("trilinear",)][count - 1]
    mode = r.slip(r.of("nearest", "nearest-exact", "area", *smooth * 2), "linear", "cubic")
    options = {"mode": mode, "antialias": r.slip(mode.startswith("bi") and r.flag(), True)}
    options["align_corners"] = r.of(None, False, True) if mode in smooth else r.slip(None, False)
    if r.flag():
        options["size"] = r.of(r.randint(1, 25), r.dims(r.slip(count, count + 1), 25))
    else:
        # PyTorch's own kernels for "nearest" disagree where a factor rounds down to 1 or 2.
        odd = (1.05, 2.05) if mode != "nearest" else ()
        factors = [r.of(2, 3, 0.5, 1.5, 0.7, *odd, 2.6) for _ in range(count)]
        options["scale_factor"] = r.of(factors[0], factors)
        options["recompute_scale_factor"] = r.of(None, True)
    if options["antialias"] and options.get("size") is not None:
        options["size"] = r.randint(2, 25)  # PyTorch repeats the first row of a single column.
    return (r.array(r.of(1, 2), r.of(1, 3), *(3 + it for it in r.dims(count, 12))),), options


def loss(r, **extras):
    x = r.any_array()
    target = r.array(*r.slip(r.of(x.shape, x.shape, x.shape[1:]), (7, 7)))
    options = {"reduction": r.slip(r.of("none", "mean", "sum"), "max")}
    if extras.pop("weighted", False) and r.random() < 0.3:
        options["weight"] = np.abs(r.array(*x.shape)) + 0.1
    return (x, target), options | {name: r.of(*values) for name, values in extras.items()}


def class_loss(r, has_logits):
    x = r.any_array(least=1)
    axis = min(x.ndim - 1, 1)
    count, dims = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    options = {"reduction": r.of("none", "mean", "sum"), "ignore_index": r.of(-100, -100, -1, 0)}
    options |= {"label_smoothing": r.slip(r.of(0.0, 0.2), 1.5)} if has_logits else {}
    weight = r.of(None, np.abs(r.array(r.slip(count, count + 1))) + 0.1)
    if has_logits and r.random() < 0.3:
        return (x, np.abs(r.array(*x.shape)), weight), options
    choices = [*range(count), options["ignore_index"], r.slip(0, count, -2, 2**32)]
    classes = np.array(r.choices(choices, k=math.prod(dims)), np.int64).reshape(dims)
    return (x, classes, weight), options


def binary_loss(r):
    x = r.any_array()
    weight, positive = (r.of(None, r.array(*r.slip(x.shape[-1:], (7,)))) for _ in range(2))
    options = {"reduction": r.of("none", "mean", "sum"), "pos_weight": positive}
    return (x, r.array(*r.slip(x.shape, (7,))), weight), options


def divergence(r):
    (x, target), options = loss(r, log_target=IN_PLACE, reduction=("none", "batchmean", "sum"))
    return (x, np.abs(target) + 0.01), options


def ranking(r):
    x = r.any_array()
    signs = np.sign(r.array(*r.slip(x.shape, (*x.shape, 1))))
    options = {"margin": r.of(0, 0.5), "reduction": r.of("none", "mean", "sum")}
    return (x, r.of(x.copy(), r.array(*x.shape)), signs), options


def pad(r):
    count, mode = r.randint(1, 3), r.of("constant", "reflect", "replicate", "circular")
    x = r.array(*r.dims(r.randint(1, 2), 3), *(3 + it for it in r.dims(count, 3)))
    least = 0 if mode == "circular" else -1
    widths = [r.slip(r.randint(least, 3), 9) for _ in range(r.slip(2 * count, 3))]
    return (x, widths, mode, r.of(None, 2.5) if mode == "constant" else None), {}


def along_an_axis(r, **extras):
    x = r.any_array()
    return (x,), {"dim": r.dim(x)} | {name: r.of(*values) for name, values in extras.items()}


def pair(r, **extras):
    x = r.any_array(least=2)
    other = r.array(*r.of(x.shape, x.shape[1:], (*x.shape[:-1], 1)))
    return (x, other), {name: r.of(*values) for name, values in extras.items()}


def prelu(r):
    x = r.any_array()
    return (x, r.array(r.slip(r.of(1, *x.shape[1:2]), 9))), {}


def shuffle(r, scales):
    factor = r.randint(1, 3)
    sizes = (size * factor**power for size, power in zip(r.dims(3, 4), scales, strict=True))
    return (r.array(*r.dims(r.randint(scales[0] == 1, 2), 3), *sizes), r.slip(factor, 0, 5)), {}


def unfold(r):
    window = r.sizes(2, 1, 3), r.sizes(2, 1, 2), r.sizes(2, 0, 2), r.sizes(2, 1, 3)
    return (r.images(2), *window), {}


def activation(**extras):
    return lambda r: ((r.any_array(),), {name: r.of(*values) for name, values in extras.items()})


def of(draw, *args, **kwargs):
    return lambda r: draw(r, *args, **kwargs)


IN_PLACE, NORMS = (False, True), (1, 2, 2, 3, 0.5, INF)
DRAWS = {
    **{f"conv{n}d": of(convolution, n, False) for n in (1, 2, 3)},
    **{f"conv_transpose{n}d": of(convolution, n, True) for n in (1, 2, 3)},
    **{f"{it}_pool{n}d": of(pooling, n, it) for n in (1, 2, 3) for it in ("max", "avg", "lp")},
    **{f"adaptive_{it}_pool{n}d": of(adaptive, n, it) for n in (1, 2, 3) for it in ("max", "avg")},
    "batch_norm": of(running_norm, "training"),
    "instance_norm": of(running_norm, "use_input_stats"),
    "group_norm": group_norm,
    "layer_norm": of(layer_norm, 2),
    "rms_norm": of(layer_norm, 1),
    "local_response_norm": lambda r: ((r.any_array(2), r.randint(1, 5), 0.1, 0.6, 2.0), {}),
    "normalize": of(along_an_axis, p=NORMS, eps=(1e-12, 2.0)),
    "cosine_similarity": of(pair, dim=(0, 1, -1), eps=(1e-8, 4.0)),
    "pairwise_distance": of(pair, p=NORMS, keepdim=IN_PLACE),
    "linear": linear,
    "bilinear": bilinear,
    "matmul": matmul,
    "scaled_dot_product_attention": attention,
    "interpolate": interpolate,
    "mse_loss": of(loss, weighted=True, reduce=(None, None, False), size_average=(None, False)),
    "cross_entropy": of(class_loss, True),
    "nll_loss": of(class_loss, False),
    "binary_cross_entropy_with_logits": binary_loss,
    "kl_div": divergence,
    "soft_margin_loss": loss,
    "margin_ranking_loss": ranking,
    "l1_loss": of(loss, weighted=True),
    "smooth_l1_loss": of(loss, beta=(1.0, 0.0, 2.5, -1.0)),
    "huber_loss": of(loss, weighted=True, delta=(1.0, 0.3, 2.5, 0.0)),
    **dict.fromkeys(("softmax", "log_softmax", "softmin", "glu"), along_an_axis),
    **dict.fromkeys(("sigmoid", "logsigmoid", "tanh", "softsign", "tanhshrink"), activation()),
    **dict.fromkeys(("relu", "relu6", "selu", "silu", "mish"), activation(inplace=IN_PLACE)),
    **dict.fromkeys(("hardswish", "hardsigmoid", "rrelu"), activation(inplace=IN_PLACE)),
    **dict.fromkeys(("softshrink", "hardshrink"), activation(lambd=(0.5, 2.0, -1.0))),
    **dict.fromkeys(("elu", "celu"), activation(alpha=(1.0, 0.3, 0.0), inplace=IN_PLACE)),
    **dict.fromkeys(("relu_", "elu_", "selu_", "celu_", "leaky_relu_", "hardtanh_"), activation()),
    "rrelu_": activation(lower=(0.1, 0.9)),
    "leaky_relu": activation(negative_slope=(0.01, 2.0, -0.5)),
    "hardtanh": activation(min_val=(-1.0, 0.2, 3.0), max_val=(1.0, 2.0), inplace=IN_PLACE),
    "threshold": activation(threshold=(0.5, -1.0), value=(7.0, -7.0), inplace=IN_PLACE),
    "threshold_": activation(threshold=(0.5,), value=(7.0,)),
    "gelu": activation(approximate=("none", "tanh", "tanh", "erf")),
    "softplus": activation(beta=(1.0, 2.5, -1.0), threshold=(20.0, 1.0)),
    "prelu": prelu,
    "channel_shuffle": lambda r: ((r.array(2, 12, *r.dims(r.randint(0, 3))), r.randint(0, 6)), {}),
    "pixel_shuffle": of(shuffle, (2, 0, 0)),
    "pixel_unshuffle": of(shuffle, (0, 1, 1)),
    "pad": pad,
    "unfold": unfold,
}
