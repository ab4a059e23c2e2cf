"""Plays many rounds of one kind of random test, and goes on after a crash or a hang."""

import argparse
import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
import time
import traceback

import pytest

import primlib as pl
from tests.hard.rounds import KINDS, play, replay_command

_MOST_BYTES = 4 << 30


def _choose_isa(options, seed):
    os.environ["PRIMLIB_MAX_ISA"] = options.isas[seed % len(options.isas)]


def _play_on(options, seed, failures):
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    if "LD_PRELOAD" not in os.environ:  # A sanitiser maps terabytes.
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    show = print if options.count == 1 else None
    while seed.value < options.first + options.count and time.monotonic() < options.deadline:
        _choose_isa(options, seed.value)
        signal.setitimer(signal.ITIMER_PROF, options.patience)
        try:
            play(options.kind, seed.value, show)
        except (Exception, pytest.fail.Exception):
            failures.value += 1
            traceback.print_exc(limit=None if show else -2)
        seed.value += 1


def main():
    parser = argparse.ArgumentParser("python -m tests.hard", description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first round")
    parser.add_argument("--count", type=int, default=2**40, help="the most rounds")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="the longest time")
    parser.add_argument("--patience", type=float, default=20, help="the CPU seconds of a hang")
    parser.add_argument("--every-isa", action="store_true", help="not only the best: each in turn")
    options = parser.parse_args()
    options.isas = pl.Engine.isas()[: None if options.every_isa else 1]
    options.deadline = time.monotonic() + options.seconds
    context = multiprocessing.get_context("fork")
    seed, failures = context.RawValue("q", options.first), context.RawValue("q", 0)
    while True:
        player = context.Process(target=_play_on, args=(options, seed, failures))
        player.start()
        player.join()
        if player.exitcode == 0:
            break
        _choose_isa(options, seed.value)
        command = replay_command(options.kind, seed.value)
        print(f"The process died with {player.exitcode}. To replay: {command}", file=sys.stderr)
        failures.value += 1
        seed.value += 1
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    rounds = seed.value - options.first
    print(f"{options.kind}: {rounds} rounds in {seconds:.0f} s of CPU, {failures.value} failed")
    return int(failures.value > 0)


if __name__ == "__main__":
    sys.exit(main())
