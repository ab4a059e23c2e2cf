"""What the drivers of the normalisations have in common."""

import re
from collections.abc import Collection
from typing import Any

import primlib as pl
from benchdnn_py import options
from benchdnn_py.driver import Case, Option, Task
from benchdnn_py.parsing import problems, values
from benchdnn_py.tasks import task_for

EPSILON = 1 / 16
_EPSILON_ENTRY = re.compile(r"eps([0-9.]+(?:e[-+]?[0-9]+)?)")


def problem(text: str, extra: Collection[str] = ()) -> tuple[options.Dims, float, dict[str, int]]:
    """The dims, the epsilon and all the other entries of a problem such as mb2ic64ih56eps0.001."""
    epsilon = _EPSILON_ENTRY.search(text)
    rest = _EPSILON_ENTRY.sub("", text, count=1).replace("__", "_")
    found = problems.entries(rest, required=("ic",), optional=("mb", "id", "ih", "iw", *extra))
    dims = found.get("mb", 2), found["ic"], *problems.spatial(found, "i")
    return dims, values.real(epsilon[1]) if epsilon else EPSILON, found


def flags(letters: str, more_words: str = "") -> Option:
    def read(text: str) -> str:
        if set(text) - set(letters):
            raise ValueError(f"{text!r} has letters other than {', '.join(letters)}")
        return text

    return Option(read, "", f"G global statistics, C scale, H shift{more_words}")


def sample_options(default_tag: str) -> dict[str, Option]:
    """Those of layer and group normalisation."""

    def read_tags(text: str) -> list[str]:
        return [values.tag(field or "any") for field in values.fields(text, 2)]

    return {
        "dir": options.choice("FWD_D", "FWD_I", "BWD_D", "BWD_DW"),
        "dt": Option(values.per_tensor(values.data_type, 2), "f32", "SRC:DST, or one"),
        "tag": Option(read_tags, default_tag, "SRC[:DST]"),
        "inplace": options.IN_PLACE,
    }


def sample_task(
    case: Case,
    ops: tuple[type[pl.Op], type[pl.Op]],
    dims: options.Dims,
    vector: pl.MemoryDesc,
    **fields: Any,
) -> Task:
    """`ops` are forward and backward, and `vector` describes scale and shift."""
    src, dst = map(options.tensor, (dims, dims), case["dt"], case["tag"])
    scale, shift = (vector if flag in case["flags"] else None for flag in "CH")
    fields |= {"src": src, "scale": scale, "use_global_stats": "G" in case["flags"]}
    if case["dir"] in options.PROP_KINDS:
        fields |= {"dst": dst, "shift": shift, "prop_kind": options.PROP_KINDS[case["dir"]]}
        return task_for(case, ops[0](**fields))
    if case["dir"] == "BWD_DW":
        fields |= {"diff_scale": scale, "diff_shift": shift}
    fields |= {"diff_dst": dst, "diff_src": src}
    return task_for(case, ops[1](**fields))
