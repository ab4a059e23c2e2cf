"""One step of each recurrent cell on a batch, and its derivative.

`weights` and `kept` use the names of `ops.rnn_passes.Pass` and of `Network.tape`.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from primlib.core.dtypes import Array
from primlib.ops.rnn_network import Network

Named: TypeAlias = Mapping[str, Array]
Multiply: TypeAlias = Callable[[Array, Array], Array]
"""(N, K) times (K, G, H), as (G, N, H)."""


def multiply(rows: Array, matrix: Array) -> Array:
    return np.asarray(rows @ matrix.transpose(1, 0, 2))


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


# Each activation, and its slope in terms of its result.
_ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "relu": (lambda x: np.maximum(x, 0), lambda y: ~(y <= 0)),
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "logistic": (logistic, lambda y: y * (1 - y)),
}


def step(
    network: Network, weights: Named, before: Named, attention: Array, times: Multiply
) -> tuple[Array, dict[str, Array]]:
    """The new h, and what the tape keeps beyond the `src`, `h` and `c` in `before`."""
    h, recurrent = before["h"], weights["weights_iter"]
    inputs = times(before["src"], weights["weights_layer"]) + weights["bias"][:, None]
    products = times(h, recurrent)
    products[-len(weights["bias_iter"]) :] += weights["bias_iter"][:, None]
    sums, kept = inputs + products, {}
    if network.gates == 1:
        new_h = _ACTIVATIONS[network.cell][0](sums[0])
        gates = [new_h]
    elif network.cell == "lstm":
        c, peephole = before["c"], weights.get("weights_peephole")
        if peephole is not None:
            sums[:2] += peephole[:2, None] * c
        i, f, g = logistic(sums[0]), logistic(sums[1]), np.tanh(sums[2])
        kept["new_c"] = new_c = f * c + i * g
        o = logistic(sums[3] if peephole is None else sums[3] + peephole[2] * new_c)
        gates, new_h = [i, f, g, o], o * np.tanh(new_c)
        if network.has_projection:
            project = times if network.levels else multiply
            kept["unprojected"] = new_h
            (new_h,) = project(new_h, weights["weights_projection"][:, None])
    else:
        gates = [logistic(sums[0]), logistic(sums[1])]
        r, u = gates[network.reset_gate], (1 - attention) * gates[1 - network.reset_gate]
        if network.linear_before_reset:
            kept["candidate"] = products[2]
            gates.append(np.tanh(inputs[2] + r * products[2]))
        else:
            kept["reset_h"] = r * h
            gates.append(np.tanh(inputs[2] + times(r * h, recurrent)[2]))
        new_h = u * h + (1 - u) * gates[2]
    return new_h, {**kept, "gates": np.hstack(gates)}


def step_back(
    network: Network, weights: Named, kept: Named, attention: Array, diff_h: Array, diff_c: Array
) -> dict[str, Array]:
    """From the gradients of the new states, those of `h`, `c`, `attention` and the tape's."""
    gates, recurrent = np.hsplit(kept["gates"], network.gates), weights["weights_iter"]
    result = {"h": np.zeros_like(kept["h"]), "c": diff_c, "attention": np.zeros_like(attention)}
    if network.gates == 1:
        slope = _ACTIVATIONS[network.cell][1](gates[0])
        # As in PyTorch, a relu that is off stops even NaN.
        diffs = through = [np.where((slope == 0) & (network.cell == "relu"), 0, diff_h * slope)]
    elif network.cell == "lstm":
        if network.has_projection:
            result["diff_h"], diff_h = diff_h, diff_h @ weights["weights_projection"].T
        (i, f, g, o), squashed = gates, np.tanh(kept["new_c"])
        peephole = weights.get("weights_peephole", np.zeros(3))
        diff_o = diff_h * squashed * o * (1 - o)
        diff_c = diff_c + diff_h * o * (1 - squashed**2) + diff_o * peephole[2]
        diff_i, diff_f = diff_c * g * i * (1 - i), diff_c * kept["c"] * f * (1 - f)
        diffs = through = [diff_i, diff_f, diff_c * i * (1 - g * g), diff_o]
        result["c"] = diff_c * f + diff_i * peephole[0] + diff_f * peephole[1]
    else:
        r, u, n = gates[network.reset_gate], gates[1 - network.reset_gate], gates[2]
        diff_mix = diff_h * (kept["h"] - n)
        result["attention"] = -(diff_mix * u).sum(1, keepdims=True)
        result["h"] = diff_h * (1 - attention) * u
        diff_n = (diff_h - result["h"]) * (1 - n * n)
        if network.linear_before_reset:
            result["diff_candidate"], diff_r = diff_n * r, diff_n * kept["candidate"]
        else:
            diff_reset_h = diff_n @ recurrent[:, 2].T
            result["h"], diff_r = result["h"] + diff_reset_h * r, diff_reset_h * kept["h"]
        diffs = [diff_mix * (1 - attention) * u * (1 - u), diff_n]
        diffs.insert(network.reset_gate, diff_r * r * (1 - r))
        through = diffs[:2] + [diff_n * r] * network.linear_before_reset
    for gate, diff in enumerate(through):
        result["h"] = result["h"] + diff @ recurrent[:, gate].T
    return {**result, "diff_gates": np.hstack(diffs)}


def parameter_gradients(network: Network, tape: Named) -> dict[str, Array]:
    """From a whole pass's tape as (T * N, width) arrays, zero where no step ran."""
    diffs = tape["diff_gates"].reshape(len(tape["h"]), network.gates, network.hidden)
    through = diffs.copy()
    if network.linear_before_reset:
        through[:, 2] = tape["diff_candidate"]
    gradients = {
        "weights_layer": np.tensordot(tape["src"], diffs, (0, 0)),
        "weights_iter": np.tensordot(tape["h"], through, (0, 0)),
        "bias": diffs.sum(0),
        "bias_iter": through.sum(0)[0 if network.is_stack else -1 :],
    }
    if "reset_h" in tape:
        gradients["weights_iter"][:, 2] = tape["reset_h"].T @ diffs[:, 2]
    if network.cell == "lstm":
        states = np.stack([tape["c"], tape["c"], tape["new_c"]], 1)
        gradients["weights_peephole"] = (states * diffs[:, [0, 1, 3]]).sum(0)
    if network.has_projection:
        gradients["weights_projection"] = tape["unprojected"].T @ tape["diff_h"]
    return gradients
