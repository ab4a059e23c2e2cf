"""Pooling on the GPU."""

import math

from primlib.core.args import Arg
from primlib.core.dtypes import size_of
from primlib.core.layout import divide_up
from primlib.core.program import Implementations, Program, Step
from primlib.core.stages import view
from primlib.gpu.device import Device, Geometry, Launch
from primlib.gpu.elementwise import map_steps, zero_padding_steps
from primlib.gpu.formula import FRAGMENT_BYTES, by_alignment
from primlib.gpu.source import (
    C_TYPES,
    build,
    definitions,
    divisor_words,
    power_of_two_above,
    type_definitions,
)
from primlib.ops.pooling import (
    Lowered,
    PoolingBackward,
    PoolingForward,
    PoolingProblem,
    joined,
    lowered,
)
from primlib.ops.window import Slide

_THREADS = 256
# A thread keeps this many loads in flight, and a group is not worth less work than two such rounds.
_BATCH = 4
_MOST_UNROLLED_TAPS = 9
# Less work than this for each multiprocessor does not pay for a kernel of its own.
_UNROLLED_FRAGMENTS = 1024
_LONGEST_SUM = 128


def pooling(problem: PoolingProblem, device: Device) -> Program:
    pool = lowered(problem)
    problem, written = pool.problem, pool.written
    outputs = [written]
    if Arg.WORKSPACE in problem.outputs:
        outputs.append(view(problem, Arg.WORKSPACE))
    steps = [Step(by_alignment(lambda aligned: _launch(device, pool, aligned)), pool.buffers)]
    for output in outputs:
        steps += zero_padding_steps(device, output)
    if pool.stages:
        dst = view(problem, Arg.DST)
        steps += map_steps(device, written, pool.stages, dst)
    return Program("cuda:pooling", problem.descs, steps)


def _launch(device: Device, pool: Lowered, aligned: bool) -> Launch:
    problem, read, written = pool.problem, pool.read.desc, pool.written.desc
    slides = [slide for slide in joined(pool.window) if not slide.is_trivial] or [Slide()]
    widest = max(size_of(read.dtype), size_of(written.dtype), size_of(pool.number_type), 2)
    width = math.gcd(pool.inner, FRAGMENT_BYTES // widest) if aligned else 1
    fragments, inner = math.prod(written.padded_dims) // width, pool.inner // width
    visits = math.prod(slide.kernel if pool.is_forward else _reach(slide) for slide in slides)
    columns, group = _team(device, fragments, inner, visits) if pool.is_forward else (1, 1)
    kernel, stride = slides[0][:2]
    unrolls = (
        all(slide[:3] == (kernel, stride, 1) for slide in slides)
        and visits <= _MOST_UNROLLED_TAPS
        and fragments >= _UNROLLED_FRAGMENTS * device.multiprocessors
    )
    spans = [slide.source + abs(slide.before) + abs(slide.after) + slide.stride for slide in slides]
    largest = max(read.nbytes, written.nbytes, visits, *spans)
    is_max = problem.op.algorithm == "max"
    is_exact_in_f32 = read.dtype != "s32" and (is_max or visits <= _LONGEST_SUM * group)
    types = {
        "real": C_TYPES["f64" if read.dtype == "s32" else problem.real_type],
        "Total": "real" if is_exact_in_f32 else "double",
        "Read": C_TYPES[read.dtype],
        "Written": C_TYPES[written.dtype],
        "TapNumber": C_TYPES[pool.number_type],
        "Count": "int" if largest < 2**30 else "long long",
    }
    constants = {
        "kAxes": len(slides),
        "kWidth": width,
        "kIsPlanar": inner == 1,
        "kThreads": _THREADS,
        "kColumns": columns,
        "kGroup": group,
        "kIsMax": is_max,
        "kNumbersTaps": Arg.WORKSPACE in problem,
        "kKernel": kernel * unrolls,
        "kStride": stride if unrolls else 1,
        "kBatch": visits if unrolls else _BATCH,
    }
    words = [fragments, visits, *divisor_words(inner)]
    for slide in reversed(slides):
        for size in (slide.source, slide.result, *slide[:3], _reach(slide)):
            words += divisor_words(size)
        before, after = problem.op.counted_padding(slide)
        words += slide.before, -before, slide.source + after
    shared_bytes = 16 * width * columns * _THREADS // 32 if columns * group > 32 else 0
    geometry = Geometry(divide_up(fragments * group, _THREADS), _THREADS, shared_bytes)
    file = "pooling_forward.cu" if pool.is_forward else "pooling_backward.cu"
    return build(device, file, type_definitions(types) + definitions(constants), geometry, words)


def _reach(slide: Slide) -> int:
    return divide_up(slide.extent, slide.stride)


def _team(device: Device, fragments: int, inner: int, taps: int) -> tuple[int, int]:
    """The neighbouring fragments that a team takes, and the threads that share each window."""
    columns = min(power_of_two_above(inner), 8)
    # Threads on end must read neighbours, and there must be enough of them to fill the device.
    wanted = max(32 // columns, divide_up(2048 * device.multiprocessors, fragments))
    most = min(_THREADS // columns, power_of_two_above(taps // (2 * _BATCH)))
    group = min(power_of_two_above(wanted), most)
    return (columns, group) if group > 2 else (1, 1)


IMPLEMENTATIONS: Implementations = {PoolingForward: (pooling,), PoolingBackward: (pooling,)}
