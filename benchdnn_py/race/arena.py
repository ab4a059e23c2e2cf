"""Time primlib and its peers in alternating rounds."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import primlib as pl
from benchdnn_py import peers, timing
from benchdnn_py.messages import note
from benchdnn_py.race.cores import one_core, warm_cores
from benchdnn_py.race.job import Entries, Job, Unsupported, sample_of
from benchdnn_py.race.peer import Peer, features_to_hide
from benchdnn_py.settings import EngineName
from benchdnn_py.workload import Workload
from primlib import Arg

_OURS = "primlib"
_FEWEST_ROUNDS, _PLANNED_ROUNDS = 3, 7
_SHORTEST_TURN = 2e-3
# A busy machine swings by 2x, so a peer this far behind another cannot be the fastest.
_HOPELESS = 3
_SECONDS_TO_PREPARE = 60
# A core that has idled was seen to run up to 2x slower for about this long.
_WARM_UP_SECONDS = 0.05


class Times(NamedTuple):
    """Seconds a run: primlib's in each round, and each peer's median."""

    ours: list[float]
    peers: dict[str, float]
    absent: dict[str, str]
    """Why each of the other peers sat out."""

    @property
    def our_median(self) -> float:
        return statistics.median(self.ours)

    @property
    def best_peer(self) -> float | None:
        return min(self.peers.values(), default=None)


class Arena:
    """Starts each peer's process once. primlib runs in this process, alone."""

    def __init__(self, names: Sequence[str], engine: EngineName) -> None:
        self.engine = engine
        on_gpu = engine[0] == "gpu"
        self._resources = ExitStack()
        self._folder = self._resources.enter_context(tempfile.TemporaryDirectory())
        self._peers: dict[str, Peer] = {}
        for name in names:
            if on_gpu and name not in peers.ON_GPU:
                note(f"{name} is raced on the CPU only")
            elif not on_gpu and name in peers.WITHOUT_ISA_CAP and features_to_hide():
                note(f"{name} is left out: it cannot be capped to AVX2")
            else:
                self._peers[name] = Peer(name, pauses=not on_gpu)
        for name, peer in list(self._peers.items()):
            try:
                peer.wait_until_loaded()
            except Unsupported as error:
                note(f"{name} is not installed ({error}); {peers.INSTALL_HINTS[name]}")
                self._peers.pop(name).close()
        if not on_gpu and pl.get_num_threads() == 1:
            self._resources.enter_context(one_core([peer.pid for peer in self._peers.values()]))

    @property
    def names(self) -> list[str]:
        return list(self._peers)

    def close(self) -> None:
        for peer in self._peers.values():
            peer.close()
        self._resources.close()

    def race(
        self,
        workload: Workload,
        seconds: float,
        *,
        stopwatch: timing.Stopwatch | None = None,
        only: Collection[str] = peers.INSTALL_HINTS,
        entries: Entries | None = None,
    ) -> Times:
        """`stopwatch` and `entries` stand in for the contestants' usual ways to run the work."""
        stopwatch = stopwatch or workload.stopwatch
        return self.contest(self._job(workload), stopwatch, seconds, dict.fromkeys(only, entries))

    def contest(
        self,
        job: object,
        stopwatch: timing.Stopwatch,
        seconds: float,
        entries: Mapping[str, Entries | None],
    ) -> Times:
        """Races the peers that `entries` names. None stands for a peer's usual ways."""
        names = [name for name in self._peers if name in entries]
        turn = max(seconds / (_PLANNED_ROUNDS * (len(names) + 1)), _SHORTEST_TURN)
        patience = _SECONDS_TO_PREPARE + 10 * turn + 300 * stopwatch(1)
        trials, absent = {}, {}
        for name in names:
            try:
                trials[name] = self._peers[name].ask(
                    "prepare", job, entries[name], turn / 2, patience=patience
                )
            except Unsupported as reason:
                absent[name] = str(reason)

        def take_turn(name: str) -> float:
            if name == _OURS:
                return statistics.median(timing.sample(stopwatch, turn))
            return float(self._peers[name].ask("measure", turn, patience=patience))

        if self.engine[0] == "cpu":
            warm_cores(min(seconds / 4, _WARM_UP_SECONDS))
        rounds = _alternate(take_turn, trials, absent, seconds * 0.7)
        ours = rounds.pop(_OURS)
        return Times(ours, {name: statistics.median(rounds[name]) for name in rounds}, absent)

    def _job(self, workload: Workload) -> Job:
        files = {arg: Path(self._folder, str(n)) for n, arg in enumerate(workload.inputs)}
        for arg, file in files.items():
            file.unlink(missing_ok=True)  # A peer may still have the last one mapped.
            workload.inputs[arg].tofile(file)
        outputs = workload.outputs()
        return Job(
            workload.op,
            workload.pd.attr,
            self.engine,
            descs=workload.descs,
            free=frozenset(arg for arg, desc in workload.op.tensors().items() if desc.is_any),
            numpy_types={arg: values.dtype for arg, values in (workload.inputs | outputs).items()},
            input_files=files,
            expected={
                arg: sample_of(it) for arg, it in outputs.items() if arg is not Arg.WORKSPACE
            },
        )


def _alternate(
    take_turn: Callable[[str], float],
    trials: dict[str, float],
    absent: dict[str, str],
    seconds: float,
) -> dict[str, list[float]]:
    """Each contestant's time in each round. The order is drawn anew, so that none favours one."""
    rounds: dict[str, list[float]] = {name: [] for name in (_OURS, *trials)}
    deadline, rng = time.perf_counter() + seconds, random.Random(0)
    while len(rounds[_OURS]) < _FEWEST_ROUNDS or time.perf_counter() < deadline:
        best = {name: min([trials[name], *rounds[name]]) for name in rounds if name != _OURS}
        for name in rng.sample(list(rounds), len(rounds)):
            if name in best and rounds[name] and best[name] > _HOPELESS * min(best.values()):
                continue
            try:
                rounds[name].append(take_turn(name))
            except Unsupported as reason:
                absent[name] = str(reason)
                del rounds[name]
    return rounds
