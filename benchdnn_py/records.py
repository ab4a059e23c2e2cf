"""`--results`: a row for each case, as CSV or JSON."""

import csv
import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchdnn_py.driver import Case
from benchdnn_py.runner import Result

Record = dict[str, str | float | None]

# A spreadsheet takes a cell that starts with one of these for a formula.
_FORMULA_STARTS = tuple("=+-@\t\r")


def record_of(case: Case, result: Result) -> Record:
    record: Record = {
        "index": case.index,
        "status": result.status.name,
        "command": f"benchdnn-py {case.repro()}",
        "detail": result.detail,
    }
    if measured := result.measurement:
        record |= {
            "impl": measured.impl,
            "operations": measured.operations,
            "bytes": measured.input_bytes + measured.output_bytes,
            "seconds": statistics.median(measured.seconds),
        }
    if heat := result.heat:
        record |= {
            "family": heat.family,
            "ratio": heat.ratio or None,
            "second_ratio": heat.second_ratio,
            "share_of_ceiling": heat.share,
            "ceiling": str(heat.limits),
            **{f"{peer}_seconds": seconds for peer, seconds in heat.times.peers.items()},
        }
    return record


def write(path: Path, records: Sequence[Record]) -> None:
    """In the format that the suffix names."""
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix.lower() == ".json":
            json.dump(records, file, indent=1)
            return
        writer = csv.DictWriter(file, list({name: None for record in records for name in record}))
        writer.writeheader()
        writer.writerows({name: _as_text(cell) for name, cell in it.items()} for it in records)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
