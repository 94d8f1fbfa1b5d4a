"""Paddle's fused `rnn` op, as a loop of the graph. The products with the inputs are taken before the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import oarlock as paddle
from oarlock.eager import Tensor
from oarlock.jit.formats.pir import arrays
from oarlock.jit.formats.pir.tracing import Carried, TensorArray, graph
from oarlock.nn import functional as F
from oarlock.runtime.ir.symbolic import Int

from .operands import Entry, by_name

# `step(fed, recurrent, *states)` gives the next states, of which the first is the output.
Step = Callable[..., list[Tensor]]


def _lstm(fed: Tensor, recurrent: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    admit, forget, candidate, reveal = (fed + recurrent).split(4, axis=-1)
    memory = forget.sigmoid() * memory + admit.sigmoid() * candidate.tanh()
    return [reveal.sigmoid() * memory.tanh(), memory]


def _gru(fed: Tensor, recurrent: Tensor, hidden: Tensor) -> list[Tensor]:
    x, h = fed.split(3, axis=-1), recurrent.split(3, axis=-1)
    candidate = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh()
    return [(hidden - candidate) * (x[1] + h[1]).sigmoid() + candidate]


_STEPS: dict[str, Step] = {
    "LSTM": _lstm,
    "GRU": _gru,
    "RNN_TANH": lambda fed, recurrent, hidden: [(fed + recurrent).tanh()],
    "RNN_RELU": lambda fed, recurrent, hidden: [F.relu(fed + recurrent)],
}


def _direction(
    step: Step,
    x: Tensor,
    states: list[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor | None,
    backwards: bool,
) -> tuple[Tensor, list[Tensor]]:
    (input_weight, hidden_weight, input_bias, hidden_bias), count = weights, x.shape[0]
    fed, hidden_weight = F.linear(x, input_weight.t(), input_bias), hidden_weight.t().clone()

    def turn(number: Int, outputs: TensorArray, *states: Tensor) -> list[Carried]:
        time = count - 1 - number if backwards else number
        moved = step(fed[time], F.linear(states[0], hidden_weight, hidden_bias), *states)
        output = moved[0]
        if lengths is not None:
            running = (lengths > time).unsqueeze(1)
            output = paddle.where(running, output, paddle.zeros_like(output))
            moved = [paddle.where(running, new, old) for new, old in zip(moved, states)]
        return [arrays.appended(outputs, output), *moved]

    outputs, *states = graph().repeat(count, [TensorArray(), *states], turn)
    out = arrays.stacked(outputs).reshape([count, *states[0].shape])
    return out.flip(0) if backwards else out, states


def _rnn(
    x: Tensor,
    first_states: list[Tensor],
    weights: list[Tensor],
    lengths: Tensor | None,
    dropout_state: Tensor | None,
    *,
    dropout_prob: float,
    is_bidirec: bool,
    input_size: int,
    hidden_size: int,
    num_layers: int,
    mode: str,
    seed: int,
    is_test: bool,
) -> tuple[Tensor, None, list[Tensor]]:
    """`x` is [time, batch, input]. `weights` has the two matrices of each cell, and then the two biases of each."""
    directions, batch = 2 if is_bidirec else 1, x.shape[1]
    cells = num_layers * directions
    if mode not in _STEPS or len(weights) != 4 * cells or not cells:
        raise ValueError(f"there is no {mode!r} of {cells} cells with {len(weights)} weights")
    # The reshapes tell the graph that the states keep their shape from step to step.
    x = x.reshape([x.shape[0], batch, input_size])
    lengths = None if lengths is None else lengths.reshape([batch])
    first_states, finals = [state.reshape([cells, batch, hidden_size]) for state in first_states], []
    for layer in range(num_layers):
        x, outputs = F.dropout(x, dropout_prob, training=bool(layer) and not is_test), list[Tensor]()
        for cell in range(layer * directions, (layer + 1) * directions):
            own = [*weights[2 * cell : 2 * cell + 2], *weights[2 * (cells + cell) : 2 * (cells + cell) + 2]]
            states = [state[cell] for state in first_states]
            output, states = _direction(
                _STEPS[mode], x, states, own, lengths, backwards=cell % directions == 1
            )
            outputs.append(output)
            finals.append(states)
        x = paddle.concat(outputs, axis=-1)
    return x, None, [paddle.stack(parts) for parts in zip(*finals)]


TABLE: dict[str, Entry] = by_name(_rnn)
