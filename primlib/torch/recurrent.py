"""`nn.RNN`, `nn.LSTM` and `nn.GRU`."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from primlib.functional import prepack
from primlib.torch.accelerated import REFUSALS, Accelerated, suits
from primlib.torch.stack import on_gates, on_parameters, to_gates

_CELLS = {"LSTM": "lstm", "GRU": "lbr_gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}


class _Recurrent(Accelerated):
    def forward(self, input: Any, hx: Any = None) -> Any:
        is_packed = isinstance(input, PackedSequence)
        if suits(input.data if is_packed else input) and (states := self._states(hx)):
            try:
                y, *last = (
                    self._on_packed(input, *states) if is_packed else self._run(input, *states)
                )
                return y, tuple(last) if self.mode == "LSTM" else last[0]
            except REFUSALS:
                pass
        return super(Accelerated, self).forward(input, hx)

    def _states(self, hx: Any) -> tuple[Any, Any] | None:
        """The first h and c; None if PyTorch has to look at them."""
        if hx is None:
            return None, None
        if self.mode != "LSTM":
            return (hx, None) if suits(hx) else None
        is_pair = isinstance(hx, tuple | list) and len(hx) == 2
        return (hx[0], hx[1]) if is_pair and all(map(suits, hx)) else None

    def _on_packed(self, input: Any, h: Any, c: Any) -> Any:
        data, batch_sizes, order, inverse = input
        x, lengths = pad_packed_sequence(PackedSequence(data, batch_sizes), self.batch_first)
        if order is not None:
            h, c = (it if it is None else it.index_select(1, order) for it in (h, c))
        y, *last = self._run(x, h, c, lengths.int())
        y = pack_padded_sequence(y, lengths, self.batch_first).data
        last = last if inverse is None else [it.index_select(1, inverse) for it in last]
        return PackedSequence(y, batch_sizes, order, inverse), *last

    def _run(self, x: Any, h: Any, c: Any, lengths: Any = None) -> Any:
        rate = float(self.dropout) if self.training and self.num_layers > 1 else 0.0
        seeds = torch.randint(2**31 - 1, (self.num_layers,), dtype=torch.int32) if rate else None
        given = x, h, c, lengths, seeds, rate, self.batch_first, self._form()
        weights = self.weights_for(x, h, c)
        if weights is self:
            return on_parameters(*given, *self._live_parameters())
        return on_gates(*given, *weights.gates)

    def _form(self) -> tuple[str, int, int, bool]:
        return _CELLS[self.mode], self.num_layers, 1 + self.bidirectional, self.bias

    def _live_parameters(self) -> list[Any]:
        own = self._parameters
        return [own[it] if it in own else getattr(self, it) for it in self._flat_weights_names]

    def copy_weights(self) -> SimpleNamespace:
        with torch.no_grad():
            gates = to_gates(self._form(), *self._live_parameters())
        return SimpleNamespace(gates=[it if it is None else prepack(it) for it in gates])


class RNN(_Recurrent, nn.RNN):  # type: ignore[misc]
    pass


class LSTM(_Recurrent, nn.LSTM):  # type: ignore[misc]
    pass


class GRU(_Recurrent, nn.GRU):  # type: ignore[misc]
    pass


TWINS = [RNN, LSTM, GRU]
