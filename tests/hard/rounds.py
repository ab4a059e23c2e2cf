"""Each kind of random test is a module with `check(rng, note)`, which plays one round.

`note` takes a function that describes the round, for when it fails.
"""

import importlib

import numpy as np

import primlib as pl

KINDS = ("valid", "invalid", "tags", "commands")


def play(kind, seed, show=None):
    """Raises if the round fails. `show` is given its description before anything can crash."""
    describers = []

    def note(describe):
        describers.append(describe)
        if show:
            show(describe())

    try:
        importlib.import_module(f"tests.hard.{kind}").check(np.random.default_rng(seed), note)
    except BaseException as error:
        for describe in describers:
            error.add_note(describe())
        error.add_note(f"To replay: {replay_command(kind, seed)}")
        raise


def replay_command(kind, seed):
    isa = pl.Engine.isas()[0]
    return f"PRIMLIB_MAX_ISA={isa} python -m tests.hard {kind} --first {seed} --count 1"
