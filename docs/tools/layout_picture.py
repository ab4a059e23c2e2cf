"""Draws where each value of one small tensor lies under several layouts.

python -m docs.tools.layout_picture > docs/images/layouts.svg
"""

import numpy as np

import primlib as pl

_DIMS = 1, 3, 2, 3
_LAYOUTS = {
    **{tag: pl.MemoryDesc(_DIMS, "s32", tag) for tag in ("nchw", "nhwc", "nChw2c", "nChw4c")},
    "strides (24, 8, 4, 1)": pl.MemoryDesc(_DIMS, "s32", strides=(24, 8, 4, 1)),
}
_COLOURS = "#f4a6a0", "#a8d8a8", "#a6c8f0"
_CELL, _MARGIN = 26, 160


def _cell(x: int, y: int, value: int) -> str:
    """Values count from 1, so 0 is a place that holds none."""
    channel, pixel = divmod(value - 1, _DIMS[2] * _DIMS[3])
    colour, label = (_COLOURS[channel], "abcdef"[pixel]) if value else ("#eee", "")
    box = f'<rect x="{x}" y="{y}" width="{_CELL}" height="{_CELL}" fill="{colour}" stroke="#fff"/>'
    return f'{box}<text x="{x + 9}" y="{y + 18}">{label}</text>'


def picture() -> str:
    values = np.arange(1, np.prod(_DIMS) + 1).reshape(_DIMS)
    parts = ['<text x="8" y="40">channels 0, 1 and 2</text>']
    for (_, channel, row, column), value in np.ndenumerate(values):
        parts.append(_cell(_MARGIN + (4 * channel + column) * _CELL, 10 + row * _CELL, int(value)))
    for index, (name, desc) in enumerate(_LAYOUTS.items()):
        memory, y = pl.Memory(desc, pl.Engine("cpu")), 85 + 36 * index
        memory.write(values)
        parts.append(f'<text x="8" y="{y + 18}">{name}</text>')
        parts += [_cell(_MARGIN + at * _CELL, y, int(it)) for at, it in enumerate(memory.raw)]
    size = 'viewBox="0 0 794 266" font-family="sans-serif" font-size="14"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>'
    return "\n".join([start, '<rect width="794" height="266" fill="#fff"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    print(picture(), end="")
