"""The line that `--perf-template` prints for each timed case."""

import re
import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple

_TIMES = "%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%"
_NAMED_TEMPLATES = {
    "def": f"perf,%engine%,%impl%,%name%,%prb%,{_TIMES}",
    "csv": f"perf,%engine%,%impl%,%name%,%dir%,%sdt%,%stag%,%dtag%,%attr%,%desc%,{_TIMES}",
}
_FIELD = re.compile(r"%([-0+]?)([KMG]?)([a-z_]+)%")
_UNITS = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9}
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "": min,
    "-": min,
    "0": statistics.fmean,
    "+": max,
}
_HEADINGS = {"": "", "-": "min_", "0": "avg_", "+": "max_"}
_NUMBERS = "time ibytes obytes iobytes bw ops flops cpdtime cptime ctime"
_TEXTS = (
    "engine impl name prb desc attr driver idx dir prop alg axis mb flags group activation "
    "direction cfg dt sdt ddt bia_dt tag stag wtag dtag stat_tag"
)


class Measurement(NamedTuple):
    impl: str
    operations: float
    input_bytes: int
    output_bytes: int
    descriptor_seconds: float
    primitive_seconds: float
    seconds: list[float]
    """Samples of one execution's time."""


def read(text: str) -> str:
    known = f"{_NUMBERS} {_TEXTS}".split()
    for field in re.findall(r"%[-+\w]+%", text):
        match = _FIELD.fullmatch(field)
        if not match or match[3] not in known:
            raise ValueError(f"{field} is not a field; the fields are {', '.join(known)}")
    return text


def heading(template: str) -> str:
    template = _NAMED_TEMPLATES.get(template, template)
    names = _FIELD.sub(lambda field: _HEADINGS[field[1]] + field[2] + field[3], template)
    return f"Template entries: {template}\n{names}"


def line(template: str, texts: Mapping[str, str], measured: Measurement) -> str:
    """Fill in the template. A text that the driver does not have is left empty."""

    def fill(field: re.Match[str]) -> str:
        statistic, unit, name = field.groups()
        numbers = _numbers(measured, _STATISTICS[statistic](measured.seconds))
        return f"{numbers[name] / _UNITS[unit]:g}" if name in numbers else texts.get(name, "")

    return _FIELD.sub(fill, _NAMED_TEMPLATES.get(template, template))


def _numbers(measured: Measurement, seconds: float) -> dict[str, float]:
    all_bytes = measured.input_bytes + measured.output_bytes
    return {
        "time": seconds * 1e3,
        "ibytes": measured.input_bytes,
        "obytes": measured.output_bytes,
        "iobytes": all_bytes,
        "bw": all_bytes / seconds,
        "ops": measured.operations,
        "flops": measured.operations / seconds,
        "cpdtime": measured.descriptor_seconds * 1e3,
        "cptime": measured.primitive_seconds * 1e3,
        "ctime": (measured.descriptor_seconds + measured.primitive_seconds) * 1e3,
    }
