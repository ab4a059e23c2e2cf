"""Shuffle, which is exact up to the last rounding."""

from typing import Any

import numpy as np

from primlib.core.args import Arg
from primlib.core.problem import Problem
from primlib.ops.shuffle import ShuffleBackward, ShuffleForward
from primlib.reference.definition import Definition, Inputs, Outputs, Sampler
from primlib.reference.expected import Expected


def shuffle(problem: Problem[Any], inputs: Inputs) -> Outputs:
    op, (given, result) = problem.op, problem.op.roles
    places = np.arange(problem[given].dims[op.axis]).reshape(-1, op.group_size).T.ravel()
    places = places if given is Arg.SRC else places.argsort()
    return {result: Expected(inputs[given].astype(np.float64).take(places, op.axis))}


def sample(problem: Problem[Any], sampler: Sampler) -> Inputs:
    return {arg: sampler.normal(problem[arg], 30) for arg in problem.inputs}


DEFINITIONS = dict.fromkeys((ShuffleForward, ShuffleBackward), Definition(shuffle, sample))
