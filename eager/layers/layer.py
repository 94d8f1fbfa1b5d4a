"""`Layer`. Capture converts this code like the user's, so calls and attribute access stay plain Python."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from oarlock.runtime.devices import Place
from oarlock.runtime.dtypes import DTypeLike, as_dtype
from oarlock.runtime.ops.arithmetic import cast
from oarlock.runtime.ops.sources import full

from ..core.dispatch import apply, wrap
from ..core.mode import settings, static_tracer
from ..core.origin import warn_user
from ..core.placement import placed
from ..functions.creation.arguments import as_place
from ..tensor import Tensor
from . import loading, unique_name
from .members import LayerMembers
from .parameter import Parameter, make_parameter

__all__ = ["Layer"]

Hook = Callable[..., Any]


class HookRemoveHelper:
    """What registering a hook on a layer returns."""

    def __init__(self, hooks: dict[int, Hook], hook_id: int) -> None:
        self._hooks, self._hook_id = hooks, hook_id

    def remove(self) -> None:
        """Removes the hook, if it is still there."""
        self._hooks.pop(self._hook_id, None)


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class _Helper:
    """The one use that models make of Paddle's `Layer._helper`."""

    @staticmethod
    def get_default_dtype() -> str:
        return settings.default_dtype.label


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype.is_floating_point


