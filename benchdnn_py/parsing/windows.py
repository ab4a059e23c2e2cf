"""The sliding window of a problem such as `ih224oh112kh7sh2ph3`."""

from collections.abc import Mapping, Sequence

from primlib.ops.window import Slide

KEYS = tuple(kind + axis for kind in "iokspd" for axis in "dhw")
"""Input, output, kernel, stride, padding and dilation (0 for dense), on each axis."""


def slides(found: Mapping[str, int], is_transposed: bool = False) -> list[Slide]:
    """One for each axis from the highest one named. An axis with no entry copies the one before.

    A transposed window slides over the output.
    """
    result: list[Slide] = []
    given: dict[str, int] = {}
    for axis in "dhw":
        own = {kind: found[kind + axis] for kind in "iokspd" if kind + axis in found}
        if own:
            given = {kind: given[kind] for kind in "ik" if kind in given} | own
        if given:
            result.append(_slide(given, axis, is_transposed))
    if not result:
        raise ValueError("iw and kw, or ih and kh, or id and kd are missing")
    return result


def parameters(window: Sequence[Slide]) -> dict[str, tuple[int, ...]]:
    """The keywords of an op that has this window."""
    return {
        "strides": tuple(slide.stride for slide in window),
        "padding": tuple(slide.before for slide in window),
        "padding_r": tuple(slide.after for slide in window),
        "dilation": tuple(slide.dilation for slide in window),
    }


def _slide(given: Mapping[str, int], axis: str, is_transposed: bool) -> Slide:
    """Of the output and the padding, each follows from the other; with neither, none is padded."""
    for kind in "ik":
        if kind not in given:
            raise ValueError(f"{kind}{axis} is missing")
    for kind in "ks":
        if given.get(kind) == 0:
            raise ValueError(f"{kind}{axis} is 0")
    padding = given.get("p", 0)
    slide = Slide(given["k"], given.get("s", 1), given.get("d", 0) + 1, padding, padding)
    output = given.get("o") or (slide.source_for if is_transposed else slide.result_for)(given["i"])
    if output < (given["i"] > 0):
        raise ValueError(f"o{axis} would be {output}")
    source, result = (output, given["i"]) if is_transposed else (given["i"], output)
    slide = slide._replace(source=source, result=result)
    if "o" in given and "p" not in given:
        slide = slide._replace(before=int(slide.overhang / 2), after=int(slide.overhang / 2))
    is_even = slide.result_for(source) == result
    return slide if is_even else slide._replace(after=slide.overhang)
