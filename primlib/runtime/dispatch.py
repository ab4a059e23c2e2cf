"""Finds the implementations that take a problem.

The op classes of `primlib/ops/name.py` have theirs in `primlib/cpu/name.py` and
`primlib/gpu/name.py`, which are imported at first use. A `Composite` may lack those files.
"""

import functools
import importlib
import importlib.util
from collections.abc import Iterator
from dataclasses import replace

from primlib.core.args import Arg
from primlib.core.attr import NO_ATTR
from primlib.core.dtypes import NIBBLE_TYPES, WIDENED
from primlib.core.errors import UnimplementedError
from primlib.core.memory_desc import MemoryDesc
from primlib.core.op import Op
from primlib.core.post import Sum
from primlib.core.problem import Problem
from primlib.core.program import (
    Buffer,
    Declined,
    Implementation,
    Implementations,
    Program,
    Step,
    Temporary,
    renamed,
)
from primlib.cpu.machine import Machine
from primlib.ops.composite import Composite
from primlib.ops.reorder import Reorder
from primlib.runtime.engine import Target
from primlib.runtime.on_reference import reference
from primlib.runtime.sliced_weights import gathered, is_sliceable, sharing_temporaries, sliced


def programs(problem: Problem[Op], target: Target) -> Iterator[Program]:
    """A program for each implementation that accepts, best first, in the user's own layouts."""
    op_class, on_cpu = type(problem.op), isinstance(target, Machine)
    has_narrow_types = has_results = False
    for arg, desc in problem.descs.items():
        has_narrow_types |= desc.dtype in WIDENED
        has_results = has_results or (desc.size > 0 and problem.op.role(arg).is_output)
    if not has_results:
        yield Program("empty", problem.settled().descs, ())
        return
    table, reasons = _back_end(op_class.__module__, on_cpu), []
    implementations = [*(table.get(op_class) or table[Composite]), *[reference] * on_cpu]
    ungrouped = _without_dst_groups(problem)
    for implementation in implementations:
        # The reference takes groups as they are, and has no room for the adapter's copies.
        taken = problem if implementation is reference else ungrouped
        widened = _widened(taken, implementation) if has_narrow_types else taken
        try:
            program = implementation(widened, target)
        except Declined as reason:
            reasons.append(f"{implementation.__name__}: {reason}")
        else:
            if on_cpu and is_sliceable(widened):
                program = _in_slices(program, widened, implementation, target)
            yield _adapted(program, problem, target)
    if len(reasons) == len(implementations):
        name = op_class.__name__
        raise UnimplementedError(f"no implementation takes this {name}. {'; '.join(reasons)}")


def reorder_problem(src: MemoryDesc, dst: MemoryDesc) -> Problem[Op]:
    return Problem(_REORDER, NO_ATTR, {Arg.SRC: src, Arg.DST: dst})


_REORDER = Reorder()
_DST_QUANTISATION = {Arg.scales(Arg.DST), Arg.zero_points(Arg.DST)}


@functools.cache
def _back_end(spec_module: str, on_cpu: bool) -> Implementations:
    name = spec_module.replace("primlib.ops", "primlib.cpu" if on_cpu else "primlib.gpu")
    if name == spec_module or not importlib.util.find_spec(name):
        return _back_end(Composite.__module__, on_cpu)
    implementations: Implementations = importlib.import_module(name).IMPLEMENTATIONS
    return implementations


def _without_dst_groups(problem: Problem[Op]) -> Problem[Op]:
    """An epilogue takes plain broadcasts, so the adapter repeats dst's scales over their groups."""
    if problem.attr is NO_ATTR or isinstance(problem.op, Reorder):
        return problem
    changes = {}
    for arg in _DST_QUANTISATION & problem.descs.keys():
        sizes = zip(problem[arg].dims, problem[Arg.DST].dims, strict=True)
        dims = tuple(1 if own == 1 else whole for own, whole in sizes)
        if dims != problem[arg].dims:
            changes[arg] = MemoryDesc(dims, problem[arg].dtype)
    return problem.using(changes)


def _widened(problem: Problem[Op], implementation: Implementation) -> Problem[Op]:
    """The problem without the narrow types that the implementation does not take."""
    taken = getattr(implementation, "narrow_args", ())
    if taken is None:
        return problem
    changes = {
        arg: desc.with_format(desc.format, WIDENED[desc.dtype])
        for arg, desc in problem.descs.items()
        if desc.dtype in WIDENED and arg not in taken
    }
    if Arg.DST in changes and problem.attr.post_ops:
        post_ops = tuple(
            each._replace(dtype=None) if isinstance(each, Sum) else each
            for each in problem.attr.post_ops
        )
        problem = Problem(problem.op, replace(problem.attr, post_ops=post_ops), problem.descs)
    return problem.using(changes)


def _in_slices(
    program: Program, problem: Problem[Op], implementation: Implementation, target: Target
) -> Program:
    """A program that takes the user's weights, and adapts only one slice of them at a time."""
    wanted = program.descs[Arg.WEIGHTS]
    weights = _settled(problem[Arg.WEIGHTS], wanted)
    if weights == wanted:
        return program
    whole, parts = problem.using({**program.descs, Arg.WEIGHTS: weights}), []
    for part in sliced(whole):
        steps: list[Step] = []
        codes: Buffer = Arg.WEIGHTS
        if weights.dtype in NIBBLE_TYPES:
            near, copies = gathered(part[Arg.WEIGHTS])
            part, codes = part.using({Arg.WEIGHTS: near}), Temporary(near.nbytes)
            for src, dst in copies:
                steps += _reorder(src, Arg.WEIGHTS, dst, codes, target)
        product = _adapted(implementation(part, target), part, target)
        parts.append(steps + renamed(product.steps, {Arg.WEIGHTS: codes}))
    return Program(f"{program.name}+reorder(weights)", whole.descs, sharing_temporaries(parts))


def _settled(desc: MemoryDesc, wanted: MemoryDesc) -> MemoryDesc:
    """The user's descriptor, with the wanted layout in place of "any"."""
    if not desc.is_any:
        return desc
    return wanted if wanted.dtype == desc.dtype else wanted.with_format(wanted.format, desc.dtype)


def _reorder(
    src: MemoryDesc, source: Buffer, dst: MemoryDesc, result: Buffer, target: Target
) -> list[Step]:
    steps = next(programs(reorder_problem(src.broadcast_to(dst.dims), dst), target)).steps
    return renamed(steps, {Arg.SRC: source, Arg.DST: result})


def _adapted(program: Program, problem: Problem[Op], target: Target) -> Program:
    """Puts reorders around a program for each argument that it wants in another layout or type."""
    if program.descs is problem.descs:
        return program
    descs: dict[Arg, MemoryDesc] = {}
    copies: dict[Buffer, Buffer] = {}
    for arg, desc in problem.descs.items():
        wanted = program.descs[arg]
        if desc is not wanted and (desc := _settled(desc, wanted)) is not wanted and desc != wanted:
            copies[arg] = Temporary(wanted.nbytes)
        descs[arg] = desc
    if not copies:
        return Program(program.name, descs, program.steps)

    steps = []
    for arg in problem.inputs:
        if arg in copies:
            steps += _reorder(descs[arg], arg, program.descs[arg], copies[arg], target)
    steps += renamed(program.steps, copies)
    for arg in problem.outputs:
        if arg in copies:
            steps += _reorder(program.descs[arg], copies[arg], descs[arg], arg, target)
    adapted = ",".join(arg.name.lower() for arg in descs if arg in copies)
    return Program(f"{program.name}+reorder({adapted})", descs, steps)
