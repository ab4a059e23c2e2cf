"""Layer and group normalisation on the row kernels: each set that is normalised is a row."""

from collections.abc import Sequence

from primlib.core import layout
from primlib.core.args import Arg
from primlib.core.layout import Factor
from primlib.core.program import Step
from primlib.core.stages import View, view
from primlib.gpu.device import Device
from primlib.gpu.elementwise import elementwise_steps, map_steps
from primlib.gpu.formula import ZERO, Formula
from primlib.gpu.rows import RowKernel, row_steps, sum_steps
from primlib.ops.composite import Map
from primlib.ops.normalization import PARAMETERS, STATISTICS
from primlib.ops.sample_normalization import Lowered

_SAMPLES, _GROUPS, _CHANNELS, _POSITIONS = range(4)
_Arrangement = Sequence[Sequence[int]]
_BY_CHANNELS = ((_GROUPS, _CHANNELS), (_SAMPLES, _POSITIONS))


class _Inputs:
    """Gives each tensor that a formula names a place among its inputs, under joined axes."""

    def __init__(self, norm: Lowered, arrangement: _Arrangement) -> None:
        self._norm, self._arrangement, self._args = norm, arrangement, list[Arg]()

    def name(self, arg: Arg, otherwise: str = "") -> str:
        if arg not in self._norm.problem:
            return otherwise
        if arg not in self._args:
            self._args.append(arg)
        return f"in[{self._args.index(arg)}]"

    def distance(self) -> str:
        return f"({self.name(Arg.SRC)} - {self.name(Arg.MEAN, '0')})"

    def reciprocal(self) -> str:
        """Of the deviation. A term of a sum has no constants, so epsilon stands in the text."""
        return f"(1 / sqrt({self.name(Arg.VARIANCE)} + real({self._norm.problem.op.epsilon!r})))"

    def formula(self, text: str) -> Formula:
        return Formula(text, tuple(map(self.view, self._args)))

    def view(self, arg: Arg) -> View:
        norm, sizes = self._norm, self._norm.sets[:4]
        own = {Arg.SRC: norm.source, Arg.DST: norm.result}.get(arg) or view(norm.problem, arg)
        factors = list(map(Factor, sizes, _strides(norm, arg)))
        axes = [[factors[axis] for axis in joined] for joined in self._arrangement]
        joined_axes = tuple(layout.merged(axis) or (Factor(1, 0),) for axis in axes)
        return View(
            own.buffer, own.desc.with_axes(tuple(map(layout.padded_size, joined_axes)), joined_axes)
        )


def _strides(norm: Lowered, arg: Arg) -> tuple[int, ...]:
    _, groups, channels, positions, is_channels_last = norm.sets
    if arg in STATISTICS:
        return groups, 1, 0, 0
    if arg in PARAMETERS:
        return 0, channels, 1, 0
    within = (
        (channels, 1, groups * channels) if is_channels_last else (norm.sets.length, positions, 1)
    )
    return groups * norm.sets.length, *within


def normalization_steps(device: Device, norm: Lowered) -> list[Step]:
    def converting(conversions: list[Map]) -> list[Step]:
        return [
            step
            for source, stages, dst in conversions
            for step in map_steps(device, source, stages, dst)
        ]

    if norm.source.desc.size == 0:
        outputs = (view(norm.problem, arg) for arg in norm.problem.outputs)
        return [step for output in outputs for step in elementwise_steps(device, ZERO, output)]
    if not norm.is_forward:
        return _parameter_steps(device, norm) + _backward_steps(device, norm)
    return converting(norm.before) + _forward_steps(device, norm) + converting(norm.after)


def _by_sets(norm: Lowered) -> _Inputs:
    row = (_POSITIONS, _CHANNELS) if norm.sets.is_channels_last else (_CHANNELS, _POSITIONS)
    return _Inputs(norm, ((_SAMPLES,), (_GROUPS,), row))


def _forward_steps(device: Device, norm: Lowered) -> list[Step]:
    inputs, has_global_stats = _by_sets(norm), norm.problem.op.has_global_stats
    term = inputs.name(Arg.SRC)
    standard = f"{inputs.distance()} * {inputs.reciprocal()}" if has_global_stats else "value"
    text = f"{standard} * {inputs.name(Arg.SCALE, '1')} + {inputs.name(Arg.SHIFT, '0')}"
    formula = inputs.formula(text)._replace(constants=(norm.problem.op.epsilon,))
    if has_global_stats:
        return elementwise_steps(device, formula, inputs.view(Arg.DST))
    reports = tuple(arg for arg in STATISTICS if arg in norm.problem)
    flags = {"kCentres": norm.centres, "kReports": bool(reports)}
    kernel = RowKernel("standardise.cu", term, flags, summary_bytes=24, reports=reports)
    return row_steps(device, kernel, formula, inputs.view(Arg.DST), axis=2)


def _backward_steps(device: Device, norm: Lowered) -> list[Step]:
    inputs = _by_sets(norm)
    gradient = f"{inputs.name(Arg.DIFF_DST)} * {inputs.name(Arg.SCALE, '1')}"
    reciprocal, diff_src = inputs.reciprocal(), inputs.view(Arg.DIFF_SRC)
    if norm.problem.op.has_global_stats:
        return elementwise_steps(device, inputs.formula(f"{gradient} * {reciprocal}"), diff_src)
    standard = f"{inputs.distance()} * {reciprocal}"
    kernel = RowKernel(
        "standardise_gradient.cu", gradient, {"kCentres": norm.centres}, second_term=standard
    )
    return row_steps(device, kernel, inputs.formula(f"value * {reciprocal}"), diff_src, axis=2)


def _parameter_steps(device: Device, norm: Lowered) -> list[Step]:
    """They come first, since diff_src may take the place of diff_dst."""
    steps = []
    for arg in (Arg.DIFF_SCALE, Arg.DIFF_SHIFT):
        if arg in norm.problem:
            inputs = _Inputs(norm, _BY_CHANNELS)
            term = inputs.name(Arg.DIFF_DST)
            if arg is Arg.DIFF_SCALE:
                term += f" * {inputs.distance()} * {inputs.reciprocal()}"
            sums = View(arg, norm.problem[arg].reshape((norm.problem[arg].size, 1)))
            steps += sum_steps(device, term, inputs.formula("value"), sums, axis=1)
    return steps
