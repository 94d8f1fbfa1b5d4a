"""The closed function that stands for a model in a file: in which mode it is captured, and for which arguments."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from oarlock.eager.core.mode import state as mode
from oarlock.eager.core.origin import warn_user
from oarlock.eager.layers import Layer

from .. import building
from ..calling.arguments import Arguments, parameter_names
from ..errors import ExportError
from ..function.closed import ClosedFunction
from ..function.making import layer_of, make
from ..function.purpose import Purpose
from ..static_function import known_arguments

SAVING = Purpose("model", "saved", ExportError)


def export(
    target: Callable[..., object],
    input_spec: Sequence[object] | None = None,
    *,
    training: bool = False,
    keeps_aliases: bool = True,
) -> ClosedFunction:
    """Captures a Layer, a method or a function, with its layer in evaluation mode unless `training`.

    `input_spec` holds an `InputSpec`, an example tensor or a constant for each argument, perhaps nested. Without
    it, the one given to `to_static` serves, or else the arguments of the latest capture.
    """
    if not callable(target) or isinstance(target, type):
        raise TypeError(f"a Layer, a method or a function can be exported, not {target!r}")
    if mode.tracer is not None:
        mode.tracer.refuse("a model cannot be exported inside a graph")
    if input_spec is not None and not isinstance(input_spec, list | tuple):
        raise TypeError(f"input_spec must be a list or a tuple, not {input_spec!r}")
    args, kwargs = _usual_arguments(target) if input_spec is None else (input_spec, {})
    with building.compile_lock(), _in_mode(layer_of(target), training):
        return make(target, args, kwargs, SAVING, keeps_aliases)


def _usual_arguments(target: Callable[..., object]) -> Arguments:
    """Those that `to_static` knows of, or that a loaded model came with."""
    function = target.forward if isinstance(target, Layer) else target
    known = known_arguments(function) or getattr(target, "_saved_arguments", None)
    if known is None and parameter_names(function):
        name = getattr(function, "__qualname__", type(function).__name__)
        raise ValueError(f"`{name}` needs an input_spec, as it has not been called under to_static")
    return known or ((), {})


@contextlib.contextmanager
def _in_mode(layer: Layer | None, training: bool) -> Iterator[None]:
    """A layer that is training already keeps the modes of its parts, such as a frozen batch norm's.

    The user's own `train` and `eval` may do anything, such as merge weights, so they could not be undone.
    """
    if layer is not None and layer.training and not training and type(layer).eval is not Layer.eval:
        warn_user(
            f"{type(layer).__name__} has an eval() of its own, which saving does not call; call it first"
        )
    before = {part: part.training for part in layer.sublayers(include_self=True)} if layer is not None else {}
    if layer is not None and not (training and layer.training):
        Layer.train(layer, training)
    try:
        yield
    finally:
        for part, was_training in before.items():
            part.training = was_training
