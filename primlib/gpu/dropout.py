"""Dropout masks on the GPU."""

import functools

from primlib.core.args import Arg
from primlib.core.dropout import ROW_LENGTH, least_kept
from primlib.core.layout import divide_up
from primlib.core.program import Step
from primlib.core.stages import View
from primlib.gpu.device import Device, Geometry, Launch
from primlib.gpu.elementwise import elementwise_steps
from primlib.gpu.formula import FRAGMENT_BYTES, by_alignment, copy_of
from primlib.gpu.source import build, definitions
from primlib.ops.dropout import with_mask_from

_THREADS = 256


def _draw(device: Device, rate: float, drawn: View, mask: View) -> list[Step]:
    def launch(aligned: bool) -> Launch:
        size, width = drawn.desc.size, FRAGMENT_BYTES if aligned else 1
        prelude = definitions({"kThreads": _THREADS, "kWidth": width, "kRowLength": ROW_LENGTH})
        geometry = Geometry(divide_up(size, _THREADS * width), _THREADS)
        return build(device, "dropout_mask.cu", prelude, geometry, (size, least_kept(rate)))

    step = Step(by_alignment(launch), (Arg.DROPOUT_SEED, drawn.buffer))
    return [step] if drawn is mask else [step, *elementwise_steps(device, copy_of(drawn), mask)]


with_dropout = functools.partial(with_mask_from, _draw)
