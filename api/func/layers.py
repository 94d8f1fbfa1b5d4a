"""Layers as functions of their parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock.eager import Tensor
from oarlock.eager.functions.structure import stack
from oarlock.eager.layers import Layer

State = Mapping[str, Tensor]
_Slot = tuple[dict[str, Any], str]  # a layer's table of parameters or of buffers, and a name in it


def _slots(layer: Layer, prefix: str = "") -> dict[str, _Slot]:
    """By every path that leads to one, so that a shared layer has several."""
    found = {prefix + name: (table, name) for table in (layer._parameters, layer._buffers) for name in table}
    for name, sublayer in layer._sub_layers.items():
        if sublayer is not None:
            found.update(_slots(sublayer, f"{prefix}{name}."))
    return found


def functional_call(
    module: Layer,
    parameter_and_buffer_dicts: State | Sequence[State],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with the given tensors in the place of the parameters and buffers of those names.

    With `tie_weights`, a tensor also replaces the other names of the same parameter. With `strict`, all have to be
    given. A name that the Layer lacks is always an error.
    """
    if not isinstance(module, Layer):
        raise TypeError(f"functional_call takes a Layer, not a {type(module).__name__}")
    slots, given = _slots(module), _merged(parameter_and_buffer_dicts)
    own = {name: table[key] for name, (table, key) in slots.items()}
    for name, x in list(given.items()):
        if name not in slots:
            raise ValueError(f"functional_call: {type(module).__name__} has no parameter or buffer {name!r}")
        if not isinstance(x, Tensor):
            raise TypeError(f"functional_call: {name!r} must be a Tensor, not a {type(x).__name__}")
    if tie_weights:
        given = _tied(given, own)
    if strict and (missing := [name for name in slots if name not in given and own[name] is not None]):
        raise ValueError(f"functional_call: with strict=True, these have to be given too: {missing}")
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    try:
        for name, x in given.items():
            slots[name][0][slots[name][1]] = x
        return module(*args, **(kwargs or {}))
    finally:
        for name in given:
            slots[name][0][slots[name][1]] = own[name]


def _merged(states: State | Sequence[State]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for state in states if isinstance(states, list | tuple) else [states]:
        if not isinstance(state, Mapping):
            raise TypeError(
                f"functional_call takes a dict of tensors, or several, not a {type(state).__name__}"
            )
        for name, x in state.items():
            if name in merged:
                raise ValueError(f"functional_call: {name!r} is given twice")
            merged[name] = x
    return merged


def _tied(given: dict[str, Tensor], own: dict[str, Tensor | None]) -> dict[str, Tensor]:
    firsts: dict[Tensor, str] = {}
    for name, x in given.items():
        if (old := own[name]) is not None and given[firsts.setdefault(old, name)] is not x:
            raise ValueError(
                f"functional_call: {firsts[old]!r} and {name!r} are one tensor, but are given two. "
                "Pass tie_weights=False to part them."
            )
    return {name: given[firsts[x]] for name, x in own.items() if x is not None and x in firsts} | given


def stack_module_state(models: Sequence[Layer]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like Layers, each stacked as a new leaf, for `vmap` over `functional_call`."""
    if not models or any(type(model) is not type(models[0]) for model in models):
        raise ValueError("stack_module_state takes one or more Layers of the same class")
    if any(model.training != models[0].training for model in models):
        raise ValueError(
            "stack_module_state: the Layers must all be in training mode, or all in evaluation mode"
        )
    return (
        _stacked([dict(model.named_parameters()) for model in models]),
        _stacked([dict(model.named_buffers()) for model in models]),
    )


def _stacked(states: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    forms = [{name: (x.dtype, list(x.shape)) for name, x in state.items()} for state in states]
    for form in forms:
        if differing := [name for name in form | forms[0] if form.get(name) != forms[0].get(name)]:
            raise ValueError(
                f"stack_module_state: the Layers differ in the presence, shape or dtype of {differing}"
            )
    found = {name: stack([state[name].detach() for state in states]) for name in states[0]}
    for name, x in found.items():
        x.stop_gradient = all(state[name].stop_gradient for state in states)
    return found
