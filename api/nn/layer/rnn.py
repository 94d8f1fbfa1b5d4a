"""Running cells over sequences. The loop over time is plain Python, which capture turns into a graph loop."""

from __future__ import annotations

from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.fusing import Fused
from oarlock.eager.core.mode import static_tracer
from oarlock.eager.core.trees import leaves, map_leaves, sequence_like
from oarlock.eager.functions.creation import zeros_like
from oarlock.eager.functions.math import where
from oarlock.eager.functions.structure import concat, stack
from oarlock.eager.layers import Layer
from oarlock.runtime.ir.symbolic import Int

from ..functional.dropouts import dropout as drop
from ..functional.layouts import require_rank
from ..functional.lookup import sequence_mask
from .cells import GRUCell, LSTMCell, RNNCellBase, SimpleRNNCell
from .container import LayerList

__all__ = ["GRU", "LSTM", "RNN", "BiRNN", "SimpleRNN"]

_DIRECTIONS = {"forward": 1, "bidirect": 2, "bidirectional": 2}


def _at(nest: Any, index: Any) -> Any:
    return map_leaves(lambda x: x[index], nest)


def _where_running(running: Tensor, new: Any, old: Any) -> Any:
    if isinstance(old, Tensor) and isinstance(new, list | tuple):  # an LSTM's states may be given stacked
        old = [old[at] for at in range(old.shape[0])]
    return map_leaves(lambda a, b: where(running.reshape([-1] + [1] * (a.ndim - 1)), a, b), new, old)


def _stacked(steps: list[Any], axis: int) -> Any:
    """Not `map_leaves(..., *steps)`: in a graph, the number of steps may be known only at run time."""
    first = steps[0]
    if isinstance(first, dict):
        return {key: _stacked([step[key] for step in steps], axis) for key in first}
    if not isinstance(first, list | tuple):
        return stack(steps, axis)
    return sequence_like(first, [_stacked([step[at] for step in steps], axis) for at in range(len(first))])


def _step_by_step(
    cell: Any, states: Any, is_reverse: bool, time_major: bool, inputs: Any, lengths: Any, kwargs: Any
) -> tuple[Any, Any]:
    time_axis, model = 0 if time_major else 1, leaves(inputs)[0]
    require_rank("RNN", model, 2)
    steps, batch = model.shape[time_axis], model.shape[1 - time_axis]
    if steps == 0:
        raise ValueError(f"RNN: the inputs of the shape {model.shape} have no time steps")
    if lengths is not None and lengths.shape != [batch]:
        raise ValueError(f"RNN: sequence_length must have the shape [{batch}], not {lengths.shape}")
    if lengths is not None:
        lengths = lengths.reshape([batch])  # tells a graph that the states keep their shape from step to step
    if states is None:
        states = cell.get_initial_states(batch_ref=model, batch_dim_idx=1 - time_axis)
    if not time_major:
        inputs = map_leaves(lambda x: x.moveaxis(1, 0), inputs)

    def turn(step: Int, states: Any) -> tuple[Any, Any]:
        time = steps - 1 - step if is_reverse else step
        output, moved = cell(_at(inputs, time), states, **kwargs)
        return output, moved if lengths is None else _where_running(lengths > time, moved, states)

    program = static_tracer()
    if program is not None and type(steps) is not int:
        result, states = program.scan(steps, turn, states)
        result = map_leaves(lambda x: x.moveaxis(0, time_axis), result)
    else:
        outputs = []
        for step in range(steps):
            output, states = turn(step, states)
            outputs.append(output)
        result = _stacked(outputs, time_axis)
    return map_leaves(lambda x: x.flip([time_axis]), result) if is_reverse else result, states


_fused_steps = Fused(_step_by_step, "RNN")


def _unroll(cell: Any, *given: Any) -> tuple[Any, Any]:
    """In eager mode, a whole sequence through one of the library's cells is one graph."""
    return (_fused_steps if type(cell) in (GRUCell, LSTMCell, SimpleRNNCell) else _step_by_step)(cell, *given)