def _build_on_first_call(layer: Any, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if not layer._built:
        layer._build_once(*inputs, **kwargs)
        layer._built = True


class Layer(LayerMembers):
    """The base of all models. Assign parameters and layers to attributes, and define `forward`."""

    _helper = _Helper()
    _built = False  # whether a subclass's `_build_once` has run
    _cast_to_low_precision = True  # a layer sets it to False to stay in float32 under `amp.decorate`

    def __init__(self, name_scope: str | None = None, dtype: DTypeLike = "float32") -> None:
        super().__init__()
        self.training = True
        self._dtype: Any = dtype
        self._full_name = unique_name.generate(name_scope or _snake_case(type(self).__name__))
        self._forward_pre_hooks: dict[int, Hook] = {}
        self._forward_post_hooks: dict[int, Hook] = {}
        self._state_dict_hooks: dict[int, Hook] = {}
        self._hook_options: list[tuple[bool, bool]] = []  # `with_kwargs` and `always_call`, by hook id
        if hasattr(type(self), "_build_once"):
            self.register_forward_pre_hook(_build_on_first_call, with_kwargs=True)

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if self._forward_pre_hooks or self._forward_post_hooks:
            return self._call_with_hooks(inputs, kwargs)
        return self.forward(*inputs, **kwargs)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """What calling the layer computes."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def __setstate__(self, state: Any) -> None:
        """A shallow copy takes over a captured `forward`, which would otherwise go on running for the original."""
        members, slots = state if type(state) is tuple else (state, {})
        vars(self).update(members)
        for name, value in slots.items():
            setattr(self, name, value)
        forward = members.get("forward")
        if (
            hasattr(forward, "_bound_to")
            and getattr(forward.__self__, "_parameters", None) is self._parameters
        ):
            self.forward = forward._bound_to(self)  # type: ignore[method-assign]

    def _call_with_hooks(self, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        pending, outputs = None, None
        try:
            for key, hook in list(self._forward_pre_hooks.items()):
                if self._hook_options[key][0]:
                    changed = hook(self, inputs, kwargs)
                    if changed is not None:
                        inputs, kwargs = changed
                else:
                    changed = hook(self, inputs)
                    if changed is not None:
                        inputs = changed if isinstance(changed, tuple) else (changed,)
            outputs = self.forward(*inputs, **kwargs)
            pending = list(self._forward_post_hooks.items())  # only now: the call may have changed them
            while pending:
                key, hook = pending.pop(0)
                outputs = self._run_post_hook(key, hook, inputs, kwargs, outputs)
        finally:
            if pending is None:
                pending = list(self._forward_post_hooks.items())
            for key, hook in pending:  # only after an exception
                if self._hook_options[key][1]:
                    self._run_post_hook(key, hook, inputs, kwargs, outputs)
        return outputs

    def _run_post_hook(self, key: int, hook: Hook, inputs: Any, kwargs: Any, outputs: Any) -> Any:
        with_kwargs = self._hook_options[key][0]
        changed = hook(self, inputs, kwargs, outputs) if with_kwargs else hook(self, inputs, outputs)
        return outputs if changed is None else changed

    def _add_hook(
        self, hooks: dict[int, Hook], hook: Hook, prepend: bool, options: tuple[bool, bool]
    ) -> HookRemoveHelper:
        if not callable(hook):
            raise TypeError(f"a hook must be callable, not a {type(hook).__name__}")
        key, later = len(self._hook_options), list(hooks) if prepend else []
        self._hook_options.append(options)
        hooks[key] = hook
        for other in later:
            hooks[other] = hooks.pop(other)
        return HookRemoveHelper(hooks, key)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookRemoveHelper:
        """Calls `hook(layer, inputs)` before `forward`. A result other than None replaces the inputs."""
        return self._add_hook(self._forward_pre_hooks, hook, prepend, (with_kwargs, False))

    def register_forward_post_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> HookRemoveHelper:
        """Calls `hook(layer, inputs, outputs)` after `forward`. A result other than None replaces them."""
        return self._add_hook(self._forward_post_hooks, hook, prepend, (with_kwargs, always_call))

    register_forward_hook = register_forward_post_hook

    def register_state_dict_hook(self, hook: Hook) -> HookRemoveHelper:
        """Calls `hook(entries)` at the end of `state_dict`. A result other than None replaces them."""
        return self._add_hook(self._state_dict_hooks, hook, False, (False, False))

    def full_name(self) -> str:
        """The layer's unique name, with which its parameters' names begin."""
        return self._full_name

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: DTypeLike | None = None,
        is_bias: bool = False,
        default_initializer: Callable[..., Any] | None = None,
        device: Any = None,
    ) -> Parameter:
        """A new parameter, or None if `attr` is False. Assign it to an attribute to register it."""
        place = _place(device)
        parameter = make_parameter(self._full_name, shape, dtype, attr, is_bias, default_initializer)
        if parameter is not None:
            _move(parameter, place)
        return parameter

    def create_tensor(
        self, name: str | None = None, persistable: bool | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """An empty tensor named after this layer."""
        tensor = apply(full, shape=(0,), value=0, dtype=as_dtype(dtype or settings.default_dtype))
        tensor.name = f"{self._full_name}.{name or unique_name.generate('_generated_var')}"
        tensor.persistable = bool(persistable)
        return tensor

    create_variable = create_tensor

    def train(self, mode: bool = True) -> Self:
        """Puts this layer and all below it in training mode."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, not {mode!r}")
        for layer in self.sublayers(include_self=True):
            layer.training = mode
        return self

    def eval(self) -> Self:
        """Puts this layer and all below it in evaluation mode."""
        return Layer.train(self, False)  # models override `train` without the argument

    def apply(self, fn: Callable[[Any], Any]) -> Self:
        """Calls `fn` on every layer below this one, innermost first, and then on this one."""
        for layer in self.children():
            layer.apply(fn)
        fn(self)
        return self

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Sets the gradients of the trainable parameters to zeros, or to None."""
        for parameter in self.parameters():
            if not parameter.stop_gradient:
                parameter.clear_gradient(set_to_zero)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Sets the gradients of all parameters to None, or to zeros."""
        for parameter in self.parameters():
            parameter.clear_gradient(not set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or unfreezes all parameters."""
        for parameter in self.parameters():
            parameter.stop_gradient = not requires_grad
        return self

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Tensor]:
        """The parameters and persistable buffers by dotted path: the tensors themselves, not copies."""
        options = include_sublayers, use_hook, keep_vars, False
        return self._gather_state(destination, structured_name_prefix, *options)

    def to_static_state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Tensor]:
        """Like `state_dict`, with the buffers that are not persistable as well."""
        options = include_sublayers, use_hook, keep_vars, True
        return self._gather_state(destination, structured_name_prefix, *options)

    def _gather_state(
        self, entries: Any, prefix: str, nested: bool, use_hook: bool, keep_vars: bool, all_buffers: bool
    ) -> dict[str, Tensor]:
        entries = OrderedDict() if entries is None else entries
        for name, tensor in [*self._parameters.items(), *self._buffers.items()]:
            if tensor is not None and (all_buffers or name not in self._non_persistable_buffer_names_set):
                entries[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, layer in self._sub_layers.items():
            if nested and layer is not None:
                entries = layer._gather_state(
                    entries, f"{prefix}{name}.", nested, use_hook, keep_vars, all_buffers
                )
        if use_hook:
            for hook in self._state_dict_hooks.values():
                changed = hook(entries)
                entries = entries if changed is None else changed
        return entries

    def _saving_casts(self) -> list[loading.SavedAs]:
        layers = Layer.sublayers(self, include_self=True)
        hooks = [hook for layer in layers for hook in layer._state_dict_hooks.values()]
        return [hook for hook in hooks if isinstance(hook, loading.SavedAs)]

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Loads the entries that fit, and gives the missing keys and the unexpected ones.

        Each missing, extra or misshapen entry is also named in a warning. A wrong dtype raises before
        anything is written. Without `use_structured_name` the keys are the tensors' names.
        """
        targets = Layer.state_dict(self, use_hook=False)
        if not use_structured_name:
            targets = {tensor.name: tensor for tensor in targets.values()}
        found = loading.match(targets, state_dict, self._saving_casts())
        if found.problems:
            warn_user("Skipped while loading: " + "; ".join(found.problems))
        found.load()
        return found.missing, found.unexpected

    set_dict = load_dict = set_state_dict

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Like `set_state_dict`, but a misshapen entry, or with `strict` any mismatch, loads nothing.

        A subclass's own `set_state_dict` does the loading, and `strict` then raises for the keys that it gives.
        """
        if assign:
            raise NotImplementedError("load_state_dict: assign=True is not supported")
        if type(self).set_state_dict is not Layer.set_state_dict:
            keys = IncompatibleKeys(*(self.set_state_dict(state_dict) or ([], [])))
            if strict and any(keys):
                raise RuntimeError(f"The state does not fit {type(self).__name__}: {keys}")
            return keys
        found = loading.match(Layer.state_dict(self, use_hook=False), state_dict, self._saving_casts())
        if found.misshapen or (strict and found.problems):
            raise RuntimeError(f"Nothing was loaded into {type(self).__name__}: " + "; ".join(found.problems))
        found.load()
        return IncompatibleKeys(found.missing, found.unexpected)

    def to(
        self,
        device: Any = None,
        dtype: DTypeLike | None = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Moves and casts all parameters, gradients and buffers in place. Later work always sees that done."""
        if device is not None:
            place = _place(device)
            for layer in self.sublayers(include_self=True):
                for tensor in layer._own_tensors():
                    _move(tensor, place)
        return self if dtype is None else self._cast(dtype, is_cast=lambda x: True)

    def astype(self, dtype: DTypeLike | None = None) -> Self:
        """Casts parameters, gradients and buffers in place. Buffers of integers and booleans stay as they are."""
        if dtype is None:
            raise ValueError("astype needs a dtype")
        return self._cast(dtype, is_cast=lambda x: isinstance(x, Parameter) or x.dtype.differentiable)

    def cpu(self) -> Self:
        """Moves the layer to the CPU."""
        return self.to("cpu")

    def cuda(self, device: int | Place | None = None) -> Self:
        """Moves the layer to the GPU."""
        return self.to("gpu" if device is None else f"gpu:{device}" if isinstance(device, int) else device)

    def float(self, excluded_layers: Any = None) -> Self:
        """Casts the floating-point tensors to float32, except in layers of the excluded classes."""
        return self._cast("float32", excluded_layers)

    def double(self) -> Self:
        """Casts the floating-point tensors to float64."""
        return self._cast("float64")

    def half(self) -> Self:
        """Casts the floating-point tensors to float16."""
        return self._cast("float16")

    def _cast(
        self, dtype: DTypeLike, excluded: Any = None, is_cast: Callable[[Tensor], bool] = _is_float
    ) -> Self:
        dtype = as_dtype(dtype)
        excluded = tuple(excluded) if isinstance(excluded, list | tuple) else excluded or ()
        for layer in self.sublayers(include_self=True):
            if not isinstance(layer, excluded):
                layer._dtype = dtype.label
                for tensor in layer._own_tensors():
                    if is_cast(tensor):
                        retype(tensor, dtype)
        return self

    def extra_repr(self) -> str:
        """The settings to show between the brackets when the layer is printed."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        if len(lines) <= 1 and not self._sub_layers:
            return f"{type(self).__name__}({''.join(lines)})"
        for name, layer in self._sub_layers.items():
            lines += f"({name}): {layer!r}".splitlines()
        return "\n  ".join([f"{type(self).__name__}(", *lines]) + "\n)"


def retype(tensor: Tensor, dtype: DTypeLike) -> None:
    """Gives a tensor and its gradient another dtype, while it stays the object that optimisers hold."""
    dtype = as_dtype(dtype)
    if tensor.dtype is dtype:
        return
    grad = tensor.grad
    tensor._data = cast(wrap(tensor._memory("casting a layer")), dtype=dtype)._data
    tensor._storage, tensor._view, tensor._gaps = None, None, 0
    if not (dtype.differentiable and tensor.is_leaf):
        tensor._edge = tensor._parked = None
    tensor.grad = None if grad is None or tensor.stop_gradient else cast(grad, dtype=dtype)


def _place(device: Any) -> Place:
    if device is not None and not isinstance(device, str | Place):
        raise ValueError(f"a device is a string or a Place, not {device!r}")
    return as_place(device)


def _move(tensor: Tensor, place: Place) -> None:
    """Takes a tensor and its gradient to a device, while it stays the object that optimisers hold."""
    if tensor.place is not place and static_tracer() is None:  # a program runs where its executor is
        grad = tensor.grad
        tensor._data = placed(wrap(tensor._memory("moving a layer")), place)._data
        tensor._storage, tensor._view, tensor._gaps = None, None, 0
        if not tensor.is_leaf:
            tensor._edge = tensor._parked = None
        tensor.grad = None if grad is None or tensor.stop_gradient else grad.detach().to(place)
