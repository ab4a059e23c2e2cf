"""Problems for matrix products, attention and recurrent networks."""

from math import prod

from benchdnn_py.families.dice import Dice, Dims, Drawn, bytes_of, shape


def _matmul(options: str, batch: Dims, m: int, k: int, n: int, weights_type: str = "f32") -> Drawn:
    words = f"--matmul {options} {shape((*batch, m, k))}:{shape((*batch, k, n))}"
    traffic = 4 * m * (k + n) + bytes_of(weights_type) * k * n
    return Drawn(words, prod(batch) * traffic, 2 * prod(batch) * m * k * n)


def small_matmul(dice: Dice) -> Drawn:
    if dice.random() < 0.2:
        m, k, n = (dice.width(16, 256) for _ in range(3))
        return _matmul(f"--wtag={dice.pick('abx acb')}", (dice.count(2, 32),), m, k, n)
    sizes = dice.count(1, 64), dice.width(64, 4096), dice.width(64, 4096)
    return _matmul(f"--wtag={dice.pick('any any ab ba')}", (), *sizes)


def large_matmul(dice: Dice) -> Drawn:
    m, k, n = (dice.width(256, 3072) for _ in range(3))
    return _matmul(f"--wtag={dice.pick('any any ab ba')}", (), m, k, n)


def integer_matmul(dice: Dice) -> Drawn:
    types = f"--dt={dice.pick('u8 u8 s8')}:s8:{dice.pick('f32 u8 s32')}"
    scales = "" if types.endswith("s32") else "--attr-scales=src:common:0.001+wei:per_oc"
    sizes = dice.count(1, 2048), dice.width(64, 4096), dice.width(64, 4096)
    drawn = _matmul(f"{types} {scales} --wtag={dice.pick('any any ab ba')}", (), *sizes, "s8")
    return drawn._replace(operations=drawn.operations / 4)


def compressed_weights(dice: Dice) -> Drawn:
    dtype, k = dice.pick("bf16 f16 s8 s4"), dice.count(8, 64) * 128
    options = f"--dt={dtype}"
    if dtype in ("s8", "s4"):
        scales = "per_oc" if dtype == "s8" else f"per_ocic:f32:{dice.pick('32 64 128')}x1"
        options = f"--dt=f32:{dtype}:f32 --attr-scales=wei:{scales} --attr-fpmath=strict:true"
    return _matmul(f"{options} --wtag=any", (), dice.count(1, 8), k, dice.width(1024, 8192), dtype)


def selective(dice: Dice) -> Drawn:
    rows, depth, outputs = dice.count(1, 1024), dice.width(32, 1024), dice.count(1000, 50_000)
    selected = dice.count(8, 128)
    options = f"--dir={dice.pick('FWD_I FWD_I BWD_D BWD_W')} --ragged={dice.pick('true false')}"
    traffic = 4 * depth * (rows * selected + outputs * ("BWD_W" in options))
    return Drawn(f"--selective_ip {options} mb{rows}ic{depth}oc{outputs}sel{selected}", traffic)


def attention(dice: Dice) -> Drawn:
    batch, heads, keys = dice.batch(8), dice.count(1, 8), dice.width(32, 4096)
    sharing, depth = dice.choice([1, 1, 4]), dice.choice([32, 64, 64, 80, 128])
    mask = dice.pick("none none buffer_1d causal_top_left causal_top_left causal_bottom_right")
    is_decoding = mask == "causal_bottom_right"
    queries, direction = (1, "FWD_I") if is_decoding else (keys, dice.direction("FWD_I BWD_D"))
    q, v = (batch, heads * sharing, queries, depth), (batch, heads, keys, depth)
    problem = ":".join(map(shape, [q, (batch, heads, depth, keys), v]))
    words = f"--sdpa --dir={direction} --ktag=abdc --mask={mask} {problem}"
    return Drawn(words, 8 * (prod(q) + prod(v)), (10 if "BWD" in direction else 4) * prod(q) * keys)


def _rnn(dice: Dice, options: str, steps: int, batch: int, hidden: int) -> Drawn:
    cell, gates = dice.choice([("LBR_GRU", 3), ("VANILLA_LSTM", 4)])
    inputs = dice.choice([hidden, dice.width(16, 512)])
    weights = gates * hidden * (inputs + hidden) * (2 if "concat" in options else 1)
    words = f"--rnn --alg={cell} {options} t{steps}mb{batch}sic{hidden}slc{inputs}"
    return Drawn(words, weights * (4 + steps), 2 * weights * steps * batch)


def single_sequence(dice: Dice) -> Drawn:
    options = f"--direction={dice.pick('left2right concat')}"
    options += f" --dynamic-int8={dice.pick('false true')}"
    return _rnn(dice, options, dice.count(1, 200), 1, dice.width(16, 512))


def batched_sequences(dice: Dice) -> Drawn:
    options = f"--flags=O --prop={dice.pick('FWD_I FWD_D BWD_DW')}"
    options += f" --lengths={dice.pick('none ragged')}"
    return _rnn(dice, options, dice.count(10, 70), dice.width(8, 64, 8), dice.width(128, 512))
