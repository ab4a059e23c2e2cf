"""One class at each spot. Only `primlib.functional` makes these ops, and only for the CPU."""

from dataclasses import KW_ONLY

from primlib.core.attr import Attr
from primlib.core.op import Descs, Op, Tensor, reads, writes
from primlib.core.shapes import Shapes


class _Picking(Op):
    _: KW_ONLY
    ignored: int

    def infer(self, shapes: Shapes, attr: Attr) -> None:
        table, classes, values = self.roles
        shapes.expect(table, ["N", "C", "S"])
        shapes.expect(classes, ["N", "S", 2])
        shapes.output(values, ["N", "S"], like=table)


class Pick(_Picking):
    """dst[n, s] = src[n, c, s], or 0 if c is `ignored`. Each c is an int64, as two s32."""

    src: Tensor = reads()
    selection_indices: Tensor = reads()
    dst: Tensor = writes()

    def backward(self, descs: Descs) -> tuple[Op, ...]:
        src, classes, dst = (descs[arg] for arg in self.roles)
        return (PickBackward(src.with_tag("abc"), classes, dst, ignored=self.ignored),)


class PickBackward(_Picking):
    diff_src: Tensor = writes()
    selection_indices: Tensor = reads()
    diff_dst: Tensor = reads()
