"""Plans one batched product of views, for every primitive that is or holds one."""

from primlib.core.loops import Loop, fused
from primlib.core.memory_desc import MemoryDesc
from primlib.core.program import Buffer, Step, Temporary
from primlib.core.tags import Block, Format
from primlib.cpu.epilogue import EpiloguePlan, StagePlan, plan_epilogue
from primlib.cpu.machine import Machine
from primlib.cpu.products import tiles
from primlib.cpu.products.pairs import in_pairs
from primlib.cpu.products.product_plan import MatmulPlan, Matrices, plan_matmul
from primlib.cpu.products.tiles import Method, Sizes, Tensor
from primlib.ops.product import Product

# Where threads share out the depth, it has this many parts, however many threads there are.
_DEPTH_PARTS = 4


def packed_format(machine: Machine, rank: int, depth: int, columns: int) -> Format:
    """The best layout for the right factor, whatever the left one is."""
    *batch, row_axis, column_axis = range(rank)
    order = (*batch, column_axis, row_axis)
    panel = tiles.panel_columns(machine)
    if columns % machine.lanes and columns < 2 * machine.lanes and depth >= 8 * machine.lanes:
        return Format(order)
    return Format(order, (Block(column_axis, panel),))


def is_packed(machine: Machine, desc: MemoryDesc) -> bool:
    """Whether the last axis alone is blocked, in panels of consecutive rows."""
    if not desc.is_concrete:
        return False
    *others, columns = desc.axes
    panel = tiles.panel_columns(machine)
    return (
        columns[1:] == ((panel, 1),)
        and others[-1][0].stride == panel
        and all(len(axis) == 1 for axis in others)
    )


def is_packed_in_pairs(machine: Machine, left: MemoryDesc, right: MemoryDesc) -> bool:
    """Whether `right` is in panels with each two rows interleaved, and `left` can meet it so."""
    pairs = in_pairs(machine, left, right)
    return pairs is not None and is_packed(machine, pairs[1])


def product_steps(machine: Machine, product: Product, cut: Buffer | None = None) -> list[Step]:
    """The kernels for `product`. Its views are strided, but that `right` may be packed.

    At execution `cut` holds an int64: how much of the depth to sum.
    """
    buffers, descs = map(list, zip(*product.views, strict=True))
    pairs = None if cut else in_pairs(machine, *descs[:2])
    matrices, method, is_swapped = _oriented(machine, pairs + descs[2:] if pairs else descs)
    if pairs:
        method = method._replace(in_pairs=True)
    if is_swapped:
        buffers[:2] = buffers[1], buffers[0]
    epilogue = plan_epilogue(product.stages, "f32", product.result.desc.dtype)
    if not cut and _splits_depth(machine, matrices, method):
        return _steps_by_depth(machine, matrices, method, epilogue, buffers)
    plan = plan_matmul(machine, matrices, method, epilogue)
    if cut:
        plan, buffers = plan._replace(reads_depth=True), [*buffers, cut]
    return [Step(machine.kernel("Matmul", plan), tuple(buffers))]


def plan_product(machine: Machine, product: Product) -> tuple[MatmulPlan, bool]:
    """For a kernel that holds a `Matmul`: its plan, and whether it takes the right factor first."""
    matrices, method, is_swapped = _oriented(machine, [view.desc for view in product.views])
    epilogue = plan_epilogue(product.stages, "f32", product.result.desc.dtype)
    return plan_matmul(machine, matrices, method, epilogue), is_swapped


def _oriented(machine: Machine, descs: list[MemoryDesc]) -> tuple[Matrices, Method, bool]:
    """The product or, if that is cheaper, its transpose; and whether it is the transpose."""
    matrices = matrices_of(descs)
    batch, (rows, columns, depth), (a, b, dst, *operands) = matrices
    method = tiles.choose_method(machine, matrices.sizes, a, b, dst)
    least = tiles.least_transposed_cycles(machine, matrices.sizes, dst)
    if not b.panel_stride and least < method.cycles:
        # The transpose of the result is the product of the transposes in the other order.
        tensors = [tensor.transposed() for tensor in (b, a, dst, *operands)]
        swapped = Matrices(batch, Sizes(columns, rows, depth), tensors)
        swapped_method = tiles.choose_method(machine, swapped.sizes, *tensors[:3])
        if swapped_method.cycles < method.cycles:
            return swapped, swapped_method, True
    return matrices, method, False


