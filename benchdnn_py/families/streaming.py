"""Problems for the primitives that memory bounds."""

from math import prod

from benchdnn_py.families.dice import Dice, Dims, Drawn, bytes_of, shape


def _passes(words: str, dims: Dims, dtype: str, count: float = 2) -> Drawn:
    return Drawn(words, count * prod(dims) * bytes_of(dtype))


def _entries(dims: Dims) -> str:
    return "mb{}ic{}ih{}iw{}".format(*dims)


def _some_axes(dice: Dice, dims: Dims) -> Dims:
    """The dims with 1s where a bias, a gate or a mask would have them."""
    kept = dice.choice([(1,), (0, 1), (0, 2, 3), (0,), (3,)])
    return tuple(size if axis in kept else 1 for axis, size in enumerate(dims))


def softmax(dice: Dice) -> Drawn:
    dtype, algorithm = dice.real_type(), dice.pick("SOFTMAX SOFTMAX SOFTMAX LOGSOFTMAX")
    if dice.random() < 0.7:
        dims, layout = dice.rows(10, 128_000), "--axis=1"
    else:
        dims, layout = dice.image(), f"--stag={dice.image_tag()} --axis={dice.pick('1 1 2 3')}"
    options = f"--dir={dice.pick('FWD_I BWD_D')} --alg={algorithm} --sdt={dtype} --ddt={dtype}"
    return _passes(f"--softmax {options} {layout} {shape(dims)}", dims, dtype, 3)


def reorder(dice: Dice) -> Drawn:
    src, dst = dice.choice(["f32", dice.pick("f32 bf16 f16 u8")]), dice.real_type()
    dims, tags = dice.image(), dice.sample(["abx", "axb", dice.pick("aBx8b aBx16b")], 2)
    if dice.random() < 0.2:
        dims, tags = (dice.width(16, 8192), dice.width(16, 8192)), ["ab", "ba"]
    if dice.random() < 0.15:
        dst, tags = dice.pick("bf16 f16 s8"), tags[:1] * 2
    options = f"--sdt={src} --ddt={dst} --stag={tags[0]} --dtag={tags[1]}"
    return _passes(f"--reorder {options} {shape(dims)}", dims, src)


def eltwise(dice: Dice) -> Drawn:
    dims, dtype = dice.image(), dice.real_type()
    name = dice.pick("relu relu gelu_erf gelu_tanh tanh logistic exp log mish swish elu soft_relu")
    function = f"--alg={name} --alpha={int(name in ('swish', 'elu', 'soft_relu'))} --beta=0"
    options = f"--dir={dice.direction()} --dt={dtype} --tag={dice.image_tag()} {function}"
    return _passes(f"--eltwise {options} {shape(dims)}", dims, dtype)


def binary(dice: Dice) -> Drawn:
    dims, dtype, tag = dice.image(), dice.real_type(), dice.image_tag()
    other = dice.choice([dims, _some_axes(dice, dims)])
    options = f"--alg={dice.pick('ADD ADD MUL MUL SUB DIV MAX')} --sdt={dtype} --ddt={dtype}"
    tags = f"--stag={tag}:{tag if other == dims else 'abx'}"
    return _passes(f"--binary {options} {tags} {shape(dims)}:{shape(other)}", dims, dtype, 2.5)


def normalization(dice: Dice) -> Drawn:
    driver, dtype = dice.pick("lnorm bnorm gnorm"), dice.real_type()
    direction, dims = dice.direction("BWD_DW"), dice.image()
    if driver == "lnorm":
        dims = dice.rows(16, 8192)
        problem = f"--flags={dice.pick('CH CH CM')} {shape(dims)}"
    elif driver == "bnorm":
        direction = dice.pick("FWD_I FWD_D BWD_DW")
        flags = "GCH" if direction == "FWD_I" else "CH"
        problem = f"--tag={dice.image_tag()} --flags={flags} {_entries(dims)}"
    else:
        groups = dice.choice([count for count in range(1, 33) if dims[1] % count == 0])
        problem = f"--tag={dice.image_tag()} --flags=CH g{groups}{_entries(dims)}"
    return _passes(f"--{driver} --dir={direction} --dt={dtype} {problem}", dims, dtype, 3)


def pooling(dice: Dice) -> Drawn:
    dims, dtype = dice.image(), dice.real_type()
    whole = f"kh{dims[2]}kw{dims[3]}"
    window = dice.pick(f"kh2sh2 kh3sh2ph1 kh3sh2 kh3ph1 kh5ph2 {whole}")
    if window != whole:
        window += window.replace("h", "w")
    algorithm = "avg_np" if window == whole else dice.pick("max max avg_np avg_p")
    options = f"--dir={dice.pick('FWD_I FWD_I FWD_D BWD_D')} --alg={algorithm} --dt={dtype}"
    return _passes(
        f"--pool {options} --tag={dice.image_tag()} {_entries(dims)}{window}", dims, dtype
    )


def reduction(dice: Dice) -> Drawn:
    dtype, dims, tag = dice.real_type(), dice.rows(3, 16384), "abx"
    kept: Dims = dice.choice([(dims[0], 1), (1, dims[1]), (1, 1)])
    if dice.random() < 0.5:
        dims, tag = dice.image(), dice.image_tag()
        kept = _some_axes(dice, dims)
    algorithm = dice.choice(["sum", "mean", "max", "norm_lp_sum --p=2"])
    options = f"--alg={algorithm} --sdt={dtype} --ddt={dtype} --stag={tag}"
    return _passes(f"--reduction {options} {shape(dims)}:{shape(kept)}", dims, dtype, 1)


def mse(dice: Dice) -> Drawn:
    dims, dtype = dice.choice([dice.rows(3, 16384), dice.image()]), dice.real_type()
    return _passes(f"--mse --dir={dice.direction()} --dt={dtype} {shape(dims)}", dims, dtype, 2.5)


def layers(dice: Dice) -> Drawn:
    dims, tag = dice.image(), dice.image_tag()
    batch, channels, height, width = dims
    pieces = [(batch, dice.count(1, channels), height, width) for _ in range(dice.randint(1, 3))]
    groups = dice.randint(2, 8)
    shuffled = batch, -(-channels // groups) * groups, height, width
    scale = dice.choice([2, 2, dice.uniform(0.4, 2)])
    resized = f"{_entries(dims)}oh{int(height * scale)}ow{int(width * scale)}"
    choices = {
        f"--concat --stag={tag} {':'.join(map(shape, [dims, *pieces]))}": 3,
        f"--sum --sdt={':'.join(['f32'] * dice.randint(2, 4))} --stag={tag} {shape(dims)}": 4,
        f"--shuffle --tag={tag} --group={groups} {shape(shuffled)}": 2,
        f"--prelu --dir={dice.direction('BWD_DW')} --stag={tag}:any "
        f"{shape(dims)}:1x{channels}x1x1": 2,
        f"--resampling --dir={dice.direction()} --alg={dice.pick('nearest linear')} --tag={tag} "
        f"{resized}": 1 + scale**2,
        f"--lrn --dir={dice.direction()} --tag={tag} {_entries(dims)}": 3,
    }
    words, count = dice.choice(list(choices.items()))
    return _passes(words, dims, "f32", count)
