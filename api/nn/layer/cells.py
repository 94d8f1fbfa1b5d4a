"""Recurrent cells: one step of a recurrence. Their weights are [gates * hidden, inputs], as in Paddle."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.core.fusing import Fused
from oarlock.eager.functions.creation import full
from oarlock.eager.layers import Layer, ParamAttr
from oarlock.eager.layers.initializers import Constant, Uniform
from oarlock.runtime.dtypes import DTypeLike

from ..functional.activation import relu, sigmoid, tanh


def _filled_states(shape: Any, dtype: Any, batch: int, value: float, device: Any) -> Any:
    """Follows the nesting of `shape`, whose leaves are lists of sizes. `dtype` is one, or nested alike."""
    if not any(isinstance(part, list | tuple) for part in shape):
        sizes = shape[1:] if shape and shape[0] == -1 else shape
        return full([batch, *sizes], value, dtype, device=device)
    dtypes = dtype if isinstance(dtype, list | tuple) else [dtype] * len(shape)
    states = [_filled_states(part, kind, batch, value, device) for part, kind in zip(shape, dtypes)]
    return states if isinstance(shape, list) else tuple(states)


def _affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product = x.matmul(weight, transpose_y=True)
    return product if bias is None else product + bias


class RNNCellBase(Layer):
    """The base of cells. `forward(inputs, states)` gives the outputs and the new states."""

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Sequence[Any] | None = None,
        dtype: DTypeLike | None = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Constant states for the batch of `batch_ref`, by default of `state_shape` and `state_dtype`."""
        while isinstance(batch_ref, list | tuple):
            batch_ref = batch_ref[0]
        shape = self.state_shape if shape is None else shape
        dtype = self.state_dtype if dtype is None else dtype
        return _filled_states(shape, dtype, batch_ref.shape[batch_dim_idx], init_value, batch_ref.place)

    @property
    def state_shape(self) -> Any:
        """The shape of a state without its batch axis, or nested tuples of such shapes."""
        raise NotImplementedError(f"{type(self).__name__} must define state_shape to get initial states")

    @property
    def state_dtype(self) -> Any:
        """The dtype of the states."""
        return self._helper.get_default_dtype()


class _DenseCell(RNNCellBase):
    def __init__(self, input_size: int, hidden_size: int, gates: int, fed_back: int, attrs: Any) -> None:
        super().__init__()
        if hidden_size <= 0:
            raise ValueError(f"{type(self).__name__}: hidden_size must be positive, not {hidden_size}")
        self.input_size, self.hidden_size = input_size, hidden_size
        self.weight_ih = self._create([gates * hidden_size, input_size], attrs[0])
        self.weight_hh = self._create([gates * hidden_size, fed_back], attrs[1])
        self.bias_ih = self._create([gates * hidden_size], attrs[2])
        self.bias_hh = self._create([gates * hidden_size], attrs[3])

    def _create(self, shape: list[int], attr: Any) -> Tensor:
        """An attribute of False gives a frozen parameter: ones for a weight, zeros for a bias."""
        is_bias, bound = len(shape) == 1, self.hidden_size**-0.5
        if attr is False:
            attr = ParamAttr(initializer=Constant(0.0 if is_bias else 1.0), trainable=False)
        return self.create_parameter(shape, attr, is_bias=is_bias, default_initializer=Uniform(-bound, bound))

    def _project(self, inputs: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        return _affine(inputs, self.weight_ih, self.bias_ih), _affine(hidden, self.weight_hh, self.bias_hh)

    @property
    def state_shape(self) -> Any:
        return (self.hidden_size,)

    @property
    def state_dtype(self) -> Any:
        return self.weight_hh.dtype

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class SimpleRNNCell(_DenseCell):
    """Elman's cell: `h = activation(W_ih x + b_ih + W_hh h + b_hh)`, with "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        if activation not in ("tanh", "relu"):
            raise ValueError(f"SimpleRNNCell: activation must be tanh or relu, not {activation!r}")
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(input_size, hidden_size, 1, hidden_size, attrs)
        self.activation, self._activation_fn = activation, tanh if activation == "tanh" else relu

    def forward(self, inputs: Tensor, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        fed, recurrent = self._project(inputs, self.get_initial_states(inputs) if states is None else states)
        hidden = self._activation_fn(fed + recurrent)
        return hidden, hidden


class LSTMCell(_DenseCell):
    """The long short-term memory cell, with the states (h, c) and the gates input, forget, cell, output.

    With `proj_size`, `h` is projected down to that size by `weight_ho`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        if proj_size and not 0 < proj_size < hidden_size:
            raise ValueError(f"LSTMCell: proj_size must lie in [0, {hidden_size}), not {proj_size}")
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(input_size, hidden_size, 4, proj_size or hidden_size, attrs)
        self.proj_size, self._gate_activation, self._activation = proj_size, sigmoid, tanh
        if proj_size:
            self.weight_ho = self._create([hidden_size, proj_size], weight_hh_attr)

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        hidden, memory = self.get_initial_states(inputs) if states is None else states
        hidden, memory = _lstm_step(self, inputs, hidden, memory)
        return hidden, (hidden, memory)

    def _step(self, inputs: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        fed, recurrent = self._project(inputs, hidden)
        admit, forget, candidate, reveal = (fed + recurrent).split(4, axis=-1)
        gate = self._gate_activation
        memory = gate(forget) * memory + gate(admit) * self._activation(candidate)
        hidden = gate(reveal) * self._activation(memory)
        if self.proj_size:
            hidden = hidden.matmul(self.weight_ho)
        return hidden, memory

    @property
    def state_shape(self) -> Any:
        return (self.proj_size or self.hidden_size,), (self.hidden_size,)


class GRUCell(_DenseCell):
    """The gated recurrent unit, with the gates reset, update, candidate."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: Any = None,
        weight_hh_attr: Any = None,
        bias_ih_attr: Any = None,
        bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        super().__init__(input_size, hidden_size, 3, hidden_size, attrs)
        self._gate_activation, self._activation = sigmoid, tanh

    def forward(self, inputs: Tensor, states: Tensor | None = None) -> tuple[Tensor, Tensor]:
        hidden = _gru_step(self, inputs, self.get_initial_states(inputs) if states is None else states)
        return hidden, hidden

    def _step(self, inputs: Tensor, hidden: Tensor) -> Tensor:
        fed, recurrent = self._project(inputs, hidden)
        x, h = fed.split(3, axis=-1), recurrent.split(3, axis=-1)
        reset, update = self._gate_activation(x[0] + h[0]), self._gate_activation(x[1] + h[1])
        candidate = self._activation(x[2] + reset * h[2])
        return (hidden - candidate) * update + candidate


_lstm_step, _gru_step = Fused(LSTMCell._step, "LSTMCell"), Fused(GRUCell._step, "GRUCell")
