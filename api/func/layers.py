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
    """Calls a Layer with other tensors in the place of its parameters and buffers, and then restores its own.

    Args:
        module: The Layer.
        parameter_and_buffer_dicts: Tensors by their names in `named_parameters()` and `named_buffers()`, or a sequence
            of such dicts. A name that the Layer lacks raises `ValueError`.
        args: One positional argument of the Layer, or a tuple of them.
        kwargs: Its keyword arguments.
        tie_weights: Whether a tensor also replaces the other names of the same parameter.
        strict: Whether every parameter and buffer has to be given.

    Returns:
        The Layer's result.

    Example:
        >>> import oarlock as paddle
        >>> net = paddle.nn.Linear(2, 1)
        >>> weights = {"weight": paddle.ones([2, 1]), "bias": paddle.ones([1])}
        >>> paddle.func.functional_call(net, weights, paddle.to_tensor([2.0, 3.0])).tolist()
        [6.0]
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
    """Stacks the state of an ensemble, so that `vmap` over `functional_call` runs all its members at once.

    Args:
        models: Layers of one class and one shape, all in training mode or all in evaluation mode.

    Returns:
        `(parameters, buffers)`: two dicts of new leaf tensors, each with a first axis over the models.

    Example:
        >>> import oarlock as paddle
        >>> from oarlock import func
        >>> nets = [paddle.nn.Linear(4, 2) for _ in range(3)]
        >>> parameters, buffers = func.stack_module_state(nets)
        >>> predict = lambda weights: func.functional_call(nets[0], weights, paddle.ones([5, 4]))
        >>> list(func.vmap(predict)(parameters).shape)
        [3, 5, 2]
    """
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
