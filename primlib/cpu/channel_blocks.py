"""Dense tensors whose channels lie in blocks, as in nChw8c and nChw16c."""

import math
from typing import NamedTuple

from primlib.core.memory_desc import MemoryDesc
from primlib.core.tags import Block, Format


class ChannelBlocks(NamedTuple):
    """See src_cpp/tiles/channel_blocks.h."""

    samples: int
    channels: int
    pixels: int
    block: int


def channel_blocks(desc: MemoryDesc) -> ChannelBlocks | None:
    for block in (4, 8, 16):
        if desc.format == Format(tuple(range(desc.rank)), (Block(1, block),)) and desc.is_dense:
            return ChannelBlocks(desc.dims[0], desc.dims[1], math.prod(desc.dims[2:]), block)
    return None
