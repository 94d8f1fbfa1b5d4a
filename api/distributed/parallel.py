"""`DataParallel`. All ranks start from the same weights and get the same gradients, so they stay the same."""

from __future__ import annotations

import contextlib
import itertools
import types
from collections.abc import Iterator, Mapping
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.autograd.switches import is_grad_enabled
from oarlock.eager.layers import Layer

from .averaging import Averaging
from .communication import all_gather_object, broadcast
from .environment import Group, get_world_size, is_initialized

_MEGABYTE = 1 << 20

# PaddleSeg calls `is_initialized` by this name.
parallel_helper = types.SimpleNamespace(_is_parallel_ctx_initialized=is_initialized)


def _describe(name: str, tensor: Tensor) -> str:
    frozen = "frozen " if tensor.stop_gradient else ""
    return f"{name!r} ({frozen}{tensor.dtype.label}{tensor.shape})"


def _check_same_model(state: Mapping[str, Tensor]) -> None:
    """Every rank raises the same error, so any of them can be the one that is heard."""
    models: list[list[str]] = []
    all_gather_object(models, [_describe(name, tensor) for name, tensor in state.items()])
    for rank, model in enumerate(models):
        for expected, found in itertools.zip_longest(models[0], model, fillvalue="nothing more"):
            if found != expected:
                raise ValueError(
                    f"DataParallel: the ranks' models differ. Where rank 0 has {expected}, rank {rank} has {found}."
                )


class DataParallel(Layer):
    """Copies rank 0's parameters and buffers to all ranks, and makes `backward()` average their gradients.

    Gradients travel in buckets of `comm_buffer_size` megabytes; the bucket of the first parameters has
    `last_comm_buffer_size`. With `find_unused_parameters`, ranks may use different parameters in a step.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: None = None,
        comm_buffer_size: float = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: Group | None = None,
    ) -> None:
        if not isinstance(layers, Layer):
            raise TypeError(f"DataParallel takes a Layer, not a {type(layers).__name__}")
        if strategy is not None:
            raise NotImplementedError(
                "DataParallel: strategy is not supported; the launcher places the ranks"
            )
        if not (comm_buffer_size > 0 and last_comm_buffer_size > 0):
            sizes = f"{comm_buffer_size} and {last_comm_buffer_size}"
            raise ValueError(f"DataParallel: the buffer sizes must be positive, not {sizes}")
        super().__init__(f"{layers.full_name()}_data_parallel")
        self._layers, self.training = layers, layers.training
        self._averaging: Averaging | None = None
        if get_world_size(group) > 1:
            state = dict([*layers.named_parameters(), *Layer.state_dict(layers, use_hook=False).items()])
            _check_same_model(state)
            for tensor in dict.fromkeys(state.values()):
                broadcast(tensor, 0)
            limits = last_comm_buffer_size * _MEGABYTE, comm_buffer_size * _MEGABYTE
            self._averaging = Averaging(list(layers.named_parameters()), limits, bool(find_unused_parameters))

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        averaging = self._averaging
        # An ordinary pass writes nothing, so that it can be exported.
        if averaging is not None and is_grad_enabled() and (averaging.is_paused or averaging.was_paused):
            averaging.was_paused = averaging.is_paused
        return self._layers(*inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Passes inside the block leave their gradients on each rank, until a pass outside it averages the sum."""
        averaging = self._averaging
        if averaging is None:
            yield
            return
        before, averaging.is_paused = averaging.is_paused, True
        try:
            yield
        finally:
            averaging.is_paused = before

    @property
    def _saved_layer(self) -> Layer:
        return self._layers

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """That of the wrapped layer, so a checkpoint does not depend on the number of ranks."""
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """That of the wrapped layer. It does not communicate, so every rank has to load."""
        return self._layers.set_state_dict(*args, **kwargs)

    set_dict = load_dict = set_state_dict

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """That of the wrapped layer."""
        return self._layers.load_state_dict(*args, **kwargs)