def matrices_of(descs: list[MemoryDesc]) -> Matrices:
    """The fewest batch axes. Items that share B and follow one another become more rows."""
    *batch, rows, columns = descs[2].dims
    depth = descs[0].dims[-1]
    tensors = list(map(_matrix, descs))
    if not batch:
        return Matrices((), Sizes(rows, columns, depth), tensors)

    strides = [desc.strides or [axis[-1].stride for axis in desc.axes] for desc in descs]
    *batch_strides, row_strides, _ = zip(*strides, strict=True)
    loops = fused(map(Loop, batch, batch_strides))
    if loops and loops[-1].strides[1] == 0:
        taller = fused([loops[-1], Loop(rows, (row_strides[0], 0, *row_strides[2:]))])
        if len(taller) == 1:
            loops, (rows, joined) = loops[:-1], taller[0]
            row_strides = (joined[0], row_strides[1], *joined[2:])
    for i, tensor in enumerate(tensors):
        tensors[i] = tensor._replace(
            batch_strides=tuple([loop.strides[i] for loop in loops]),
            row_stride=row_strides[i] if i != 1 and rows > 1 else tensor.row_stride,
        )
    return Matrices(tuple([loop.size for loop in loops]), Sizes(rows, columns, depth), tensors)


def _matrix(desc: MemoryDesc) -> Tensor:
    """The first item. An axis of one element counts as contiguous."""
    height, width = desc.dims[-2:]
    down, across = (
        desc.strides[-2:] if desc.strides else [axis[-1].stride for axis in desc.axes[-2:]]
    )
    return Tensor(
        desc.dtype,
        desc.offset,
        (),
        down if height > 1 else 1,
        across if width > 1 else 1,
        0 if desc.strides else desc.axes[-1][0].stride,
    )


def _splits_depth(machine: Machine, matrices: Matrices, method: Method) -> bool:
    """Whether results or panels are too few to share out, or that would cut b's rows short."""
    rows, columns, depth = matrices.sizes
    if matrices.batch:
        return False
    is_in_place = method.tile in ("main", "rows") and not method.packs_b
    is_few_panels = is_in_place and columns <= 7 * tiles.panel_columns(machine)
    is_large = depth * columns * 4 > machine.l2_bytes // 2
    most_rows = (2 if matrices.tensors[1].panel_stride else 4) * tiles.TILE_ROWS
    if is_few_panels and is_large and rows <= most_rows and depth >= 128 * max(rows, 8):
        return True
    if method.tile == "rows" and rows <= 4 and rows * columns <= 4096:
        return depth >= 512 and depth * columns * 4 > machine.l2_bytes
    return rows * columns <= 256 and depth >= 16384


def _steps_by_depth(
    machine: Machine,
    matrices: Matrices,
    method: Method,
    epilogue: EpiloguePlan,
    buffers: list[Buffer],
) -> list[Step]:
    """The parts of the depth as a batch, and then a product of what is left that adds them up."""
    _, (rows, columns, depth), (a, b, dst, *operands) = matrices
    length, size = depth // _DEPTH_PARTS, rows * columns
    partial = Temporary(_DEPTH_PARTS * size * 4)
    factors = [
        a._replace(batch_strides=(length * a.column_stride,)),
        b._replace(batch_strides=(length * b.row_stride,)),
        Tensor("f32", 0, (size,), columns, 1),
    ]
    multiply = plan_matmul(
        machine,
        Matrices((_DEPTH_PARTS,), Sizes(rows, columns, length), factors),
        method._replace(cycles=method.cycles / _DEPTH_PARTS),
        EpiloguePlan("f32", "f32", ()),
    )
    parts = [Tensor("f32", part * size, (), columns, 1) for part in range(_DEPTH_PARTS)]
    additions = (StagePlan("add", operand_dtypes=("f32",)),) * _DEPTH_PARTS
    done = _DEPTH_PARTS * length
    rest = Sizes(rows, columns, depth - done)
    a = a._replace(offset=a.offset + done * a.column_stride)
    b = b._replace(offset=b.offset + done * b.row_stride)
    add = plan_matmul(
        machine,
        Matrices((), rest, [a, b, dst, *parts, *operands]),
        tiles.choose_method(machine, rest, a, b, dst)._replace(in_pairs=method.in_pairs),
        epilogue._replace(stages=additions + epilogue.stages),
    )
    return [
        Step(machine.kernel("Matmul", multiply), (*buffers[:2], partial)),
        Step(
            machine.kernel("Matmul", add), (*buffers[:3], *[partial] * _DEPTH_PARTS, *buffers[3:])
        ),
    ]
