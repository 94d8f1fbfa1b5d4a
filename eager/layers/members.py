"""A layer's parameters, buffers and sublayers. Each name lives in one of three dicts, or in `__dict__`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..tensor import Tensor
from .parameter import Parameter

if TYPE_CHECKING:
    from .layer import Layer

_TABLES = {"_parameters": "Parameter", "_sub_layers": "Layer", "_buffers": "Tensor"}


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class LayerMembers:
    """The part of `Layer` that registers members and walks the tree of layers."""

    def __init__(self) -> None:
        self._parameters: dict[str, Any] = {}
        self._sub_layers: dict[str, Any] = {}
        self._buffers: dict[str, Any] = {}
        self._non_persistable_buffer_names_set: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        members = self.__dict__
        if "_buffers" in members:
            if name in members["_parameters"]:
                return members["_parameters"][name]
            if name in members["_sub_layers"]:
                return members["_sub_layers"][name]
            if name in members["_buffers"]:
                return members["_buffers"][name]
        # Raises, and with a property's own AttributeError if that is what led here.
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        members = self.__dict__
        if isinstance(value, (Tensor, LayerMembers)):
            if not isinstance(getattr(type(self), name, None), property):
                self._register(name, value)
                return
        elif "_buffers" in members:
            for table in ("_parameters", "_sub_layers", "_buffers"):
                if name in members[table]:
                    if value is not None:
                        raise _wrong_kind(name, table, value)
                    members[table][name] = None
                    return
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        for table in ("_parameters", "_sub_layers", "_buffers"):
            if name in self.__dict__.get(table, ()):
                del self.__dict__[table][name]
                self._non_persistable_buffer_names_set.discard(name)
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return [*object.__dir__(self), *self._parameters, *self._sub_layers, *self._buffers]

    def _register(self, name: str, value: Any) -> None:
        """A parameter takes over any name, a layer any but a parameter's, and a tensor becomes a buffer."""
        self._require_init()
        if isinstance(value, Parameter):
            table = self._parameters
        elif name in self._parameters:
            raise _wrong_kind(name, "_parameters", value)
        elif isinstance(value, LayerMembers):
            table = self._sub_layers
        elif name in self._sub_layers:
            raise _wrong_kind(name, "_sub_layers", value)
        else:
            table = self._buffers
        if name not in table:
            if name in self.__dict__ or name in self._sub_layers or name in self._buffers:
                LayerMembers.__delattr__(self, name)
            if table is self._buffers:
                self._non_persistable_buffer_names_set.add(name)
        table[name] = value

    def _require_init(self) -> None:
        if "_buffers" not in self.__dict__:
            raise ValueError(f"{type(self).__name__}.__init__ must first call super().__init__()")

    def _check_new(self, name: str, table: str) -> None:
        self._require_init()
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, not {name!r}")
        if not name or "." in name:
            raise KeyError(f"a member's name can neither be empty nor hold a dot: {name!r}")
        if name not in self.__dict__[table] and hasattr(self, name):
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")

    def add_parameter(self, name: str, parameter: Any) -> Any:
        """Registers a parameter, or None, under `name` and gives it back."""
        self._check_new(name, "_parameters")
        if parameter is not None and not isinstance(parameter, Parameter):
            raise _wrong_kind(name, "_parameters", parameter)
        self._parameters[name] = parameter
        return parameter

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        """Registers a layer, or None, under `name` and gives it back."""
        self._require_init()
        if sublayer is not None and not isinstance(sublayer, LayerMembers):
            raise AssertionError(f"the sublayer {name!r} must be a Layer, not a {type(sublayer).__name__}")
        if not isinstance(name, str):
            raise TypeError(f"a sublayer's name must be a string, not {name!r}")
        self._sub_layers[name] = sublayer
        return sublayer

    def register_parameter(self, name: str, param: Any) -> Any:
        """`add_parameter`, as PyTorch spells it."""
        return self.add_parameter(name, param)

    def add_module(self, name: str, module: Any) -> Any:
        """`add_sublayer`, as PyTorch spells it."""
        return self.add_sublayer(name, module)

    register_module = add_module

    def register_buffer(self, name: str, tensor: Tensor | None, persistable: bool = True) -> None:
        """Registers a tensor that is not trained. If `persistable`, it is part of `state_dict`."""
        self._check_new(name, "_buffers")
        if isinstance(tensor, Parameter) or not (tensor is None or isinstance(tensor, Tensor)):
            raise _wrong_kind(name, "_buffers", tensor)
        self._buffers[name] = tensor
        if persistable:
            self._non_persistable_buffer_names_set.discard(name)
        else:
            self._non_persistable_buffer_names_set.add(name)

    def named_children(self) -> Iterator[tuple[str, Layer]]:
        """The direct sublayers with their names, each once."""
        found, seen = [], set()
        for name, layer in self._sub_layers.items():
            if layer is not None and layer not in seen:
                seen.add(layer)
                found.append((name, layer))
        return iter(found)

    def children(self) -> Iterator[Layer]:
        """The direct sublayers, each once."""
        return iter([layer for _, layer in self.named_children()])

    def named_sublayers(
        self,
        prefix: str = "",
        include_self: bool = False,
        layers_set: set[Any] | None = None,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Layer]]:
        """All layers below this one with their dotted paths, parents first. Skips those in `layers_set`."""
        found: list[Any] = []
        self._walk(prefix, set() if layers_set is None else layers_set, remove_duplicate, include_self, found)
        return iter(found)

    def _walk(self, path: str, seen: set[Any], once: bool, include_self: bool, found: list[Any]) -> None:
        if include_self:
            if self in seen:
                return
            if once:
                seen.add(self)
            found.append((path, self))
        for name, layer in self._sub_layers.items():
            if layer is not None:
                layer._walk(_joined(path, name), seen, once, True, found)

    def sublayers(self, include_self: bool = False) -> list[Layer]:
        """All layers below this one, parents first."""
        return [layer for _, layer in self.named_sublayers(include_self=include_self)]

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Layer]]:
        """This layer and all below it, with their dotted paths."""
        return self.named_sublayers(prefix, True, memo, remove_duplicate)

    def modules(self) -> Iterator[Layer]:
        """This layer and all below it."""
        return iter(self.sublayers(include_self=True))

    def _named_tensors(self, table: str, prefix: str, nested: bool, once: bool) -> Iterator[tuple[str, Any]]:
        found, seen = [], set()
        layers: Any = self.named_sublayers(prefix, True, None, once) if nested else [(prefix, self)]
        for path, layer in layers:
            for name, tensor in layer.__dict__[table].items():
                if tensor is not None and not (once and tensor in seen):
                    seen.add(tensor)
                    found.append((_joined(path, name), tensor))
        return iter(found)

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted paths."""
        return self._named_tensors("_parameters", prefix, include_sublayers, remove_duplicate)

    def parameters(self, include_sublayers: bool = True) -> list[Parameter]:
        """The parameters, frozen ones too, each once."""
        return [parameter for _, parameter in self.named_parameters(include_sublayers=include_sublayers)]

    def named_buffers(
        self, prefix: str = "", include_sublayers: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted paths."""
        return self._named_tensors("_buffers", prefix, include_sublayers, remove_duplicate)

    def buffers(self, include_sublayers: bool = True) -> list[Tensor]:
        """The buffers, persistable or not, each once."""
        return [buffer for _, buffer in self.named_buffers(include_sublayers=include_sublayers)]

    def _own_tensors(self) -> list[Tensor]:
        """This layer's parameters and buffers. A subclass's `parameters` may give only those that it trains."""
        return [x for x in [*self._parameters.values(), *self._buffers.values()] if x is not None]

    def _member(self, table: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        members = self.get_sublayer(path).__dict__[table]
        if members.get(name) is None:
            raise AttributeError(f"{type(self).__name__} has no {_TABLES[table]} at {target!r}")
        return members[name]

    def get_sublayer(self, target: str) -> Any:
        """The layer at a dotted path. The empty path is this layer."""
        return self._member("_sub_layers", target) if target else self

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return self._member("_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return self._member("_buffers", target)

    def set_sublayer(self, target: str, layer: Layer, strict: bool = False) -> None:
        """Puts `layer` at a dotted path. With `strict`, a layer must already be there."""
        if not target or not isinstance(layer, LayerMembers):
            raise ValueError(f"set_sublayer takes a path and a Layer, not {target!r} and {layer!r}")
        if strict:
            self.get_sublayer(target)
        path, _, name = target.rpartition(".")
        setattr(self.get_sublayer(path), name, layer)

    get_submodule, set_submodule = get_sublayer, set_sublayer


def _wrong_kind(name: str, table: str, value: Any) -> TypeError:
    return TypeError(f"{name!r} can hold only a {_TABLES[table]} or None, not a {type(value).__name__}")