class RNN(Layer):
    """Runs `cell` over [batch, time, ...], and gives the outputs of all steps and the final states.

    Past its `sequence_length` a sample's states stand still; its outputs there are not masked.
    """

    def __init__(self, cell: RNNCellBase, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        return _unroll(
            self.cell, initial_states, self.is_reverse, self.time_major, inputs, sequence_length, kwargs
        )


class BiRNN(Layer):
    """Runs one cell forwards and one backwards, and joins their outputs along the last axis."""

    def __init__(self, cell_fw: RNNCellBase, cell_bw: RNNCellBase, time_major: bool = False) -> None:
        super().__init__()
        sizes = [getattr(cell, "input_size", None) for cell in (cell_fw, cell_bw)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"BiRNN: the cells' input sizes differ: {sizes[0]} and {sizes[1]}")
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Tensor | None = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        if initial_states is None:
            initial_states = None, None
        if not isinstance(initial_states, list | tuple) or len(initial_states) != 2:
            raise ValueError("BiRNN: initial_states must be a pair, with the states of each direction")
        given = self.time_major, inputs, sequence_length, kwargs
        ahead, last = _unroll(self.cell_fw, initial_states[0], False, *given)
        back, first = _unroll(self.cell_bw, initial_states[1], True, *given)
        return map_leaves(lambda a, b: concat([a, b], axis=-1), ahead, back), (last, first)


class RNNBase(LayerList):
    """Layers of one kind of cell. States are [layers * directions, batch, size]; an LSTM has a pair of them.

    Each parameter also has a flat name, such as `weight_ih_l0_reverse`, so `state_dict` holds it twice.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
    ) -> None:
        super().__init__()
        kinds: dict[str, tuple[Any, dict[str, Any]]] = {
            "LSTM": (LSTMCell, {"proj_size": proj_size}),
            "GRU": (GRUCell, {}),
            "RNN_TANH": (SimpleRNNCell, {"activation": "tanh"}),
            "RNN_RELU": (SimpleRNNCell, {"activation": "relu"}),
        }
        name = type(self).__name__
        if mode not in kinds or (proj_size and mode != "LSTM"):
            raise ValueError(f"{name}: there is no mode {mode!r} with proj_size={proj_size}")
        if direction not in _DIRECTIONS:
            raise ValueError(f"{name}: direction must be one of {', '.join(_DIRECTIONS)}, not {direction!r}")
        if num_layers < 1:
            raise ValueError(f"{name}: num_layers must be positive, not {num_layers}")
        self.mode, self.input_size = mode, input_size
        self.hidden_size, self.proj_size = hidden_size, proj_size
        self.num_layers, self.num_directions = num_layers, _DIRECTIONS[direction]
        self.dropout, self.state_components = dropout, 2 if mode == "LSTM" else 1
        attrs = {
            "weight_ih": weight_ih_attr,
            "weight_hh": weight_hh_attr,
            "bias_ih": bias_ih_attr,
            "bias_hh": bias_hh_attr,
        }
        cell_class, options = kinds[mode]
        options |= {f"{key}_attr": attr for key, attr in attrs.items()}
        for depth in range(num_layers):
            width = (proj_size or hidden_size) * self.num_directions if depth else input_size
            cells = [cell_class(width, hidden_size, **options) for _ in range(self.num_directions)]
            self.append(
                BiRNN(cells[0], cells[1], time_major) if cells[1:] else RNN(cells[0], False, time_major)
            )
            for cell, suffix in zip(cells, ("", "_reverse")):
                for key, attr in attrs.items():
                    if attr is not False:
                        self.add_parameter(f"{key}_l{depth}{suffix}", getattr(cell, key))

    @property
    def time_major(self) -> bool:
        """Whether time is the first axis. An assignment reaches every layer."""
        return self[0].time_major

    @time_major.setter
    def time_major(self, time_major: bool) -> None:
        for layer in self:
            layer.time_major = time_major

    def flatten_parameters(self) -> None:
        """Does nothing: it packs the weights for cuDNN, and the cells here read them where they are."""

    def _checked_states(self, states: Any, batch: int) -> Any:
        sizes = [self.proj_size or self.hidden_size, self.hidden_size][: self.state_components]
        wanted = [[self.num_layers * self.num_directions, batch, size] for size in sizes]
        given = [state.shape for state in leaves(states)]
        if given != wanted:
            raise ValueError(
                f"{type(self).__name__}: initial_states must have the shapes {wanted}, not {given}"
            )
        # In a graph, this gives them the very batch size of the inputs, and not just an equal one.
        parts = [state.reshape(shape) for state, shape in zip(leaves(states), wanted)]
        return tuple(parts) if self.state_components == 2 else parts[0]

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        require_rank(type(self).__name__, inputs, 3, 3)
        time_axis, paired = 0 if self.time_major else 1, self.num_directions == 2
        if initial_states is not None:
            initial_states = self._checked_states(initial_states, inputs.shape[1 - time_axis])
        out = inputs
        finals: list[Any] = []
        for depth, layer in enumerate(self):
            if initial_states is None:
                states = None
            elif paired:
                states = _at(initial_states, 2 * depth), _at(initial_states, 2 * depth + 1)
            else:
                states = _at(initial_states, depth)
            if depth and self.training:
                out = drop(out, self.dropout)
            out, final = layer(out, states, sequence_length)
            finals.extend(final if paired else [final])
        if sequence_length is not None and not self.proj_size:  # Paddle masks only in its fused kernel
            running = sequence_mask(sequence_length, inputs.shape[time_axis], "bool")
            out = where((running.t() if self.time_major else running).unsqueeze(-1), out, zeros_like(out))
        return out, _stacked(finals, 0)

    def extra_repr(self) -> str:
        layers = f", num_layers={self.num_layers}" if self.num_layers != 1 else ""
        return f"{self.input_size}, {self.hidden_size}{layers}"


class SimpleRNN(RNNBase):
    """Layers of Elman's cell, with "tanh" or "relu" as the activation."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        if activation not in ("tanh", "relu"):
            raise ValueError(f"SimpleRNN: activation must be tanh or relu, not {activation!r}")
        layout = input_size, hidden_size, num_layers, direction, time_major, dropout
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(f"RNN_{activation.upper()}", *layout, *attrs)
        self.activation = activation


class LSTM(RNNBase):
    """Layers of long short-term memory cells. The states are the pair (h, c)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        layout = input_size, hidden_size, num_layers, direction, time_major, dropout
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("LSTM", *layout, *attrs, proj_size)


class GRU(RNNBase):
    """Layers of gated recurrent units."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        layout = input_size, hidden_size, num_layers, direction, time_major, dropout
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__("GRU", *layout, *attrs)
