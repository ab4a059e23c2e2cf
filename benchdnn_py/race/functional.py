"""Races `primlib.functional` with PyTorch's, on plain arrays and weights that are not packed."""

import argparse
import importlib
from collections.abc import Iterable
from contextlib import closing

import numpy as np

import primlib as pl
from benchdnn_py import timing
from benchdnn_py.race.arena import Arena
from benchdnn_py.race.calls import SIZES, Call, drawn, sample_of_result, torch_entries
from benchdnn_py.race.ceilings import Limits
from benchdnn_py.race.heat import FLOOR, Heat, mean_ratio
from benchdnn_py.race.models import ModelJob
from primlib import functional

_NO_LIMITS = Limits(traffic=0, bytes_a_second=1)


def race_calls(calls: Iterable[Call], seconds: float, on_tensors: bool = False) -> list[Heat]:
    """Prints a row for each call. Both sides allocate their results."""
    convert = importlib.import_module("torch").tensor if on_tensors else np.asarray
    print(f"Microseconds on {pl.Engine('cpu').isa}, threads:{pl.get_num_threads()}.")
    print(f"{'primlib':>10}{'torch':>10}{'ratio':>8}  call")
    heats = []
    with closing(Arena(["torch"], ("cpu", 0))) as arena:
        for call in calls if arena.names else ():
            ours = call.bound(getattr(functional, call.name), convert)
            job = ModelJob(str(call), call, None, sample_of_result(ours()))
            times = arena.contest(job, timing.on_host(ours), seconds, {"torch": torch_entries})
            if times.best_peer is None:
                print(f"torch sat out {call}: {times.absent['torch']}")
                continue
            heats.append(heat := Heat(str(call), "functional", times, _NO_LIMITS))
            cells = f"{times.our_median * 1e6:10.1f}{times.best_peer * 1e6:10.1f}"
            print(f"{cells}{heat.ratio:7.2f}x  {call}", flush=True)
    return heats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--match", default="", help="only the functions with this in their name")
    parser.add_argument("--max-ms-per-prb", type=float, default=100)
    parser.add_argument("--tensors", action="store_true", help="give primlib PyTorch's tensors")
    options = parser.parse_args()
    calls = (call for size in options.sizes for call in drawn(options.seed, size))
    chosen = [call for call in calls if options.match in call.name]
    heats = race_calls(chosen, options.max_ms_per_prb / 1e3, options.tensors)
    counted = sorted((heat for heat in heats if heat.counts), key=lambda heat: heat.ratio)
    for kind, some in (("cases", heats), ("cases of 10 us or more", counted)):
        if some:
            print(f"geometric mean: {mean_ratio(some):.2f}x over {len(some)} {kind}")
    for heat in counted[:1] + [heat for heat in counted[1:] if heat.ratio < FLOOR]:
        print(f"worst: {heat.ratio:.2f}x {heat.case}")


if __name__ == "__main__":
    main()
