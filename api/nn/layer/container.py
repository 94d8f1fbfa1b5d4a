"""Layers that hold other layers or parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, cast

from oarlock.eager import Tensor
from oarlock.eager.functions.creation import assign
from oarlock.eager.layers import Layer, Parameter

__all__ = ["LayerDict", "LayerList", "ParameterDict", "ParameterList", "Sequential"]


def _key_at(table: dict[str, Any], index: Any) -> str:
    keys = list(table)
    if not -len(keys) <= index < len(keys):
        raise IndexError(f"index {index} is out of range for {len(keys)} entries")
    return keys[index]


def _pairs(given: Any) -> list[tuple[str, Any]]:
    pairs = list(given.items() if hasattr(given, "items") else given)
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise ValueError(f"expected a mapping or (name, value) pairs, but found {pair!r}")
    return pairs


class _LayerSequence(Layer):
    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sub_layers.values())

    def _renumber(self, layers: list[Any]) -> None:
        self._sub_layers.clear()
        self.extend(layers)

    def append(self, sublayer: Layer) -> Self:
        """Adds a layer at the end."""
        number = len(self._sub_layers)
        while str(number) in self._sub_layers:
            number += 1
        self.add_sublayer(str(number), sublayer)
        return self

    def extend(self, sublayers: Iterable[Layer]) -> Self:
        """Adds layers at the end."""
        for layer in list(sublayers):
            self.append(layer)
        return self

    def insert(self, index: int, sublayer: Layer) -> Self:
        """Adds a layer before the position `index`, and numbers all of them anew."""
        layers = list(self._sub_layers.values())
        if not -len(layers) <= index <= len(layers):
            raise IndexError(f"cannot insert at {index} among {len(layers)} layers")
        self.append(sublayer)  # checks it while nothing is lost yet
        layers.insert(index, sublayer)
        self._renumber(layers)
        return self


class Sequential(_LayerSequence):
    """Calls its layers one after the other. They are given as layers, as (name, layer) pairs or in a dict."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            layers = tuple(layers[0].items())
        for position, layer in enumerate(layers):
            if isinstance(layer, list | tuple) and layer and isinstance(layer[0], Layer):
                raise TypeError(
                    "Sequential takes its layers one by one, not in a list: write Sequential(*layers)"
                )
            name, layer = _pairs([layer])[0] if isinstance(layer, list | tuple) else (str(position), layer)
            self.add_sublayer(name, layer)

    def forward(self, input: Any) -> Any:
        for layer in self._sub_layers.values():
            input = layer(input)
        return input

    # Paddle names the arguments of these three differently here than in `LayerList`.
    def append(self, module: Layer) -> Self:
        return super().append(module)

    def extend(self, sequential: Iterable[Layer]) -> Self:
        return super().extend(sequential)

    def insert(self, index: int, module: Layer) -> Self:
        return super().insert(index, module)

    def _key(self, name: Any) -> str:
        return name if isinstance(name, str) else _key_at(self._sub_layers, name)

    def __getitem__(self, name: Any) -> Any:
        if isinstance(name, slice):
            return type(self)(*list(self._sub_layers.values())[name])
        return self._sub_layers[self._key(name)]

    def __setitem__(self, name: Any, layer: Layer) -> None:
        self.add_sublayer(self._key(name), layer)

    def __delitem__(self, name: Any) -> None:
        del self._sub_layers[self._key(name)]


class LayerList(_LayerSequence):
    """A list whose layers are registered."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        if sublayers is not None:
            self.extend(sublayers)

    def __getitem__(self, idx: Any) -> Any:
        if isinstance(idx, slice):
            return type(self)(list(self._sub_layers.values())[idx])
        return self._sub_layers[idx] if isinstance(idx, str) else list(self._sub_layers.values())[idx]

    def __setitem__(self, idx: int, sublayer: Layer) -> None:
        self.add_sublayer(_key_at(self._sub_layers, idx), sublayer)

    def __delitem__(self, idx: int | slice) -> None:
        layers = list(self._sub_layers.values())
        del layers[idx]
        self._renumber(layers)

    def __iadd__(self, sublayers: Iterable[Layer]) -> Self:
        return self.extend(sublayers)

    def __add__(self, sublayers: Iterable[Layer]) -> LayerList:
        return LayerList([*self, *sublayers])

    def pop(self, key: int | slice) -> Any:
        """Removes what is at `key` and gives it."""
        found = self[key]
        del self[key]
        return found


class LayerDict(Layer):
    """An ordered dict whose layers are registered."""

    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        if sublayers is not None:
            self.update(sublayers)

    def __getitem__(self, key: str) -> Any:
        return self._sub_layers[key]

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    def __delitem__(self, key: str) -> None:
        del self._sub_layers[key]

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sub_layers)

    def __contains__(self, key: str) -> bool:
        return key in self._sub_layers

    def clear(self) -> None:
        """Removes all layers."""
        self._sub_layers.clear()

    def pop(self, key: str) -> Any:
        """Removes a layer and gives it."""
        return self._sub_layers.pop(key)

    def keys(self) -> Iterable[str]:
        """The names."""
        return self._sub_layers.keys()

    def values(self) -> Iterable[Any]:
        """The layers."""
        return self._sub_layers.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """The (name, layer) pairs."""
        return self._sub_layers.items()

    def update(self, sublayers: Any) -> None:
        """Adds or replaces layers, from a mapping or from (name, layer) pairs."""
        for name, layer in _pairs(sublayers):
            self.add_sublayer(name, layer)


class ParameterList(Layer):
    """A list whose parameters are registered."""

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __getitem__(self, idx: Any) -> Any:
        return self._parameters[idx] if isinstance(idx, str) else list(self._parameters.values())[idx]

    def __setitem__(self, idx: int, param: Tensor) -> None:
        """As in Paddle, writes into the parameter that optimisers hold. One of another form is replaced."""
        key = _key_at(self._parameters, idx)
        held = self._parameters[key]
        are_tensors = isinstance(held, Tensor) and isinstance(param, Tensor)
        if are_tensors and held.shape == param.shape and held.dtype is param.dtype:
            assign(param.to(held.place), held)
        else:
            self.add_parameter(key, cast(Parameter, param))

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self._parameters.values())

    def append(self, parameter: Parameter) -> Self:
        """Adds a parameter at the end."""
        self.add_parameter(str(len(self._parameters)), parameter)
        return self


class ParameterDict(Layer):
    """An ordered dict whose parameters are registered."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        if parameters is not None:
            self.update(parameters)

    def __getitem__(self, key: str) -> Parameter:
        return self._parameters[key]

    def __setitem__(self, key: str, param: Parameter) -> None:
        self.add_parameter(key, param)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def update(self, parameters: Any) -> None:
        """Adds or replaces parameters, from a mapping or from (name, parameter) pairs."""
        for name, parameter in _pairs(parameters):
            self.add_parameter(name, parameter)
