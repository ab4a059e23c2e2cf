"""A row of an op's table."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable, Mapping

import pytest

import primlib as pl
from primlib.core.problem import describe
from primlib.testing import Trial
from tests.conformance import cases

_LARGE_ELEMENTS = 20_000
_LARGE_OPERATIONS = 2_000_000


@dataclasses.dataclass(frozen=True)
class Case:
    op: pl.Op | Callable[[], pl.Op]
    """The op, or in a case that must fail, a function that makes it."""
    attr: pl.Attr | Callable[[], pl.Attr] = dataclasses.field(default_factory=pl.Attr)
    _: dataclasses.KW_ONLY
    name: str = ""
    values: Mapping | Callable[[pl.PrimitiveDesc], Mapping] | None = None
    """Inputs that are not random, or a function that gives them, say by running a forward op."""
    expected: Mapping = dataclasses.field(default_factory=dict)
    """Outputs that are known without the reference. They are held to `rtol`."""
    rtol: float = 0.0
    may_be_trivial: bool = False
    """Whether random inputs may give results that are mostly zero or saturated."""
    free_axes: tuple[str, ...] | None = None
    """The axes, by the shape rule's names, that may be empty or come at run time. None for all."""
    is_emulated: bool = True
    """Whether it is worth a compilation on the GPU emulator, if it is small enough."""
    expect_to_fail: bool = False
    expected_status: pl.Status | None = None
    message: str = ""
    """A pattern for what the error must say."""

    def make(self):
        return tuple(part() if callable(part) else part for part in (self.op, self.attr))

    def pd(self, engine):
        op, attr = self.make()
        return pl.PrimitiveDesc(op, engine, attr)

    def trial(self, pd, **options):
        values = self.values(self.pd(pd.engine)) if callable(self.values) else self.values
        return Trial(pd, values, **options)

    def verify(self, pd, **options):
        trial = self.trial(pd, **options)
        trial.execute()
        return trial.check()

    def with_tensors(self, descs):
        """The same case with other descriptors for some of the op's own tensors."""
        return dataclasses.replace(self, op=self.op.with_tensors(descs))

    @property
    def is_large(self):
        if self.expect_to_fail:
            return False
        if not self.is_emulated:
            return True
        descs = describe(self.op, self.attr).descs
        largest = max(desc.size for desc in descs.values())
        return largest > _LARGE_ELEMENTS or self.op.operations(descs) > _LARGE_OPERATIONS

    def __str__(self):
        if self.name or callable(self.op):
            return self.name
        tensors = [
            f"{'x'.join(map(str, desc.dims))}:{desc.dtype}:{desc.tag or 'view'}"
            for desc in self.op.tensors().values()
        ]
        choices = [getattr(self.op, name, None) for name in ("algorithm", "cell", "axis")]
        words = [type(self.op).__name__, *(str(each) for each in choices if each is not None)]
        return "-".join(words + tensors + ["attr"] * (self.attr != pl.Attr()))


def on_hardware(rows):
    """The same cases, for CPUs and real GPUs only."""
    return [dataclasses.replace(case, is_emulated=False) for case in rows]


def invalid(message, op, attr=None):
    return _failing(pl.Status.invalid_arguments, message, op, attr)


def unimplemented(message, op, attr=None):
    return _failing(pl.Status.unimplemented, message, op, attr)


def _failing(status, message, op, attr):
    return Case(
        op,
        attr or pl.Attr(),
        name=f"{status.name}:{message}",
        expect_to_fail=True,
        expected_status=status,
        message=message,
    )


def tables(name):
    """What each op's file holds under `name`."""
    files = [module.name for module in pkgutil.iter_modules(cases.__path__)]
    modules = {file: importlib.import_module(f"{cases.__name__}.{file}") for file in files}
    return {
        file: getattr(module, name) for file, module in modules.items() if hasattr(module, name)
    }


def over(name, where=lambda case: True):
    """Runs a test on each `case` of the tables called `name`."""
    rows = [
        pytest.param(case, id=f"{file}-{case}", marks=[pytest.mark.large] * case.is_large)
        for file, table in tables(name).items()
        for case in table
        if where(case)
    ]
    return pytest.mark.parametrize("case", rows)
